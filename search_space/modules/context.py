"""What a block is told about its input, beside the frames themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

# Finite, so that a query which sees nothing gives no NaN. Not the least float either: fused kernels
# rebuild their weights from a stored log-sum, whose rounding error at that size would overflow.
_MASKED = -1e6


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """(B,) -> (B, size), true at real steps."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(..., N) -> (..., N, width), with sines in even channels and cosines in odd ones."""
    channels = torch.arange(0, width, 2, device=positions.device)
    angles = positions[..., None] * torch.exp(channels * (-math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width]


def _offset_sinusoids(frames: Tensor) -> Tensor:
    _, size, width = frames.shape
    offsets = torch.arange(size - 1, -size, -1, device=frames.device)
    return sinusoids(offsets, width).to(frames.dtype)


def repeat_frames(frames: Tensor, times: int, size: int) -> Tensor:
    """(..., N, D) -> (..., size, D): each frame `times` over, as far as `size` reaches."""
    if torch.compiler.is_exporting():
        return frames.index_select(-2, torch.arange(size, device=frames.device) // times)
    return frames.repeat_interleave(min(times, size), dim=-2)[..., :size, :]


def penalty(visible: Tensor, like: Tensor) -> Tensor:
    """Return an additive mask that gives no weight to the scores that are not `visible`."""
    return (~visible).to(like.dtype) * max(_MASKED, torch.finfo(like.dtype).min / 2)


@dataclass(frozen=True, kw_only=True)
class Context:
    """The padding mask and positions that all the blocks of one forward pass share.

    Padded frames hold arbitrary finite values. A block must keep them out of anything that mixes
    across time: with `zero_padding` before a convolution, and `softmax_over_time` for weights.
    Built-in blocks mix only through the methods that streaming contexts override.
    """

    valid: Tensor  # (B, T), true at real frames.
    positions: Tensor  # (2T-1, D), sinusoids of the offsets T-1 down to 1-T.
    start: int = 0  # The first frame's place in the utterance.
    skips: Mapping[nn.Module, Tensor] | None = None  # See `maybe_skip`.
    _penalties: dict[torch.dtype, Tensor] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, frames: Tensor, lengths: Tensor, **fields: Any) -> Self:
        valid = valid_mask(lengths, frames.shape[1])
        return cls(valid=valid, positions=_offset_sinusoids(frames), **fields)

    def pooled(self, frames: Tensor, valid: Tensor, factor: int) -> Self:
        """Return the context of `frames`, each of which stands for `factor` of this one's."""
        positions = _offset_sinusoids(frames)
        return replace(self, valid=valid, positions=positions, start=self.start // factor)

    @property
    def size(self) -> int:
        return self.valid.shape[1]

    @property
    def places(self) -> Tensor:
        """(T,) or (B, T): each frame's place in its utterance."""
        return self.start + torch.arange(self.size, device=self.valid.device)

    @cached_property
    def shares(self) -> Tensor:
        """(B * T,): each frame's weight in a mean over all the real frames of the batch."""
        return self.valid.flatten() / self.valid.sum().clamp(min=1)

    @cached_property
    def bessel(self) -> Tensor:
        """Bessel's correction, which makes a variance over the batch's real frames unbiased."""
        count = self.valid.sum()
        return count / (count - 1).clamp(min=1)

    def zero_padding(self, frames: Tensor) -> Tensor:
        return frames * self.valid[..., None]

    def softmax_over_time(self, scores: Tensor) -> Tensor:
        """Softmax of (B, ..., T) over the last axis, with no weight on padding."""
        return (scores + self.padding_penalty(scores)).softmax(dim=-1)

    def padding_penalty(self, like: Tensor) -> Tensor:
        """Return an additive mask (B, 1, ..., T) that hides padding from scores."""
        return penalty(self.valid, like).view(self.valid.shape[0], *[1] * (like.dim() - 2), -1)

    def attention_penalty(self, like: Tensor) -> Tensor:
        """Return the additive mask for attention scores (B, H, queries, keys).

        The layers share it, so do not write to it.
        """
        if like.dtype not in self._penalties:
            self._penalties[like.dtype] = self._attention_penalty(like)
        return self._penalties[like.dtype]

    def _attention_penalty(self, like: Tensor) -> Tensor:
        return penalty(self.valid[:, None, None], like)

    def with_past(self, owner: nn.Module, frames: Tensor) -> Tensor:
        """Return keys or values (B, H, T, K), preceded by any from earlier chunks."""
        return frames

    def project_offsets(self, projection: nn.Linear) -> Tensor:
        """Project the sinusoids of each query-to-key offset: a row each, from the greatest down."""
        return projection(self.positions)

    def pool(self, owner: nn.Module, scores: Tensor, values: Tensor) -> Tensor:
        """Return the softmax-weighted mean of the visible `values`.

        Scores (B, H, T) and values (B, H, T, K) -> (B, H, 1 or T, K).
        """
        return self.softmax_over_time(scores)[:, :, None] @ values

    def convolution_input(
        self, owner: nn.Module, frames: Tensor, kernel: int
    ) -> tuple[Tensor, int]:
        """Return the input of a convolution over time, and how many zeros to add at each end."""
        return self.zero_padding(frames), kernel // 2

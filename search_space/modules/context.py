"""What a block is told about its input, beside the frames themselves."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """(B,) -> (B, size), true at real steps."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """(N,) -> (N, width), with sines in even channels and cosines in odd ones."""
    channels = torch.arange(0, width, 2, device=positions.device)
    angles = positions[:, None] * torch.exp(channels * (-math.log(10_000) / width))
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


@dataclass(frozen=True, kw_only=True)
class Context:
    """Shared by all the blocks of one forward pass.

    Padded frames hold arbitrary finite values. A block must keep them out of anything that mixes
    across time: with `zero_padding` before a convolution, and `softmax_over_time` for weights.
    """

    valid: Tensor  # (B, T), true at real frames.
    positions: Tensor  # (2T-1, D), sinusoids of the offsets T-1 down to 1-T.

    @classmethod
    def of(cls, frames: Tensor, lengths: Tensor) -> "Context":
        _, size, width = frames.shape
        offsets = torch.arange(size - 1, -size, -1, device=frames.device)
        positions = sinusoids(offsets, width).to(frames.dtype)
        return cls(valid=valid_mask(lengths, size), positions=positions)

    def zero_padding(self, frames: Tensor) -> Tensor:
        return frames * self.valid[..., None]

    def softmax_over_time(self, scores: Tensor) -> Tensor:
        """Softmax of (B, ..., T) over the last axis, with no weight on padding."""
        return (scores + self.padding_penalty(scores)).softmax(dim=-1)

    def padding_penalty(self, like: Tensor) -> Tensor:
        """(B, 1, ..., T), to add to scores. Finite, so an utterance of no frames gives no NaN."""
        penalty = (~self.valid).to(like.dtype) * (torch.finfo(like.dtype).min / 2)
        return penalty.view(penalty.shape[0], *[1] * (like.dim() - 2), -1)

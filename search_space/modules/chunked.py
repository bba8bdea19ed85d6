"""A streaming encoder's contexts: a whole utterance under a mask, or one chunk with a cache."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_space.modules.context import Context, penalty, repeat_frames, sinusoids
from search_space.specs.chunks import Chunking


@dataclass(frozen=True, kw_only=True)
class _ChunkedContext(Context):
    chunking: Chunking

    def pooled(self, frames: Tensor, valid: Tensor, factor: int) -> Self:
        return replace(super().pooled(frames, valid, factor), chunking=self.chunking.pooled(factor))


@dataclass(frozen=True, kw_only=True)
class MaskedContext(_ChunkedContext):
    @cached_property
    def _visible(self) -> Tensor:
        """(B, 1, chunks, T): the frames that each chunk sees."""
        (size, left), steps = self.chunking, torch.arange(self.size, device=self.valid.device)
        # An exported graph cannot depend on whether there is just one chunk, so it gets a spare.
        end = self.size + size if torch.compiler.is_exporting() else self.size
        starts = torch.arange(0, end, size, device=steps.device)[:, None]
        seen = steps < starts + size
        if left is not None:
            seen &= steps >= starts - left
        return seen & self.valid[:, None, None]

    def _by_frame(self, by_chunk: Tensor) -> Tensor:
        return repeat_frames(by_chunk, self.chunking.size, self.size)

    def _attention_penalty(self, like: Tensor) -> Tensor:
        return self._by_frame(penalty(self._visible, like))

    def pool(self, owner: nn.Module, scores: Tensor, values: Tensor) -> Tensor:
        weights = (scores[:, :, None] + penalty(self._visible, scores)).softmax(dim=-1)
        return self._by_frame(weights @ values)

    def convolution_input(
        self, owner: nn.Module, frames: Tensor, kernel: int
    ) -> tuple[Tensor, int]:
        return F.pad(frames, (0, 0, kernel - 1, 0)), 0


@dataclass(frozen=True, kw_only=True)
class CachedContext(_ChunkedContext):
    """The context of one chunk. `cache` keeps what each module needs of earlier chunks."""

    cache: dict[nn.Module, Tensor]

    def _extend_cache(self, owner: nn.Module, frames: Tensor, keep: int | None) -> Tensor:
        if owner in self.cache:
            frames = torch.cat([self.cache[owner], frames], dim=-2)
        first = 0 if keep is None else max(0, frames.shape[-2] - keep)
        self.cache[owner] = frames[..., first:, :]
        return frames

    def with_past(self, owner: nn.Module, frames: Tensor) -> Tensor:
        return self._extend_cache(owner, frames, self.chunking.left)

    @property
    def _num_keys(self) -> int:
        left = self.chunking.left
        return self.size + (self.start if left is None else min(self.start, left))

    def _attention_penalty(self, like: Tensor) -> Tensor:
        """Return a zero for each key, since a GPU's fused kernel cannot broadcast over keys."""
        return like.new_zeros(1, 1, 1, self._num_keys)

    def project_offsets(self, projection: nn.Linear) -> Tensor:
        """Project only the offsets not yet cached. No later chunk is longer than the first."""
        first, highest = self.chunking.size if self.start else self.size, self._num_keys - 1
        known = self.cache.get(projection, self.positions.new_zeros(0, projection.out_features))
        if (lowest_unknown := len(known) + 1 - first) <= highest:
            offsets = torch.arange(highest, lowest_unknown - 1, -1, device=known.device)
            fresh = projection(sinusoids(offsets, projection.in_features).to(known.dtype))
            known = self.cache[projection] = torch.cat([fresh, known])
        top = len(known) - first - highest
        return known[top : top + highest + self.size]

    def pool(self, owner: nn.Module, scores: Tensor, values: Tensor) -> Tensor:
        both = self.with_past(owner, torch.cat([scores[..., None], values], dim=-1))
        return both[..., :1].mT.softmax(dim=-1) @ both[..., 1:]

    def convolution_input(
        self, owner: nn.Module, frames: Tensor, kernel: int
    ) -> tuple[Tensor, int]:
        if owner not in self.cache:
            frames = F.pad(frames, (0, 0, kernel - 1, 0))
        return self._extend_cache(owner, frames, kernel - 1), 0


@dataclass(frozen=True, kw_only=True)
class TracedContext(_ChunkedContext):
    """The context of one chunk in an exported graph, whose caches are its inputs and outputs.

    Caches start as zeros, which a mask hides. So every call runs the same operators, and the
    utterances of a batch may be at different places. Without `past`, it makes the first caches.
    """

    starts: Tensor  # (B, 1): the first frame's place in each utterance.
    past: Iterator[Tensor] | None
    # The next caches in the order of their use, each with whether it grows.
    future: list[tuple[Tensor, bool]] = field(default_factory=list)
    _num_keys: list[int] = field(default_factory=list, init=False)  # Of each extension so far.

    def pooled(self, frames: Tensor, valid: Tensor, factor: int) -> Self:
        return replace(super().pooled(frames, valid, factor), starts=self.starts // factor)

    @property
    def places(self) -> Tensor:
        return self.starts + super().places

    def _extend(self, frames: Tensor, keep: int | None) -> Tensor:
        if keep == 0:
            return frames
        # Tracing takes an axis of under 2 to be fixed, so a cache that grows starts with 2.
        shape = (*frames.shape[:-2], keep or 2, frames.shape[-1])
        frames = torch.cat([next(self.past) if self.past else frames.new_zeros(shape), frames], -2)
        self.future.append((frames[..., -keep:, :] if keep else frames, not keep))
        return frames

    def with_past(self, owner: nn.Module, frames: Tensor) -> Tensor:
        frames = self._extend(frames, self.chunking.left)
        self._num_keys.append(frames.shape[-2])
        return frames

    def attention_penalty(self, like: Tensor) -> Tensor:
        keys = self._num_keys[-1]
        offsets = torch.arange(keys, device=like.device) - (keys - self.size)
        visible = (offsets >= -self.starts) & (offsets < self.valid.sum(dim=1, keepdim=True))
        return penalty(visible[:, None, None], like)

    def project_offsets(self, projection: nn.Linear) -> Tensor:
        offsets = torch.arange(self._num_keys[-1] - 1, -self.size, -1, device=self.valid.device)
        return projection(sinusoids(offsets, projection.in_features))

    def pool(self, owner: nn.Module, scores: Tensor, values: Tensor) -> Tensor:
        both = self.with_past(owner, torch.cat([scores[..., None], values], dim=-1))
        return (both[..., :1].mT + self.attention_penalty(both)).softmax(dim=-1) @ both[..., 1:]

    def convolution_input(
        self, owner: nn.Module, frames: Tensor, kernel: int
    ) -> tuple[Tensor, int]:
        return self._extend(frames, kernel - 1), 0

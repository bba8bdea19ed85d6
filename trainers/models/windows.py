"""Decoding audio of any length in overlapping windows, which are joined in pauses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trainers.data.tokens import Tokens
from trainers.models.heads.ctc import CtcHead, Emission

MIN_WINDOW_SECONDS = 4.0
# This share of a window, at each end, is only context: another window decodes it.
_MARGIN_SHARE = 1 / 8
_CLEAR_FRAMES = 3  # Two windows place a token less than this far apart.
_PAUSE_SECONDS = 0.45  # The best of 0.3 to 0.8 for every head, on AN4's dev speakers.


class _Cut(NamedTuple):
    between_words: bool
    silent_frames: int
    frame: int


@dataclass(frozen=True)
class WindowDecoder:
    """A decoder of long audio, in overlapping windows.

    Every frame is decoded by exactly one window, and no cut lies close to a token.
    Two windows can place a token a frame or two apart, so a cut at a fixed time could lose it or
    double it. Long pauses are cuts too, since a model that learned from single sentences stops
    after the first, or runs the next into it.
    """

    encode: Callable[[Tensor], Tensor]  # Samples -> frames (T, D).
    head: CtcHead
    search: Callable[[Tensor, Tensor], list[list[int]]]  # Frames and their lengths -> tokens.
    tokens: Tokens
    sample_rate: int
    frame_samples: int
    seconds: float

    def __call__(self, blocks: Iterable[Tensor]) -> Iterator[int]:
        """Yield the tokens of consecutive blocks of samples. One window and a block are held."""
        size = round(self.seconds * self.sample_rate)
        margin = max(1, round(_MARGIN_SHARE * size / self.frame_samples))
        buffer, first = torch.zeros(0), 0
        for block in blocks:
            buffer = torch.cat([buffer, block])
            while len(buffer) > size:
                frames = self.encode(buffer[:size])[: size // self.frame_samples]
                cuts = self._cuts(frames, first, len(frames) - margin)
                # The best of those that move the window on by a good share of its length.
                late = [cut for cut in cuts if cut.frame >= 3 * margin]
                join = max(late) if late else self._clear_cut(frames, 3 * margin, margin)
                pauses = [c for c in cuts if self._is_pause(c) and c.frame < join.frame]
                yield from self._decode(buffer, frames, first, [*pauses, join])
                buffer, first = buffer[(join.frame - margin) * self.frame_samples :], margin
        if not len(buffer):
            return
        frames = self.encode(buffer)[: len(buffer) // self.frame_samples + 1 if first else None]
        # Audio that fits in one window is decoded whole, as in training.
        cuts = self._cuts(frames, first, len(frames)) if first else []
        pauses = list(filter(self._is_pause, cuts))
        yield from self._decode(buffer, frames, first, [*pauses, _Cut(False, 0, len(frames))])

    def _is_pause(self, cut: _Cut) -> bool:
        return cut.silent_frames * self.frame_samples >= _PAUSE_SECONDS * self.sample_rate

    def _emissions(self, frames: Tensor) -> list[Emission]:
        """Decode with the CTC layer, since a transducer emits a word in a burst and then pauses."""
        lengths = torch.tensor([len(frames)], device=frames.device)
        return CtcHead.emit(self.head, frames[None], lengths)[0][0]

    def _clear_cut(self, frames: Tensor, earliest: int, margin: int) -> _Cut:
        """Return the latest cut that is clear of tokens, for a window with no gap to cut in."""
        places = [emission.frame for emission in self._emissions(frames)]

        def clearance(frame: int) -> tuple[int, int]:
            return min([_CLEAR_FRAMES, *(abs(frame - place) for place in places)]), frame

        last = len(frames) - margin
        return _Cut(False, 0, max(range(min(earliest, last), last + 1), key=clearance))

    def _cuts(self, frames: Tensor, first: int, end: int) -> list[_Cut]:
        """Return a cut in the middle of each gap after a token, between `first` and `end`."""
        edge, symbols, cuts = Emission(0, len(frames)), self.tokens.symbols, []
        for before, after in pairwise([*self._emissions(frames), edge]):
            cut = _Cut(False, after.frame - before.frame, (before.frame + after.frame + 1) // 2)
            if cut.silent_frames and first < cut.frame <= end and before.frame >= first:
                spaced = symbols[before.token].endswith(" ") or symbols[after.token].startswith(" ")
                cuts.append(cut._replace(between_words=spaced or self._is_pause(cut)))
        return cuts

    def _decode(
        self, samples: Tensor, frames: Tensor, first: int, cuts: Sequence[_Cut]
    ) -> Iterator[int]:
        """Decode the pieces that end at `cuts` as one batch."""
        edges = [first, *(cut.frame for cut in cuts)]
        pieces = [frames[start:end] for start, end in pairwise(edges)]
        if self.head.spec.kind == "attention" and edges != [0, len(frames)]:
            # Its decoder finds the start and the end by how the encoder marks an input's edges.
            spans = pairwise(edge * self.frame_samples for edge in edges)
            pieces = [self.encode(samples[start:end]) for start, end in spans]
        lengths = torch.tensor([len(piece) for piece in pieces], device=frames.device)
        if lengths.any():
            batch = nn.utils.rnn.pad_sequence(pieces, batch_first=True)
            for cut, ids in zip(cuts, self.search(batch, lengths), strict=True):
                yield from ids
                if cut.between_words:
                    yield from self.tokens.space

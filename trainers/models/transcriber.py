"""Turning audio of any length into text, whatever runs the encoder."""

import math
import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from search_space.specs.architecture import Architecture
from trainers.corpora.audio import Samples, as_samples, read_blocks
from trainers.corpora.recordings import MAX_CLIP_SECONDS
from trainers.corpora.utterance import RowError, Utterance
from trainers.data.text import TextRules, replace_special_tokens, tidy_spaces
from trainers.data.tokens import Tokens
from trainers.models.heads import AnyHead
from trainers.models.heads.ctc import CtcHead
from trainers.models.windows import MIN_WINDOW_SECONDS, WindowDecoder

MAX_BEAM = 1024
_SPECIAL_TOKEN = re.compile(r"<\S+>|\[\S+\]")


class Transcriber:
    """The base of a model folder's recogniser and of an exported file's."""

    architecture: Architecture
    head: AnyHead
    tokens: Tokens
    # Given the CTC layer's log-probabilities (T, V) and a beam, the tokens of listed words.
    word_search: Callable[[Tensor, int], list[int]] | None = None
    longest_seconds = 30.0  # The longest training utterance; a guess for an imported model.
    normalizes_text = True  # Whether text is normalised for scoring, however the model spells.
    text_rules = TextRules()

    def frames_of(self, samples: Tensor) -> Tensor:
        """Return what the head takes (T, D), for one utterance."""
        raise NotImplementedError

    def search(self, frames: Tensor, lengths: Tensor, beam: int) -> list[list[int]]:
        """Return the tokens of a batch of frames, by the word search if there is one."""
        if not self.word_search:
            return self.head.decode(frames, lengths, beam)
        log_probs, counts = self.head(frames, lengths)
        rows = zip(log_probs.cpu(), counts.tolist(), strict=True)
        return [self.word_search(row[:count], beam) for row, count in rows]

    def as_scored(self, text: str) -> str:
        """Return a reference or a hypothesis in the form in which its errors are counted."""
        if not self.normalizes_text:
            return tidy_spaces(text)
        rules = self.text_rules
        return rules.normalize(
            replace_special_tokens(text, self._special_tokens, rules), self.tokens.whole
        )

    @property
    def scores_mixed(self) -> bool:
        """Whether a character of a script without spaces counts as a word. A class never splits."""
        return self.text_rules.is_mixed and isinstance(self.head, CtcHead)

    def as_spelled(self, text: str) -> str:
        """Return scored text as the tokens spell it."""
        return self.tokens.as_spelled(text) if self.normalizes_text else text

    @cached_property
    def _special_tokens(self) -> list[str]:
        """The tokens such as `<unk>` that came with an imported vocabulary."""
        if self.tokens.kind != Tokens.kind:  # Words and pieces are learned from cleaned text.
            return []
        symbols = {symbol.strip() for symbol in self.tokens.symbols} - set(self.tokens.whole)
        return sorted(filter(_SPECIAL_TOKEN.fullmatch, symbols))

    def check_decoding(self, beam: int, window_seconds: float | None) -> float:
        """Check the beam and the window for this model, and return the window in seconds."""
        if not 1 <= beam <= MAX_BEAM:
            raise InputError(f"beam: expected 1 to {MAX_BEAM:,}, got {beam}")
        if not isinstance(self.head, CtcHead):
            if beam > 1 or window_seconds is not None:
                raise InputError("a classifier scores the whole clip, with no beam and no window")
            return MAX_CLIP_SECONDS
        if window_seconds is None:
            return max(MIN_WINDOW_SECONDS, math.ceil(self.longest_seconds))
        if not MIN_WINDOW_SECONDS <= window_seconds <= MAX_CLIP_SECONDS:
            span = f"{MIN_WINDOW_SECONDS:g} to {MAX_CLIP_SECONDS}"
            raise InputError(f"window: expected {span} seconds, got {window_seconds:g}")
        return window_seconds

    def transcribe(
        self,
        audio: str | os.PathLike[str] | Samples,
        *,
        beam: int = 1,
        window_seconds: float | None = None,
        channel: int | None = None,
    ) -> str:
        """Transcribe a file, or mono samples between -1 and 1 at the front end's sample rate.

        Audio may be of any length. A window is by default as long as the longest utterance that
        the model learned from.
        """
        window, rate = self.check_decoding(beam, window_seconds), self._sample_rate
        if not isinstance(audio, str | os.PathLike):
            if channel is not None:
                raise InputError("channel: is for a file. Samples are mono.")
            return self.transcribe_blocks(as_samples(audio).split(rate), beam, window)
        row = Utterance(id="", text="", origin="", audio=Path(audio), channel=channel)
        try:
            return self.transcribe_blocks(read_blocks(row, rate), beam, window)
        except RowError as error:
            raise InputError(str(error)) from error

    @torch.no_grad()
    def transcribe_blocks(self, blocks: Iterable[Tensor], beam: int, window_seconds: float) -> str:
        spec, rate = self.architecture, self._sample_rate
        if isinstance(self.head, CtcHead):
            windows = WindowDecoder(
                self.frames_of,
                self.head,
                partial(self.search, beam=beam),
                self.tokens,
                rate,
                spec.frame_samples,
                window_seconds,
            )
            return self.tokens.decode(windows(blocks))
        samples = torch.zeros(0)
        for block in blocks:
            if len(samples := torch.cat([samples, block])) > window_seconds * rate:
                raise InputError(f"a classifier takes clips of up to {window_seconds:g} s")
        frames = self.frames_of(samples)
        lengths = torch.tensor([len(frames)], device=frames.device)
        return self.tokens.decode(self.search(frames[None], lengths, beam)[0])

    @property
    def _sample_rate(self) -> int:
        return self.architecture.frontend.sample_rate

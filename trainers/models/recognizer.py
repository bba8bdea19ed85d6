"""A whole recogniser: normalisation, encoder and head."""

import copy
import math
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from search_space.specs.architecture import Architecture, Mode
from trainers.corpora.audio import Samples, as_samples, read_blocks
from trainers.corpora.recordings import MAX_CLIP_SECONDS
from trainers.corpora.utterance import RowError, Utterance
from trainers.data.features import compute_features
from trainers.data.text import TextRules, replace_special_tokens, tidy_spaces
from trainers.data.tokens import Tokens
from trainers.models.backbone import Backbone
from trainers.models.heads import build_head
from trainers.models.heads.ctc import CtcHead
from trainers.models.stream import Stream
from trainers.models.windows import MIN_WINDOW_SECONDS, WindowDecoder

MAX_BEAM = 1024
_SPECIAL_TOKEN = re.compile(r"<\S+>|\[\S+\]")


class Recognizer(Backbone):
    """A speech recogniser: feature normalisation, an encoder and a head.

    It is built with every branch, as training needs. `in_mode` gives the model as it is run.
    """

    longest_seconds = 30.0  # The longest training utterance; a guess for an imported model.
    normalizes_text = True  # Whether text is normalised for scoring, however the model spells.
    text_rules = TextRules()

    def __init__(self, architecture: Architecture, tokens: Tokens, dropout: float = 0.0) -> None:
        if architecture.head is None or architecture.head.tokens != len(tokens):
            raise InputError(f"the architecture needs a head with {len(tokens)} tokens")
        super().__init__(architecture, dropout)
        self.tokens = tokens
        self.head = build_head(architecture.head, architecture.width, dropout)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Unnormalised features (B, T, F) -> log-probabilities of the CTC layer or the classes."""
        return self.head(*self.encode(features, lengths))

    def in_mode(self, mode: Mode) -> "Recognizer":
        """Return an eval-mode copy without the branches that `mode` removes."""
        model = copy.deepcopy(self).eval()
        model.architecture = self.architecture.replace(mode=mode)
        model.encoder.remove_attention(model.architecture.attention_removed)
        return model

    @torch.no_grad()
    def decode(self, features: Tensor, lengths: Tensor, beam: int = 1) -> list[str]:
        return list(
            map(self.tokens.decode, self.head.decode(*self.encode(features, lengths), beam))
        )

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
                self._frames, self.head, self.tokens, rate, spec.frame_samples, window_seconds, beam
            )
            return self.tokens.decode(windows(blocks))
        samples = torch.zeros(0)
        for block in blocks:
            if len(samples := torch.cat([samples, block])) > window_seconds * rate:
                raise InputError(f"a classifier takes clips of up to {window_seconds:g} s")
        return self.decode(*self._features(samples))[0]

    def stream(self) -> Stream:
        """Start transcribing audio as it arrives. The architecture needs `chunk_frames`."""
        return Stream(self.normalizer, self.encoder, self.head, self.tokens)

    @property
    def _sample_rate(self) -> int:
        return self.architecture.frontend.sample_rate

    def _features(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        features = compute_features(samples, self.architecture.frontend).to(self.device)
        return features[None], torch.tensor([len(features)])

    def _frames(self, samples: Tensor) -> Tensor:
        frames, lengths = self.encode(*self._features(samples))
        return frames[0, : int(lengths[0])]

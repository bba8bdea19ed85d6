"""Transcribing audio as it arrives."""

from functools import partial

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from search_space.modules.encoder import Encoder
from search_space.modules.streaming import EncoderStream, SlidingWindow
from search_space.specs.frontend import Spectrogram
from trainers.corpora.audio import Samples, as_samples
from trainers.data.features import compute_features
from trainers.data.tokens import Tokens
from trainers.models.heads import AnyHead
from trainers.models.heads.ctc import CtcHead, tokens_of
from trainers.models.normalizer import Normalizer
from trainers.models.precision import without_tf32


class FrameStream:
    """The front end, the normaliser and the encoder, on one utterance as it arrives."""

    def __init__(self, normalizer: Normalizer, encoder: Encoder) -> None:
        self._encoder, frontend = EncoderStream(encoder), encoder.architecture.frontend
        self._normalizer, self._size, reach = normalizer, frontend.size, (1, 0, 0)
        if isinstance(frontend, Spectrogram):
            reach = frontend.hop_samples, *frontend.reach
        self._features = SlidingWindow(partial(compute_features, frontend=frontend), *reach)

    @torch.no_grad()
    def __call__(self, samples: Tensor, *, last: bool) -> Tensor:
        """Add samples. Return the frames (T, D) of newly complete chunks, or all if `last`."""
        features = self._features(samples, last=last)
        if features is None:
            features = torch.zeros(0, self._size)
        features = features.to(self._normalizer.mean.device)
        normalized = self._normalizer(features[None], torch.tensor([len(features)]))[0]
        with without_tf32(normalized.device):
            return self._encoder(normalized, last=last)


class Stream:
    """A greedy decoder of one utterance as it arrives. Returned text is never revised."""

    def __init__(
        self, normalizer: Normalizer, encoder: Encoder, head: AnyHead, tokens: Tokens
    ) -> None:
        self._frames = FrameStream(normalizer, encoder)
        assert isinstance(head, CtcHead)
        self._head, self._tokens = head, tokens
        self._ids: list[int] = []
        self._state: Tensor | None = None
        self._finished = False

    def feed(self, samples: Samples) -> str:
        """Take more mono samples, at the front end's rate, and return the text so far."""
        return self._advance(as_samples(samples), last=False)

    def finish(self) -> str:
        """Decode what is left of the last chunk, and return the whole text."""
        return self._advance(torch.zeros(0), last=True)

    @torch.no_grad()
    def _advance(self, samples: Tensor, *, last: bool) -> str:
        if self._finished:
            raise InputError("this stream has finished. Start another with `stream()`.")
        self._finished = last
        frames = self._frames(samples, last=last)
        if len(frames):
            lengths = torch.full((1,), len(frames), device=frames.device)
            emitted, self._state = self._head.emit(frames[None], lengths, self._state)
            self._ids += tokens_of(emitted)[0]
        return self._tokens.decode(self._ids)

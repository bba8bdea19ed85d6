"""A whole recogniser: normalisation, encoder and head."""

import copy

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from search_space.specs.architecture import Architecture, Mode
from trainers.data.features import compute_features
from trainers.data.tokens import Tokens
from trainers.models.backbone import Backbone
from trainers.models.heads import build_head
from trainers.models.stream import Stream
from trainers.models.transcriber import Transcriber


class Recognizer(Backbone, Transcriber):
    """A speech recogniser: feature normalisation, an encoder and a head.

    It is built with every branch, as training needs. `in_mode` gives the model as it is run.
    """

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
        return list(map(self.tokens.decode, self.search(*self.encode(features, lengths), beam)))

    def stream(self) -> Stream:
        """Start transcribing audio as it arrives. The architecture needs `chunk_frames`."""
        return Stream(self.normalizer, self.encoder, self.head, self.tokens)

    def frames_of(self, samples: Tensor) -> Tensor:
        features = compute_features(samples, self.architecture.frontend).to(self.device)
        frames, lengths = self.encode(features[None], torch.tensor([len(features)]))
        return frames[0, : int(lengths[0])]

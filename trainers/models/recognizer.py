"""A whole recogniser: normalisation, encoder and head."""

import copy
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from search_space.inputs.errors import InputError
from search_space.modules.encoder import Encoder
from search_space.specs.architecture import Architecture, Mode
from trainers.corpora.audio import read_audio
from trainers.data.features import compute_features
from trainers.data.tokens import Tokens
from trainers.models.ctc import CtcHead, greedy_decode
from trainers.models.normalizer import Normalizer


class Recognizer(nn.Module):
    """Built with every branch, as training needs it. `in_mode` gives the model as it is run."""

    def __init__(self, architecture: Architecture, tokens: Tokens, dropout: float = 0.0) -> None:
        super().__init__()
        if architecture.head is None or architecture.head.tokens != len(tokens):
            raise InputError(f"the architecture needs a head with {len(tokens)} tokens")
        self.architecture, self.tokens = architecture, tokens
        self.normalizer = Normalizer(architecture.frontend)
        self.encoder = Encoder(architecture, dropout)
        self.head = CtcHead(architecture.head, architecture.width)

    @property
    def device(self) -> torch.device:
        return self.head.output.weight.device

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Unnormalised features (B, T, F) -> log-probabilities (B, T', tokens) and lengths."""
        return self.head(*self.encoder(self.normalizer(features, lengths), lengths))

    def in_mode(self, mode: Mode) -> "Recognizer":
        """Return an eval-mode copy without the branches that `mode` removes."""
        model = copy.deepcopy(self).eval()
        model.architecture = self.architecture.replace(mode=mode)
        model.encoder.remove_attention(model.architecture.attention_removed)
        return model

    @torch.no_grad()
    def decode(self, features: Tensor, lengths: Tensor) -> list[str]:
        return [self.tokens.decode(ids) for ids in greedy_decode(*self(features, lengths))]

    def transcribe(self, audio: str | os.PathLike[str] | np.ndarray | Tensor) -> str:
        """Transcribe a file, or mono samples between -1 and 1 at the front end's sample rate."""
        frontend = self.architecture.frontend
        if isinstance(audio, np.ndarray | Tensor):
            samples = torch.as_tensor(audio).cpu()
            if samples.dim() != 1 or not samples.is_floating_point():
                raise InputError("audio must be a path, or a 1-D array of floating-point samples")
        else:
            samples = read_audio(Path(audio), frontend.sample_rate)
        features = compute_features(samples.float(), frontend).to(self.device)
        return self.decode(features[None], torch.tensor([len(features)]))[0]

"""An imported encoder that came without a head."""

import torch
from torch import Tensor, nn

from search_space.modules.encoder import Encoder
from search_space.specs.architecture import Architecture
from trainers.models.normalizer import Normalizer


class Headless(nn.Module):
    """Called as a `Recognizer` is, and gives the encoder's frames in place of log-probabilities."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture.replace(head=None)
        self.normalizer = Normalizer(architecture.frontend)
        self.encoder = Encoder(architecture)

    @property
    def device(self) -> torch.device:
        return self.normalizer.mean.device

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(self.normalizer(features, lengths), lengths)

"""What an export starts from, and what it reports."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from branchsweep_base.errors import InputError
from search_space.plugins.registry import UserLayer
from search_space.specs.architecture import Architecture
from search_space.specs.files import ArchitectureSource, load_architecture
from trainers.models.backbone import Backbone
from trainers.models.folder import load_all_branches
from trainers.models.heads import AnyHead, build_head
from trainers.models.recognizer import Recognizer


@dataclass(frozen=True)
class Exported:
    """What was written. The architecture has a head only if that was exported."""

    out: Path
    format: str
    architecture: Architecture
    has_weights: bool
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    model_uri: str | None = None  # These two are of a registered model.
    registry: str | None = None
    scores: dict[str, Any] | None = None  # With a corpus.


@dataclass(frozen=True)
class ExportSource:
    """An architecture to export, with its model if it has one.

    `model` holds no branch that the mode removes.
    """

    architecture: Architecture
    model: Backbone | None = None
    folder: Path | None = None
    plugins: tuple[Path, ...] = ()
    encoder_only: bool = False

    @classmethod
    def open(
        cls, given: ArchitectureSource, plugins: tuple[Path, ...], *, encoder_only: bool
    ) -> "ExportSource":
        spec, model, folder = load_architecture(given), None, None
        stored = ("weights.safetensors", "model.json")
        if isinstance(given, str | os.PathLike) and any(Path(given, f).is_file() for f in stored):
            model = load_all_branches(folder := Path(given))
            spec = model.architecture
            model.encoder.remove_attention(spec.attention_removed)
        spec = spec.replace(head=None) if encoder_only else spec
        return cls(spec, model, folder, plugins, encoder_only)

    @property
    def recognizer(self) -> Recognizer | None:
        """The model, if it has a trained head that is to be exported."""
        return self.model if isinstance(self.model, Recognizer) and not self.encoder_only else None

    def modules(self) -> tuple[Backbone, AnyHead | None]:
        """Return the backbone and the head, in eval mode.

        An architecture alone gets fresh weights, the same ones every time.
        """
        spec = self.architecture
        if self.model:
            return self.model, self.recognizer.head if self.recognizer else None
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = Backbone(spec).eval()
            model.encoder.remove_attention(spec.attention_removed)
            return model, build_head(spec.head, spec.width).eval() if spec.head else None

    @property
    def user_block_names(self) -> list[str]:
        layers = self.architecture.layers
        return sorted({layer.block for layer in layers if isinstance(layer, UserLayer)})

    def copy_plugins(self, folder: Path) -> list[str]:
        """Copy the plugin files into `folder`, and return their new names.

        Formats that build the model again where they are loaded need them.
        """
        if not self.user_block_names:
            return []
        if not self.plugins:
            raise InputError(
                f"block '{self.user_block_names[0]}' is your own, so its file must go with the "
                "export. Name it with --plugin, or `plugins=` in Python."
            )
        names = [f"plugin_{index}_{path.name}" for index, path in enumerate(self.plugins)]
        for path, name in zip(self.plugins, names, strict=True):
            shutil.copyfile(path, folder / name)
        return names

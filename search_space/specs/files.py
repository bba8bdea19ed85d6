"""Architecture files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from search_space.inputs.document import Document, dump_yaml
from search_space.specs.architecture import Architecture
from search_space.storage import write_text

ArchitectureSource = Architecture | Mapping[str, Any] | str | os.PathLike[str]


def load_architecture(file_or_preset: ArchitectureSource) -> Architecture:
    """Read an architecture from a YAML file, or from a mapping with the same keys."""
    if isinstance(file_or_preset, Architecture):
        return file_or_preset
    if isinstance(file_or_preset, Mapping):
        return Document("architecture", dict(file_or_preset)).validate(Architecture)
    return Document.read(Path(file_or_preset)).validate(Architecture)


def save_architecture(architecture: Architecture, path: str | os.PathLike[str]) -> None:
    """Write an architecture with every field spelled out."""
    write_text(Path(path), dump_yaml(architecture.model_dump(mode="json")))

"""Architecture files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from branchsweep_base.document import Document, dump_yaml
from branchsweep_base.errors import InputError, unknown
from branchsweep_base.outputs import Kind, write_output
from search_space.presets import PRESETS, is_preset
from search_space.specs.architecture import Architecture

ArchitectureSource = Architecture | Mapping[str, Any] | str | os.PathLike[str]
# One that is written by hand does not spell these out.
ARCHITECTURE_FILE = Kind(
    "an architecture file", (b"\nformat: ", b"\nlayers:", b"\nscale_input: ", b"\nnorm_eps: ")
)


def load_architecture(file_or_preset: ArchitectureSource) -> Architecture:
    """Read an architecture from a YAML file, a model folder, a preset's name, or a mapping.

    A file wins over a preset of the same name.
    """
    if isinstance(file_or_preset, Architecture):
        return file_or_preset
    if isinstance(file_or_preset, Mapping):
        return Document("architecture", dict(file_or_preset)).validate(Architecture)
    name, path = os.fspath(file_or_preset), Path(file_or_preset)
    if is_preset(name) and not path.is_file():
        return PRESETS[name].architecture
    if name == path.name and path.suffix not in (".yaml", ".yml") and not os.path.lexists(path):
        raise InputError(f"{name}: no such file, and an {unknown('preset', name, PRESETS)}")
    if (path / "architecture.yaml").is_file():
        path /= "architecture.yaml"
    return Document.read(path).validate(Architecture)


def dump_architecture(architecture: Architecture) -> str:
    return dump_yaml(architecture.model_dump(mode="json"))


def save_architecture(
    architecture: Architecture, path: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Write an architecture with every field spelled out.

    It replaces an earlier architecture file, and with `force` any file but a sweep's or a model's.
    """
    write_output(path, dump_architecture(architecture), ARCHITECTURE_FILE, force=force)

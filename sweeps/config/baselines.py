"""Architectures that a sweep trains beside its own, to compare them with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo

from branchsweep_base.records import Record, as_list, resolve_path
from search_space.presets import is_preset
from search_space.specs.architecture import Architecture
from search_space.specs.files import load_architecture


class Baseline(Record):
    """A baseline is a fixed architecture that a sweep trains beside its own, for comparison.

    Baselines train first, on the same data with the same recipe and seeds. They are never stopped
    early, are always confirmed, and do not count towards `search.trials`. One that is over a limit
    is refused. They compete for the front, and are marked in every table and plot.

    Each is a preset, an architecture file, or a mapping with the keys below. A file wins over a
    preset of the same name. A stored sweep holds the mapping, and so does not depend on the file.
    """

    name: str = Field(description="The baseline's name in tables.")
    architecture: Architecture = Field(description="The architecture itself.")


def read_baseline(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, Mapping | Baseline):
        return value
    path = resolve_path(value, info)
    # A bare word that is no file goes on as typed, to get a preset or the nearest one's name.
    bare = is_preset(value) or (Path(value).stem == value and not path.exists())
    architecture = load_architecture(value if bare and not path.is_file() else path)
    return Baseline(name=path.stem, architecture=architecture.replace(mode="full"))


def _read_included(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, Mapping) and "architecture" not in value:
        value = Architecture.model_validate(value)
    if isinstance(value, Architecture):
        return Baseline(name=value.name, architecture=value.replace(mode="full"))
    return read_baseline(value, info)


Included = Annotated[
    tuple[Annotated[Baseline, BeforeValidator(_read_included)], ...],
    BeforeValidator(lambda value: as_list(value or ())),
]
Baselines = Annotated[
    tuple[Annotated[Baseline, BeforeValidator(read_baseline)], ...],
    BeforeValidator(lambda value: as_list(value or ())),
]

"""The `ablation` section of a sweep file, and the variants that it stands for."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from search_space.inputs.document import list_problems
from search_space.inputs.errors import FieldError, KeyPath, warn
from search_space.inputs.schema import Record, as_list, one_of
from search_space.spaces.changes import Changes, apply_changes, dotted
from search_space.spaces.choices import Range, is_range
from search_space.specs.architecture import Architecture
from sweeps.config.baselines import read_baseline
from trainers.training.choices import RecipeChoices

BASELINE = "baseline"
_MOST_VARIANTS = 1000
_Match = Literal["gflops", "params"]
_Section = Annotated[
    dict[Any, Any], BeforeValidator(lambda value: value or {}), AfterValidator(dotted)
]


@dataclass(frozen=True)
class Variant:
    """Its architecture records the recipe values that it changes."""

    name: str
    changes: Changes
    architecture: Architecture

    def sets(self, *names: str) -> bool:
        return any(key.rpartition(".")[2] in names for key in self.changes)


def _read_architecture(value: Any, info: ValidationInfo) -> Any:
    return read_baseline(value, info).architecture if isinstance(value, str | Path) else value


def _check_margin(margin: float) -> float:
    if margin >= 0.5:
        raise ValueError(f"expected a fraction: for {margin:g} points, give {margin / 100:g}")
    return margin


def describe(changes: Changes) -> str:
    """Such as `block=cgmlp, stem.rate=8`."""
    texts = (json.dumps(value, ensure_ascii=False, default=str) for value in changes.values())
    return ", ".join(f"{k}={text}".replace('"', "") for k, text in zip(changes, texts, strict=True))


def _list_options(grid: dict[str, Any]) -> dict[str, Any]:
    listed = {}
    for key, raw in grid.items():
        if is_range(raw):
            span = Range.model_validate(raw)
            raw = span.values(whole=span.min.is_integer() and span.max.is_integer())
        listed[key] = as_list(raw)
        if not listed[key]:
            raise FieldError((key,), "expected at least one value")
    return listed


class Ablation(Record):
    """Holds the baseline itself, so that a stored ablation does not depend on the file."""

    baseline: Annotated[Architecture, BeforeValidator(_read_architecture)]
    seeds: Annotated[int, Field(ge=2, le=1000)] = 3
    variants: Annotated[dict[str, _Section], BeforeValidator(lambda value: value or {})] = Field(
        default_factory=dict
    )
    grid: Annotated[_Section, AfterValidator(_list_options)] = Field(default_factory=dict)
    each_layer: _Section = Field(default_factory=dict)
    match: Annotated[_Match, one_of("cost", _Match)] | None = None
    margin: Annotated[float, Field(gt=0), AfterValidator(_check_margin)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if BASELINE in self.variants:
            raise FieldError(("variants", BASELINE), "this name is taken. Choose another.")
        if not all(name.strip() for name in self.variants):
            raise FieldError(("variants",), "each variant needs a name")
        return self

    def _listed(self) -> Iterator[tuple[KeyPath, str, Changes]]:
        for name, changes in self.variants.items():
            yield ("variants", name), name, changes
        for values in product(*self.grid.values()) if self.grid else ():
            cell = dict(zip(self.grid, values, strict=True))
            yield ("grid",), describe(cell), dotted(cell)
        for index in range(len(self.baseline.layers)) if self.each_layer else ():
            changes = {f"layers.{index}.{key}": value for key, value in self.each_layer.items()}
            yield ("each_layer",), describe(changes), changes

    def expand(self, recipe: RecipeChoices) -> list[Variant]:
        """The baseline, then each distinct variant, as they are before `match` resizes them."""
        baseline = self.baseline.replace(mode="full", head=None)
        seen: dict[object, Variant] = {}
        for path, name, changes in ((("baseline",), BASELINE, {}), *self._listed()):
            try:
                spec = apply_changes(baseline, changes)
                settled = recipe.settle(dict(spec.train))
            except ValueError as error:
                problems = list_problems(error) if isinstance(error, ValidationError) else []
                problems += [(error.path, str(error))] if isinstance(error, FieldError) else []
                message = "; ".join(f"{'.'.join(map(str, at))}: {text}" for at, text in problems)
                cell = f"with {name}: " * (path[0] in ("grid", "each_layer"))
                raise FieldError(path, cell + (message or str(error))) from None
            variant = Variant(
                name, changes, spec.replace(train=recipe.departures(dict(spec.train)))
            )
            if self.match and variant.sets("width"):
                raise FieldError(path, "it sets the width, which `match` would set back")
            if name in (other.name for other in seen.values()) and (spec.id, settled) not in seen:
                raise FieldError(path, f"two variants are named '{name}'")
            if (twin := seen.setdefault((spec.id, settled), variant)) is not variant:
                if path[0] == "variants":
                    raise FieldError(path, f"this is the same as '{twin.name}'")
                if path[0] == "each_layer" or twin.name != BASELINE:
                    warn(f"ablation: '{name}' is left out, since it is the same as '{twin.name}'")
            if len(seen) > _MOST_VARIANTS:
                raise FieldError(path, f"an ablation may have at most {_MOST_VARIANTS:,} variants")
        if len(seen) == 1:
            raise FieldError(
                (), "nothing differs from the baseline. Give `variants`, `grid` or `each_layer`."
            )
        return list(seen.values())

"""A space whose layers are drawn in stages: runs of equal layers, each with a depth of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from branchsweep_base.errors import FieldError, unknown
from branchsweep_base.records import CountOrZero
from search_space.spaces.choices import Choose, Options, field_names, read_factors, read_options
from search_space.spaces.space import Factors, Space, draw_layer_from, plain, value_at
from search_space.specs.architecture import MAX_DEPTH, Architecture
from search_space.specs.layers import BLOCKS, Layer

StageDepth = Annotated[CountOrZero, Field(le=MAX_DEPTH)]
_EXAMPLE = "as in [{depth: 1}, {depth: [2, 4], downsample: [2, 4]}]"
_REPLACED = {"depth": "Give each stage its own depth", "layers": "Give each stage its own choices"}


class Stage(NamedTuple):
    depths: Options
    factors: Factors  # Those that it does not take from the space.


def has_stages(raw: Any) -> bool:
    """Whether a `space` section is in stages. A plugin's block may have a key of that name."""
    if isinstance(raw, Mapping):
        return "stages" in raw and "stages" not in field_names(BLOCKS)
    return isinstance(raw, StagedSpace)


@dataclass(frozen=True, kw_only=True)
class StagedSpace(Space):
    """`depths` are those that the stages can add up to."""

    stages: tuple[Stage, ...]

    @classmethod
    def _read_fields(cls, raw: dict[str, Any]) -> dict[str, Any]:
        for key, cure in _REPLACED.items():
            if raw.get(key):
                raise FieldError((key,), f"cannot be used beside `stages`. {cure}.")
        stages, totals = tuple(_read_stages(raw["stages"])), {0}
        for stage in stages:
            totals = {total + depth for total in totals for depth in stage.depths}
        if min(totals) < 1 or max(totals) > MAX_DEPTH:
            found = f"these add up to {min(totals)} to {max(totals)}"
            raise FieldError(("stages",), f"a model has 1 to {MAX_DEPTH} layers, and {found}")
        shared = {key: value for key, value in raw.items() if key not in ("stages", *_REPLACED)}
        return super()._read_fields(shared) | {"stages": stages, "depths": tuple(sorted(totals))}

    def dump(self) -> dict[str, Any]:
        shared = {key: value for key, value in super().dump().items() if key not in _REPLACED}
        stages = [plain({"depth": stage.depths, **stage.factors}) for stage in self.stages]
        return shared | {"stages": stages}

    def all_factors(self) -> list[dict[str, Options]]:
        return [{**self.layer, **stage.factors} for stage in self.stages]

    def _check(self) -> None:
        super()._check()
        for index, (stage, every) in enumerate(zip(self.stages, self.all_factors(), strict=True)):
            self._warn_of_unused_keys(f"space.stages.{index}", stage.factors, [every])

    def sample(self, choose: Choose) -> Architecture:
        """Draw an architecture. A stage's choices have names such as `stages.1.depth`."""
        width, fields = choose("width", self.widths), self.draw_model_fields(choose)
        layers: list[Layer] = []
        for index, factors in enumerate(self.all_factors()):
            if depth := choose(f"stages.{index}.depth", self.stages[index].depths):
                layers += [draw_layer_from(choose, f"stages.{index}", factors, width)] * depth
        return Architecture(width=width, layers=tuple(layers), **fields)

    def choices_of(self, architecture: Architecture) -> list[tuple[str, Options, Any]]:
        """Return the name, options and value of each choice, or raise ValueError."""
        runs, made = self.split(architecture), []

        def look_up(name: str, options: Options) -> Any:
            if name.startswith("stages."):
                _, index, key = name.split(".")
                run = runs[int(index)]
                value = len(run) if key == "depth" else getattr(run[0], key)
            else:
                value = value_at(architecture, name)
            made.append((name, options, value))
            return value

        self.sample(look_up)
        return made

    def split(self, architecture: Architecture) -> tuple[Sequence[Layer], ...]:
        """Share the layers out among the stages, in one of the ways that could have drawn them."""
        layers, width = architecture.layers, architecture.width
        reached: dict[int, tuple[Sequence[Layer], ...]] = {0: ()}  # By the number of layers.
        for stage, factors in zip(self.stages, self.all_factors(), strict=True):
            drawable = {layer for layer in set(layers) if _can_draw(factors, layer, width)}
            reached = {
                start + depth: (*runs, run)
                for start, runs in reached.items()
                for depth in stage.depths
                if len(run := layers[start : start + depth]) == depth
                and len(set(run)) <= 1
                and set(run) <= drawable
            }
        if len(layers) not in reached:
            raise ValueError("its layers do not fall into these stages")
        return reached[len(layers)]


def _can_draw(factors: Factors, layer: Layer, width: int) -> bool:
    def nearest(name: str, options: Options) -> Any:
        value = getattr(layer, name.removeprefix("."), None)
        return value if value in options else options[0]

    return draw_layer_from(nearest, "", factors, width).canonical(width) == layer.canonical(width)


def _read_stages(raw: Any) -> Iterator[Stage]:
    if not isinstance(raw, list | tuple) or not raw:
        raise FieldError(("stages",), f"expected a list with the choices of each stage, {_EXAMPLE}")
    for index, written in enumerate(raw):
        path, known = ("stages", index), ["depth", *field_names(BLOCKS)]
        if not isinstance(written, Mapping):
            raise FieldError(path, f"expected keys and values, {_EXAMPLE}")
        for key in written:
            if key not in known:
                raise FieldError((*path, key), unknown("key", key, known))
        own = dict(written)
        depths = read_options(own.pop("depth", 1), TypeAdapter(StageDepth), (*path, "depth"))
        yield Stage(depths, read_factors(own, BLOCKS, "block", path))

"""A finite set of architectures, defined by the choices that draw one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, Self

from pydantic import BaseModel, TypeAdapter

from branchsweep_base.errors import FieldError, unknown, warn
from search_space.spaces.choices import (
    Choose,
    Options,
    field_names,
    field_type,
    is_range,
    read_factors,
    read_options,
)
from search_space.specs.architecture import Architecture, Depth, usual_frontend
from search_space.specs.chunks import Chunking
from search_space.specs.layers import (
    BLOCKS,
    LINEAR_ATTENTIONS,
    ConformerLayer,
    Layer,
    TransformerLayer,
    WithAttention,
)
from search_space.specs.stems import STEMS

Factors = Mapping[str, Options]

STREAMING_KEYS = ("chunk_frames", "left_context_frames")
MODEL_KEYS = (
    *("frontend", "positions", "scale_input", "input_norm", "final_norm", "norm_eps"),
    *STREAMING_KEYS,
)
UNSEARCHED_STEM_KEYS = ("inner_channels",)  # Its one value is a list, which here means a choice.
_BLOCKS = ["attention", "cgmlp", "parallel_concat", "parallel_weighted", "conformer"]
# What a key is fixed to when a space leaves it out, and what is searched when there is no space.
_OMITTED: dict[str, Any] = {"width": 96, "depth": 3, "block": _BLOCKS}
DEFAULT_SPACE = {
    "width": [64, 96, 144],
    "depth": {"min": 2, "max": 6},
    "stem": {"kind": ["conv1d", "conv2d", "separable"], "rate": [4, 8], "channels": [32, 64]},
    "block": _BLOCKS,
    "branch_dropout": [0.0, 0.3, 0.6],
}


@dataclass(frozen=True, kw_only=True)
class Space:
    widths: Options
    depths: Options
    stem: Factors
    model: Factors
    layer: Factors
    overrides: Mapping[int, Factors]  # By layer index; -1 is the last.

    @classmethod
    def parse(cls, raw: Any) -> Self:
        """Read the `space` section of a sweep file. Raises FieldError."""
        if isinstance(raw, cls):
            return raw
        if not isinstance(raw, Mapping | None):
            raise ValueError(f"expected keys and values, got {raw!r}")
        raw = dict(raw or DEFAULT_SPACE)
        space = cls(**cls._read_fields(raw))
        if is_range(raw.get("width")):
            usable = tuple(width for width in space.widths if not space._width_problem(width))
            space = replace(space, widths=usable or space.widths)
        space._check()
        return space

    @classmethod
    def _read_fields(cls, raw: dict[str, Any]) -> dict[str, Any]:
        raw, layer_keys = _OMITTED | raw, field_names(BLOCKS)
        keys = ["width", "depth", "stem", "layers", *MODEL_KEYS, *layer_keys]
        if unknown_keys := raw.keys() - keys:
            key = min(unknown_keys, key=str)
            raise FieldError((key,), unknown("key", key, [*keys, "stages"]))
        for key in UNSEARCHED_STEM_KEYS:
            if isinstance(raw.get("stem"), Mapping) and key in raw["stem"]:
                message = "cannot be searched. Search `channels`, or set it in an architecture file"
                raise FieldError(("stem", key), message)

        def options(key: str) -> Options:
            return read_options(raw[key], field_type(Architecture, key), (key,))

        per_layer = {key: raw[key] for key in layer_keys if key in raw}
        return {
            "widths": options("width"),
            "depths": read_options(raw["depth"], TypeAdapter(Depth), ("depth",)),
            "stem": {"kind": ("conv1d",)} | read_factors(raw.get("stem"), STEMS, "kind", ("stem",)),
            "model": {key: options(key) for key in MODEL_KEYS if key in raw},
            "layer": read_factors(per_layer, BLOCKS, "block", ()),
            "overrides": dict(_read_overrides(raw.get("layers") or {})),
        }

    def dump(self) -> dict[str, Any]:
        """Return plain data that `parse` reads back as an equal space."""
        return {
            **plain({"width": self.widths, "depth": self.depths, **self.model, **self.layer}),
            "stem": plain(self.stem),
            "layers": {str(index): plain(factors) for index, factors in self.overrides.items()},
        }

    @property
    def streams(self) -> bool:
        """Whether any of its models streams."""
        return any(self.model.get("chunk_frames", ()))

    @property
    def blocks(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.all_factors() for name in one["block"]))

    def sample(self, choose: Choose) -> Architecture:
        """Draw an architecture. A choice's name is the dotted path of the field that it sets."""
        width, depth = choose("width", self.widths), choose("depth", self.depths)
        fields = self.draw_model_fields(choose)
        layers = [self.draw_layer(choose, index, depth, width) for index in range(depth)]
        return Architecture(width=width, layers=tuple(layers), **fields)

    def choices_of(self, architecture: Architecture) -> list[tuple[str, Options, Any]]:
        """Return the name, options and value of each choice: the inverse of `sample`."""
        made = []

        def look_up(name: str, options: Options) -> Any:
            value = len(architecture.layers) if name == "depth" else value_at(architecture, name)
            made.append((name, options, value))
            return value

        self.sample(look_up)
        return made

    def draw_model_fields(self, choose: Choose) -> dict[str, Any]:
        """Draw everything but the width and the layers."""
        stem = _draw(choose, "stem", self.stem, STEMS, "kind")
        fields = {"stem": stem, "frontend": usual_frontend(stem)}
        for key, options in self.model.items():
            if key == "frontend":
                options = tuple(one for one in options if one.is_waveform == stem.takes_waveform)
            if options and (key != "left_context_frames" or fields.get("chunk_frames")):
                fields[key] = choose(key, options)
        return fields

    def draw_layer(self, choose: Choose, index: int, depth: int, width: int) -> Layer:
        return draw_layer_from(choose, f"layers.{index}", self.factors_at(index, depth), width)

    def factors_at(self, index: int, depth: int) -> dict[str, Options]:
        """Return one layer's options. An override counted from the start beats one from the end."""
        from_end, from_start = (self.overrides.get(key, {}) for key in (index - depth, index))
        return {**self.layer, **from_end, **from_start}

    def all_factors(self) -> list[dict[str, Options]]:
        """Return each set of options from which some layer is drawn."""
        found = (self.factors_at(index, depth) for depth in self.depths for index in range(depth))
        return list({tuple(factors.items()): factors for factors in found}.values())

    def _width_problem(self, width: int) -> str | None:
        for factors in filter(_heads_share_width, self.all_factors()):
            for block in factors["block"]:
                if field := BLOCKS[block].model_fields.get("heads"):
                    counts = factors.get("heads", (field.default,))
                    if all(width % heads for heads in counts):
                        return f"{width} is not a multiple of any of heads: {list(counts)}"
        return None

    @staticmethod
    def _warn_of_unused_keys(section: str, given: Factors, places: Sequence[Factors]) -> None:
        used = field_names({name: BLOCKS[name] for place in places for name in place["block"]})
        for key, options in given.items():
            if key not in used and options != (0,):
                warn(f"{section}: '{key}' has no effect, since no block that it applies to has it")
        if "expansion" in given and all(None not in one.get("units", [None]) for one in places):
            warn(f"{section}: 'expansion' has no effect beside 'units'")

    def _check_chunks(self, block: type[Layer], factors: Factors) -> None:
        if self.streams and "legacy_relative" in factors.get("attention", ()):
            raise FieldError(("attention",), "legacy_relative cannot stream. Use relative.")
        sizes, lefts = (self.model.get(key, (None,)) for key in STREAMING_KEYS)
        attends = issubclass(block, WithAttention) and any(factors.get("self_attention", (True,)))
        for size, left, factor in product(
            filter(None, sizes), lefts, factors.get("downsample", ())
        ):
            if misfit := Chunking(size, left).misfit(factor, attends=attends):
                message = f"{factor} does not divide {misfit}, so the two cannot be drawn together"
                raise FieldError(("downsample",), message)

    def _check(self) -> None:
        for width in self.widths:
            if problem := self._width_problem(width):
                raise FieldError(("width",), problem)
        for index in self.overrides:
            if not -max(self.depths) <= index < max(self.depths):
                message = f"no model has this layer: the greatest depth is {max(self.depths)}"
                raise FieldError(("layers", index), message)
        for factors in self.all_factors():
            for block in (BLOCKS[name] for name in factors["block"]):
                for key in factors.keys() & block.model_fields.keys() - {"block"}:
                    read_options(factors[key], field_type(block, key), (key,))
                _check_combinations(block, factors)
                self._check_chunks(block, factors)
        self._warn_of_unused_keys("space", self.layer, self.all_factors())
        for index, given in self.overrides.items():
            depths = [depth for depth in self.depths if -depth <= index < depth]
            places = [self.factors_at(index % depth, depth) for depth in depths]
            self._warn_of_unused_keys(f"space.layers.{index}", given, places)
        if "left_context_frames" in self.model and not self.streams:
            raise FieldError(("left_context_frames",), "has no effect without chunk_frames")
        stems = {kind: STEMS[kind] for kind in self.stem["kind"]}
        for key in sorted(self.stem.keys() - field_names(stems)):
            warn(f"space: 'stem.{key}' has no effect, since none of these stems has it")
        readable = {stem.takes_waveform for stem in stems.values()}
        for frontend in self.model.get("frontend", ()):
            if frontend.is_waveform not in readable:
                raise FieldError(("frontend",), f"none of these stems reads {frontend.kind} input")


def plain(factors: Factors) -> dict[str, list[Any]]:
    return {
        key: [one.model_dump() if isinstance(one, BaseModel) else one for one in options]
        for key, options in factors.items()
    }


def value_at(owner: Any, name: str) -> Any:
    """Return the field that a dotted name, such as `layers.0.kernel`, stands for."""
    for key in name.split("."):
        owner = owner[int(key)] if key.isdigit() else getattr(owner, key)
    return owner


def draw_layer_from(choose: Choose, prefix: str, factors: Factors, width: int) -> Layer:
    factors = dict(factors)
    if "heads" in factors and _heads_share_width(factors):
        factors["heads"] = tuple(heads for heads in factors["heads"] if width % heads == 0)
    return _draw(choose, prefix, factors, BLOCKS, "block")


def _heads_share_width(factors: Factors) -> bool:
    """Whether any layer drawn from these options needs its heads to divide the width."""
    if None in factors.get("head_size", (None,)):
        return True
    blocks = (BLOCKS[name] for name in factors["block"])  # A user's may mean something else by it.
    return any("heads" in one.model_fields and not issubclass(one, WithAttention) for one in blocks)


def _check_combinations(block: type[Layer], factors: Factors) -> None:
    """Refuse options that are each valid, but could be drawn together as a layer that is not."""
    has_head_size = issubclass(block, WithAttention) and any(factors.get("head_size", ()))
    for kind in LINEAR_ATTENTIONS:
        if has_head_size and kind in factors.get("attention", ()):
            message = f"{kind} attention's heads share the width. Remove this key, or that kind."
            raise FieldError(("head_size",), message)
    switches = (factors.get(key, ()) for key in ("self_attention", "feed_forward"))
    name = block.model_fields["block"].default
    is_bare = block is TransformerLayer or (
        block is ConformerLayer and False in factors.get("convolution", ())
    )
    if is_bare and all(False in options for options in switches):
        raise FieldError(
            ("feed_forward",),
            f"a {name} layer could be drawn with neither this nor self_attention. Let only one "
            "of them be false in any one layer.",
        )


def _draw(choose: Choose, prefix: str, factors: Factors, family: Any, tag: str) -> Any:
    member = family[choose(f"{prefix}.{tag}", factors[tag])]
    fields = member.model_fields
    keys = [key for key in factors if key != tag and key in fields]
    return _build(member, **{key: choose(f"{prefix}.{key}", factors[key]) for key in keys})


@lru_cache(maxsize=4096)
def _build(member: Any, /, **fields: Any) -> Any:
    """Build a spec. It is cached: specs are frozen, so draws can share them and skip validation."""
    return member(**fields)


def _read_overrides(raw: Any) -> Iterator[tuple[int, Factors]]:
    example = "such as {0: {block: cgmlp}}. The number of layers is `depth`."
    if not isinstance(raw, Mapping):
        raise FieldError(("layers",), f"expected overrides by layer index, {example}")
    for key, factors in raw.items():
        if not str(key).removeprefix("-").isdecimal():
            raise FieldError(("layers", key), f"expected a layer's index, {example}")
        yield int(key), read_factors(factors, BLOCKS, "block", ("layers", key))

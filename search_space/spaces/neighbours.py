"""Starting from one architecture: a proxy of it, the space around it, and the loss of each part."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from branchsweep_base.errors import InputError
from search_space.cost import cost
from search_space.spaces.changes import Changes, apply_changes
from search_space.spaces.scaling import with_shape
from search_space.spaces.space import MODEL_KEYS
from search_space.specs import layers as blocks
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import WhisperLogMel
from search_space.specs.layers import DEFAULT_EXPANSION, DOWNSAMPLINGS, Layer

Fields = dict[str, Any]

_PROXY_DEPTH = 6
_PROXY_WIDTHS = (256, 192, 128, 96, 80, 64, 48, 32, 16)
_PROXY_CHANNELS = (64, 32, 16, 8)
_STEM_SHARE = 1 / 3  # At most, of a proxy's FLOPs. Scaled like the layers, a stem would take most.
_NEAR_BLOCKS = ("cgmlp", "parallel_concat", "conformer")


def proxy_of(spec: Architecture, most_flops: float) -> Architecture:
    """Return the encoder alone and, if it costs more than this, at a size that does not."""
    spec = spec.replace(mode="full", head=None, train=(), parent_layers=None, mask_embedding=False)
    if cost(spec).flops <= most_flops:
        return spec
    if isinstance(spec.frontend, WhisperLogMel):
        spec = spec.replace(frontend=spec.frontend.model_copy(update={"padded_seconds": None}))
    spec = spec.replace(layers=[_by_expansion(layer, spec.width) for layer in spec.layers])
    for width in _PROXY_WIDTHS:
        if width % spec.positions.width_divisor:
            continue
        small = with_shape(spec, width, min(len(spec.layers), _PROXY_DEPTH))
        for channels in _PROXY_CHANNELS:
            if cost(small).stem.flops > _STEM_SHARE * most_flops:
                kept = small.stem.model_dump(exclude={"inner_channels"})
                small = small.replace(stem=kept | {"channels": min(channels, width)})
        if cost(small).flops <= most_flops:
            return small
    raise InputError(f"no proxy of {spec.name} fits in {most_flops / 1e9:g} GFLOPs")


def _by_expansion(layer: Layer, width: int) -> Layer:
    """Return the layer with its hidden sizes as multiples of the width, so that they follow it."""
    sizes: Fields = {}
    for expansion, units in layer.size_fields:
        if count := getattr(layer, units):
            sizes |= {expansion: float(f"{count / width:.6g}"), units: None}
    return layer.model_copy(update=sizes)


def written(part: Any, tag: str) -> Fields:
    """Return a part's kind, and its fields that are not at their defaults."""
    return {tag: getattr(part, tag)} | part.model_dump(mode="json", exclude_defaults=True)


def model_fields(spec: Architecture) -> Fields:
    """Return the keys of the whole model that are not at their defaults, apart from the stem."""
    found = spec.model_dump(mode="json", include=set(MODEL_KEYS), exclude_defaults=True)
    usual = Architecture(width=spec.width, stem=spec.stem, layers=spec.layers)
    for name in "frontend", "positions":
        found.pop(name, None)
        if (part := getattr(spec, name)) != getattr(usual, name):
            found[name] = written(part, "kind")
    return found


def space_around(spec: Architecture) -> Fields:
    """Return a `space` of the models that are a step from this one, in any number of its keys."""
    divisors = (layer.width_divisor for layer in spec.layers)
    step = math.lcm(8, spec.positions.width_divisor, *divisors)
    widths = {step * max(1, round(spec.width * scale / step)) for scale in (0.5, 0.75, 1.25)}
    stem = written(spec.stem, "kind")
    stem.pop("inner_channels", None)
    stem["rate"] = sorted({spec.stem.rate, 4, 8} if spec.stem.rate > 2 else {2, 4})
    if spec.stem.kind in ("linear", "conv1d_relu"):  # They have none of the usual rates.
        stem["rate"] = spec.stem.rate
    if not spec.stem.takes_waveform and spec.stem.kind != "conv1d":
        stem["kind"] = [spec.stem.kind, "conv1d"]
    stages = [_stage(spec, run, index) for index, run in enumerate(_stages(spec.layers))]
    own = {"width": sorted({spec.width, *widths}), "stem": stem, **model_fields(spec)}
    return own | {"stages": stages}


def _stages(layers: Sequence[Layer]) -> list[Sequence[Layer]]:
    """Return the runs of equal layers. A single run is split, so that its middle can differ."""
    runs: list[Sequence[Layer]] = [list(run) for _, run in groupby(layers)]
    if len(runs) > 1 or len(layers) < 3:
        return runs
    end = max(1, len(layers) // 4)
    return [layers[:end], layers[end:-end], layers[-end:]]


def _stage(spec: Architecture, run: Sequence[Layer], index: int) -> Fields:
    layer, step = _by_expansion(run[0], spec.width), max(1, len(run) // 2)
    depths = sorted({max(int(index == 0), len(run) - step), len(run), len(run) + step})
    stage = {"depth": depths} | written(layer, "block")
    if not isinstance(layer, blocks.ResidualLayer):
        return stage
    stage["block"] = list(dict.fromkeys([layer.block, *_NEAR_BLOCKS]))
    stage["downsample"] = [
        factor
        for factor in DOWNSAMPLINGS
        if factor == layer.downsample
        or (1 / 2 <= factor / layer.downsample <= 2 and _streams_at(spec, factor))
    ]
    expansion = getattr(layer, "expansion", DEFAULT_EXPANSION)
    return stage | {"expansion": [expansion / 2, expansion]}


def _streams_at(spec: Architecture, factor: int) -> bool:
    return not (spec.chunking and spec.chunking.misfit(factor, attends=True))


def parts_of(spec: Architecture) -> dict[str, Changes]:
    """Return an ablation's variants by name. Each removes one part, or puts a plainer one there."""
    found, seen = {}, {spec.id}
    for name, changes in _candidates(spec):
        with suppress(ValueError):  # No layer has the part, or the model cannot do without it.
            if (changed := apply_changes(spec, changes).id) not in seen:
                found[name] = changes
                seen.add(changed)
    return found


def _candidates(spec: Architecture) -> Iterator[tuple[str, Changes]]:
    def where(kinds: Any, key: str, value: Any) -> Changes:
        places = [index for index, one in enumerate(spec.layers) if isinstance(one, kinds)]
        if len(places) == len(spec.layers):
            return {key: value}
        return {f"layers.{index}.{key}": value for index in places}

    two_branches = blocks.ParallelLayer | blocks.EBranchformerLayer
    yield "no_attention_branch", where(two_branches, "block", "cgmlp")
    yield "no_cgmlp_branch", where(two_branches, "block", "attention")
    yield "fixed_merge", where(blocks.ParallelLayer, "block", "parallel_fixed")
    yield "no_attention", {"self_attention": False}
    yield "no_convolution", where(blocks.ConformerLayer, "block", "transformer")
    yield "no_feed_forward", {"feed_forward": False}
    yield "one_feed_forward", {"macaron": False}
    yield "summary_mixing", {"attention": "summary"}
    yield "small_kernel", {"kernel": 7}
    yield "one_frame_rate", {"downsample": 1}
    yield "half_the_layers", {"depth": max(1, len(spec.layers) // 2)}
    yield "half_the_frames", {"stem.rate": 2 * spec.stem.rate}
    if not spec.stem.takes_waveform:
        yield "conv1d_stem", {"stem.kind": "conv1d"}

"""What trials chose, as columns of numbers that an error can be regressed on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from search_space.spaces.space import MODEL_KEYS
from search_space.spaces.stages import StagedSpace, has_stages
from search_space.specs.files import load_architecture

Column = Sequence[float | None]  # A value for each trial, or None where it has no such choice.
Specs = Sequence[Mapping[str, Any]]


def blocks_by_place(specs: Specs, space: Mapping[str, Any]) -> dict[str, dict[str, Column]]:
    """Return whether each block was chosen, for each stage of a space or else for each layer."""
    chosen = _by_stage(specs, space) if has_stages(space) else []
    if not any(chosen):
        chosen = [{f"layer {i}": one["block"] for i, one in enumerate(s["layers"])} for s in specs]
        if len({len(one) for one in chosen}) > 1:
            for own, spec in zip(chosen, specs, strict=True):
                own["last layer"] = spec["layers"][-1]["block"]
    places = {place for own in chosen for place in own}
    return {
        place: {
            block: [own[place] == block if place in own else None for own in chosen]
            for block in sorted({own[place] for own in chosen if place in own})
        }
        for place in sorted(places, key=lambda place: (place == "last layer", len(place), place))
    }


def _by_stage(specs: Specs, fields: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return each model's block by stage. One that an earlier space drew may have none."""
    chosen: list[dict[str, str]] = [{} for _ in specs]
    with suppress(ValueError):  # A user's block, in a process that has not loaded its plugin.
        space = StagedSpace.parse(dict(fields))
        for own, spec in zip(chosen, specs, strict=True):
            with suppress(ValueError):
                runs = enumerate(space.split(load_architecture(spec)))
                own |= {f"stage {index}": run[0].block for index, run in runs if run}
    return chosen


def _settings(spec: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each key's values: one for the model, or one for each layer that has the key."""
    found = defaultdict(list, width=[spec["width"]], depth=[len(spec["layers"])])
    found["streams"] = [spec["chunk_frames"] is not None]
    parts = [
        (f"{key}.", spec[key]) if isinstance(spec[key], Mapping) else ("", {key: spec[key]})
        for key in ("stem", "train", *MODEL_KEYS)
    ]
    for prefix, part in (*parts, *(("", {"downsample": 1} | one) for one in spec["layers"])):
        for key, value in part.items():
            found[prefix + key] += [value] * (value is not None)
    return found


def factors(specs: Specs) -> Iterator[tuple[str, dict[str, Column]]]:
    """Yield each key with its columns, by label. Their values run from 0 to 1."""
    settings = list(map(_settings, specs))
    for key in dict.fromkeys(key for one in settings for key in one):
        rows = [one.get(key, []) for one in settings]
        values = {value for row in rows for value in row}
        scales: dict[str, dict[Any, float]] = {}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            low, high = min(values), max(values)
            shares = {value: (value - low) / (high - low) for value in values}
            if low > 0:
                shares = {value: math.log(value / low, high / low) for value in values}
            scales[f"{key}: {low:g} to {high:g}"] = shares
        elif len(values) > 1:
            for name in sorted(values, key=str)[len(values) == 2 :]:
                scales[f"{key}: {name}"] = {value: value == name for value in values}
        yield (
            key,
            {
                label: [sum(scale[v] for v in row) / len(row) if row else None for row in rows]
                for label, scale in scales.items()
            },
        )

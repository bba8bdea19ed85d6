"""Finding the changes to a sweep file between two runs of one sweep."""

from collections.abc import Iterator, Mapping
from typing import Any

from branchsweep_base.storage import digest
from sweeps.config.sweep import SweepConfig


def fixed_settings(config: SweepConfig, fingerprint: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that are fixed once a trial has started.

    The data, the teacher and the parent are identified by their content, so that their paths may
    change.
    """
    fixed = config.model_dump(mode="json", include={"seed", "train"})
    if config.ablation:
        fixed["ablation"] = {"baseline": config.ablation.baseline.id}
        if config.parent:
            fixed["ablation"]["baseline's layers"] = config.ablation.baseline.parent_layers
    data: dict[str, Any] = {**fingerprint, "text": config.data.text.model_dump()}
    if parent := config.parent:
        fixed["parent"] = parent.model_dump(exclude={"path", "architecture"})
        fixed["parent"]["content"] = data.pop("parent", None)
    fixed["train"]["teacher"] = data.pop("teacher", None)
    return fixed | {"data": data}


def recorded_settings(config: SweepConfig) -> dict[str, Any]:
    """Return the settings that may change, but alter what the results mean."""
    keys = {"space", "objectives", "audio_seconds", "limits"}
    recorded, target = config.model_dump(mode="json", include=keys), config.target
    if target:
        profile = target.profile and digest(target.profile.model_dump(mode="json"))
        recorded["target"] = target.model_dump() | {"profile": profile}
    return recorded


def list_changes(before: Any, after: Any, path: str = "") -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from list_changes(before.get(key), after.get(key), f"{path}.{key}".lstrip("."))
    elif before != after:
        shown = ["unset" if value is None else value for value in (before, after)]
        yield f"{path}: was {shown[0]}, is now {shown[1]}"

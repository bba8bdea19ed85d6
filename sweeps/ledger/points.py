"""A point: one training in one mode."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from search_space.inputs.document import dump_yaml
from search_space.specs.architecture import Architecture
from search_space.specs.files import load_architecture
from search_space.storage import write_text
from sweeps.ledger.store import Entry

POINT_FIELDS = ["id", "mode", "name", "trial", "job", "baseline", "wer", "cer", "gflops", "params"]


@dataclass(frozen=True, slots=True)
class Point:
    """One training in one mode. Its error rates are None until the training has completed."""

    id: str  # The architecture's.
    mode: str
    name: str
    trial: int
    job: str
    baseline: str | None  # Its name in the sweep's `baselines`.
    wer: float | None
    cer: float | None
    gflops: float
    params: int
    entry: Entry = field(repr=False, compare=False)

    @property
    def spec(self) -> dict[str, Any]:
        """What the point's architecture file holds."""
        return self.entry.job["architecture"] | {"mode": self.mode}

    @property
    def architecture(self) -> Architecture:
        return load_architecture(self.spec)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the architecture file, which records this point's mode and head."""
        write_text(Path(path), dump_yaml(self.spec))

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in POINT_FIELDS}

    def front_row(self) -> dict[str, Any]:
        return self.fields() | {"seeds": 1}


def points_of(entry: Entry, baseline: str | None = None) -> list[Point]:
    scores: dict[Any, Any] = entry.outcome.curve[-1].dev if entry.status == "completed" else {}
    return [
        Point(
            id=entry.architecture_id,
            mode=mode,
            name=entry.name,
            trial=entry.number,
            job=entry.id,
            baseline=baseline,
            wer=scores[mode].wer if scores else None,
            cer=scores[mode].cer if scores else None,
            gflops=total["flops"] / 1e9,
            params=total["parameters"],
            entry=entry,
        )
        for mode, total in entry.costs.items()
    ]

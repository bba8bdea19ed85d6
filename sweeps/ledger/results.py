"""A sweep's trials and front, read from its ledger."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter, le
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import moocore

from search_space.inputs.errors import InputError
from sweeps.ledger.points import POINT_FIELDS, Point, points_of
from sweeps.ledger.store import Entry, Ledger

if TYPE_CHECKING:
    import pandas as pd

FRONT_COLUMNS = [*POINT_FIELDS, "seeds"]
TRIAL_COLUMNS = [
    *POINT_FIELDS,
    *["purpose", "seed", "status", "epochs", "train_seconds", "on_front", "error", "architecture"],
]


@dataclass(frozen=True)
class Results:
    """A snapshot of a sweep. Error rates are fractions, measured on dev."""

    folder: Path
    facts: dict[str, Any] = field(repr=False)
    entries: Sequence[Entry] = field(repr=False)
    status: Literal["running", "interrupted", "finished"]

    @property
    def name(self) -> str:
        return self.facts["config"]["name"]

    @property
    def objectives(self) -> list[str]:
        """The error rate, then the costs."""
        return self.facts["config"]["objectives"]

    @cached_property
    def points(self) -> list[Point]:
        names = self.facts["baselines"]
        return [p for e in self.entries for p in points_of(e, names.get(e.architecture_id))]

    @cached_property
    def scored(self) -> list[Point]:
        return [point for point in self.points if point.wer is not None]

    @cached_property
    def front_points(self) -> list[Point]:
        """The points that no other beats in every objective, from the cheapest up."""
        if not self.scored:
            return []
        values = [[getattr(point, name) for name in self.objectives] for point in self.scored]
        kept = moocore.is_nondominated(values, keep_weakly=True)
        front = [point for point, keep in zip(self.scored, kept, strict=True) if keep]
        return sorted(front, key=self._cost_of)

    def _cost_of(self, point: Point) -> list[float]:
        return [getattr(point, name) for name in self.objectives[1:]]

    def title_of(self, entry: Entry) -> str:
        baseline = self.facts["baselines"].get(entry.architecture_id)
        return f"{baseline} (baseline)" if baseline else entry.name

    def status_of(self, entry: Entry) -> str:
        orphaned = entry.status == "running" and self.status != "running"
        return "stopped" if orphaned else entry.status

    def trial_rows(self) -> list[dict[str, Any]]:
        front = set(self.front_points)
        return [
            point.fields()
            | {
                "purpose": point.entry.job["purpose"],
                "seed": point.entry.job["seed"],
                "status": self.status_of(point.entry),
                "epochs": len(curve := point.entry.outcome.curve),
                "train_seconds": round(curve[-1].seconds, 2) if curve else 0.0,
                "on_front": point in front,
                "error": point.entry.outcome.error,
                "architecture": point.spec,
            }
            for point in self.points
        ]

    def front_rows(self) -> list[dict[str, Any]]:
        return [point.front_row() for point in self.front_points]

    def rivals(self) -> list[tuple[Point, Point | None]]:
        """Each baseline, with the best architecture found that costs no more, if there is one."""

        def rival_of(baseline: Point) -> Point | None:
            budget = self._cost_of(baseline)
            found = [
                p for p in self.scored if not p.baseline and all(map(le, self._cost_of(p), budget))
            ]
            return min(found, key=attrgetter(*self.objectives), default=None)

        return [(point, rival_of(point)) for point in self.scored if point.baseline]

    def report(self) -> dict[str, Any]:
        """What `show --json` prints."""
        head = {"name": self.name, "status": self.status, "ending": self.facts["ending"]}
        rows = {"trials": self.trial_rows(), "front": self.front_rows()}
        rows["baselines"] = [
            baseline.front_row() | {"rival": rival and rival.front_row()}
            for baseline, rival in self.rivals()
        ]
        return head | {"data": self.facts["data"]} | rows

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each training and mode."""
        return _frame(self.trial_rows(), TRIAL_COLUMNS)

    @property
    def front(self) -> "pd.DataFrame":
        return _frame(self.front_rows(), FRONT_COLUMNS)

    def best(
        self,
        max_gflops: float | None = None,
        max_params: float | None = None,
        max_wer: float | None = None,
    ) -> Point:
        """The lowest error within the limits; with `max_wer`, the cheapest point that meets it."""
        if not self.scored:
            raise InputError(f"{self.folder}: no trial has completed")
        if max_wer is not None and max_wer > 1:
            raise InputError(f"max_wer is a fraction: for {max_wer:g}%, give {max_wer / 100:g}")
        allowed = self.scored
        for name, limit in ("gflops", max_gflops), ("params", max_params), ("wer", max_wer):
            if limit is not None:
                lowest = min(getattr(point, name) for point in allowed)
                allowed = [point for point in allowed if getattr(point, name) <= limit]
                if not allowed:
                    raise InputError(
                        f"no trained model has {name} of {limit:g} or less within the other "
                        f"limits; the lowest is {lowest:g}"
                    )

        def rank(point: Point) -> list[float]:
            error, costs = getattr(point, self.objectives[0]), self._cost_of(point)
            return [error, *costs] if max_wer is None else [*costs, error]

        return min(allowed, key=rank)


def _frame(rows: list[dict[str, Any]], columns: list[str]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and the command line has no need of it.

    return pd.DataFrame(rows, columns=columns)


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a sweep folder, which may be running, interrupted, or copied from another machine."""
    ledger = Ledger(Path(folder))
    facts = ledger.facts()
    if not facts:
        raise InputError(f"{folder}: this sweep has not started. Run it first.")
    # The lock is looked at before the rest is read, so a sweep that ends meanwhile is not
    # mistaken for an interrupted one.
    driven = ledger.has_driver()
    facts, entries = ledger.facts(), ledger.entries()
    if facts["ending"]:
        return Results(ledger.folder, facts, entries, "finished")
    return Results(ledger.folder, facts, entries, "running" if driven else "interrupted")

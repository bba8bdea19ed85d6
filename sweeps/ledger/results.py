"""A sweep's trials and front, read from its ledger."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter, le
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import moocore

from search_space.inputs.errors import InputError
from sweeps.ledger.points import CONFIRMED_FIELDS, POINT_FIELDS, Point, baseline_name, points_of
from sweeps.ledger.store import Entry, Ledger

if TYPE_CHECKING:
    import pandas as pd

FRONT_COLUMNS = [*POINT_FIELDS, "seeds", *CONFIRMED_FIELDS]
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

    @property
    def audio_seconds(self) -> float:
        """The length of audio at which costs are stated."""
        return self.facts["config"]["audio_seconds"]

    @cached_property
    def points(self) -> list[Point]:
        """One for each training and mode."""
        return [point for entry in self.entries for point in points_of(entry, self.facts)]

    @cached_property
    def searched(self) -> list[Point]:
        """The trials and baselines that ran the full budget, less any measured as too slow."""
        slowest, timed = self.facts["config"]["limits"]["max_rtf"], self.facts.get("rtf", {})
        return [
            point
            for point in self.points
            if point.entry.status == "completed"
            and not point.entry.is_repeat
            and not (slowest and timed.get(point.id, {}).get(point.mode, 0) > slowest)
        ]

    @cached_property
    def confirmed(self) -> list[Point]:
        """The finalists with their fresh seeds' figures. Empty until the sweep has finished."""
        if self.status != "finished" or not self.facts["config"]["confirm"]["seeds"]:
            return []
        repeats = defaultdict(list)
        for entry in self.entries:
            if entry.is_repeat and entry.status == "completed":
                repeats[entry.model].append(entry)
        pairs = ((point, repeats[point.entry.model]) for point in self.searched)
        return [point.confirmed_by(entries) for point, entries in pairs if len(entries) > 1]

    @property
    def scored(self) -> list[Point]:
        """What the front is chosen from. Confirmed and unconfirmed figures never compete."""
        return self.confirmed or self.searched

    @cached_property
    def front_points(self) -> list[Point]:
        """The points that no other beats in every objective, from the cheapest up."""
        if not self.scored:
            return []
        values = [point.values(self.objectives) for point in self.scored]
        kept = moocore.is_nondominated(values, keep_weakly=True)
        front = [point for point, keep in zip(self.scored, kept, strict=True) if keep]
        return sorted(front, key=self._cost_of)

    @cached_property
    def _on_front(self) -> set[tuple[str, str]]:
        return {(point.job, point.mode) for point in self.front_points}

    def is_on_front(self, point: Point) -> bool:
        return (point.job, point.mode) in self._on_front

    def _cost_of(self, point: Point) -> list[float]:
        return point.values(self.objectives[1:])

    def title_of(self, entry: Entry) -> str:
        baseline = baseline_name(entry, self.facts)
        values = (f" {key}={value:g}" for key, value in entry.job["architecture"]["train"].items())
        return f"{baseline} (baseline)" if baseline else entry.name + "".join(values)

    def status_of(self, entry: Entry) -> str:
        orphaned = entry.status == "running" and self.status != "running"
        return "stopped" if orphaned else entry.status

    def trial_rows(self) -> list[dict[str, Any]]:
        return [
            point.fields()
            | {
                "purpose": point.entry.job["purpose"],
                "seed": point.entry.job["seed"],
                "status": self.status_of(point.entry),
                "epochs": len(curve := point.entry.outcome.curve),
                "train_seconds": round(curve[-1].seconds, 2) if curve else 0.0,
                "on_front": self.is_on_front(point),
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

    def ties(self, pick: Point) -> list[Point]:
        """The cheaper confirmed points that are not shown to be worse, from the cheapest up."""
        budget, error = self._cost_of(pick), self.objectives[0]
        cheaper = (
            point
            for point in sorted(self.confirmed, key=self._cost_of)
            if (costs := self._cost_of(point)) != budget and all(map(le, costs, budget))
        )
        return [point for point in cheaper if (gap := point.minus(pick, error)) and gap.low <= 0]

    def report(self) -> dict[str, Any]:
        """What `show --json` prints."""
        head = {"name": self.name, "status": self.status, "ending": self.facts["ending"]}
        rows = {"trials": self.trial_rows(), "front": self.front_rows()}
        rows["baselines"] = [
            baseline.front_row() | {"rival": rival and rival.front_row()}
            for baseline, rival in self.rivals()
        ]
        rows["finalists"] = [point.front_row() for point in self.confirmed]
        head |= {"confirmed": bool(self.confirmed), "audio_seconds": self.audio_seconds}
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
        max_memory: float | None = None,
        max_rtf: float | None = None,
    ) -> Point:
        """The lowest error within the limits; with `max_wer`, the cheapest point that meets it."""
        if not self.scored:
            raise InputError(f"{self.folder}: no trial has completed")
        if max_wer is not None and max_wer > 1:
            raise InputError(f"max_wer is a fraction: for {max_wer:g}%, give {max_wer / 100:g}")
        if max_rtf is not None and "rtf" not in self.facts:
            raise InputError("max_rtf: no time has been measured. It needs rtf in the objectives.")
        allowed, kind = self.scored, "confirmed" if self.confirmed else "trained"
        limits = {"gflops": max_gflops, "params": max_params, "memory": max_memory, "rtf": max_rtf}
        for name, limit in (limits | {"wer": max_wer}).items():
            if limit is not None:
                lowest = min(getattr(point, name) for point in allowed)
                allowed = [point for point in allowed if getattr(point, name) <= limit]
                if not allowed:
                    raise InputError(
                        f"no {kind} model has {name} of {limit:g} or less within the other "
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

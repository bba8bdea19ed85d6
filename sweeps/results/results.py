"""A snapshot of a sweep: its records, its trials, and the points and fronts that follow."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from branchsweep_base.errors import InputError
from sweeps.config.ablation import BASELINE
from sweeps.config.objectives import HasObjectives
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import (
    Facts,
    History,
    Measurements,
    Roster,
    Settings,
    State,
    StoredConfig,
)
from sweeps.ledger.store import Ledger
from sweeps.results import reports, selection
from sweeps.results.comparisons import Comparison, compare_variants
from sweeps.results.learning import Learning
from sweeps.results.objectives import with_objectives
from sweeps.results.points import Point, front_of, make_points
from sweeps.results.steering import Steering, choose_steering
from trainers.jobs.parent import PARENT

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Results(HasObjectives):
    """A snapshot of a sweep. Error rates are fractions, measured on dev.

    `facts` holds the ledger's keys as they are stored. `settings`, `roster`, `state`, `history`
    and `measurements` are the same as typed records.
    """

    folder: Path
    facts: Facts = field(repr=False)
    entries: Sequence[Entry] = field(repr=False)
    status: Literal["running", "interrupted", "finished"]
    # For observers: the entry that differs from the snapshot before, if one does.
    changed: Entry | None = field(default=None, repr=False, compare=False)

    # The records.

    @cached_property
    def settings(self) -> Settings:
        return Settings.read(self.facts)

    @cached_property
    def roster(self) -> Roster:
        return Roster.read(self.facts)

    @cached_property
    def state(self) -> State:
        return State.read(self.facts)

    @cached_property
    def history(self) -> History:
        return History.read(self.facts)

    @cached_property
    def measurements(self) -> Measurements:
        return Measurements.read(self.facts)

    @property
    def config(self) -> StoredConfig:
        return self.settings.config

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def audio_seconds(self) -> float:
        """The length of audio at which costs are stated."""
        return self.config.audio_seconds

    @property
    def is_ablation(self) -> bool:
        return self.config.ablation is not None

    # The measures.

    @property
    def objectives(self) -> list[str]:
        """The error rate, then the costs."""
        return self.config.objectives

    @cached_property
    def learning(self) -> Learning:
        return Learning.of(self.folder, self.config, self.measurements.chance, self.entries)

    @property
    def learned(self) -> bool:
        """Whether any model clearly beats, in CER, what it could score without the audio."""
        return self.learning.learned

    @property
    def decided_by(self) -> str:
        """The error rate that models are compared in: the objective, or CER for a saturated WER."""
        return self.learning.decided_by

    @property
    def criteria(self) -> list[str]:
        """The objectives, with the error rate that decides."""
        return [self.decided_by, *self.cost_names]

    @cached_property
    def steering(self) -> Steering:
        return choose_steering(self.settings, self.learning, self.entries)

    @property
    def cautions(self) -> list[str]:
        """Warnings that a reader should see before any figure."""
        return [*self.learning.cautions(), *self.learning.cautions_on(self.front_points)]

    # The points.

    @cached_property
    def unmeasured(self) -> list[str]:
        """The measured costs that some completed model has no value for yet."""
        trained = {e.architecture_id for e in self.entries if e.status == "completed"}
        added = self.measurements.costs
        return [
            name
            for name in self.settings.measured_costs
            if name not in self.settings.profiled
            if trained - (added[name].values.keys() if name in added else set())
        ]

    def points_of(self, entry: Entry) -> list[Point]:
        """Return a point for each of a training's modes.

        Measured values take the place of forecasts only once every completed model has one, so
        that the two are never ranked together.
        """
        added = {k: v for k, v in self.measurements.costs.items() if k not in self.unmeasured}
        return make_points(entry, self.roster, self.measurements, added, self.settings.profiled)

    @cached_property
    def points(self) -> list[Point]:
        """A point for each training and mode."""
        return [point for entry in self.entries for point in self.points_of(entry)]

    @cached_property
    def searched(self) -> list[Point]:
        """The trials and baselines that ran the full budget, less any that are over a limit."""
        return [
            point
            for point in self.points
            if point.entry.status == "completed" and not point.entry.is_replicate
            if self.is_within_limits(point) or self._is_parent(point.entry)
        ]

    @cached_property
    def parent(self) -> Point | None:
        """The point of the model whose cuts the sweep searches, once it has been scored."""
        own = (p for p in self.scored if p.baseline == PARENT)
        return next(own, None) if self.config.parent else None

    def _is_parent(self, entry: Entry) -> bool:
        """Whether it is the model that is cut, which is scored even if it is over a limit."""
        name = self.roster.baseline_models.get(entry.model)
        return bool(self.config.parent) and name == (BASELINE if self.is_ablation else PARENT)

    def over_limits(self, entry: Entry, mode: str = "full") -> list[str]:
        """Name the costs in which a model is over the sweep's limits as they are now.

        A measured value is that of the mode. Any other is the whole model's, as it is for a draw.
        """
        over = []
        for name, most in self.config.bounds.items():
            added = self.measurements.costs.get(name)
            measured = added.values.get(entry.architecture_id) if added else None
            if (measured[mode] if measured else entry.costs["full"].get(name, 0)) > most:
                over.append(name)
        return over

    def is_within_limits(self, point: Point) -> bool:
        """Whether a point may be on the front."""
        return not self.over_limits(point.entry, point.mode)

    def may_train(self, entry: Entry) -> bool:
        """Whether the limits allow more training of a model."""
        is_over = self.config.bounds and all(self.over_limits(entry, mode) for mode in entry.costs)
        return not is_over or self._is_parent(entry)

    @cached_property
    def repeats(self) -> defaultdict[str, list[Entry]]:
        """By model, the trainings whose seeds played no part in selection, however they ended."""
        found = defaultdict(list)
        for entry in self.entries:
            if entry.is_replicate:
                found[entry.model].append(entry)
        return found

    @cached_property
    def confirmed(self) -> list[Point]:
        """The finalists with their fresh seeds' figures, or an ablation's variants with theirs.

        Empty until the sweep has finished.
        """
        if self.status != "finished" or not self.config.replicate_seeds:
            return []
        repeats = defaultdict(list)
        for model, entries in self.repeats.items():
            repeats[model] = [entry for entry in entries if entry.status == "completed"]
        firsts = [p for p in self.points if p.variant and p.entry in repeats[p.entry.model][:1]]
        pairs = ((point, repeats[point.entry.model]) for point in firsts or self.searched)
        tests = list(self.settings.data.tests)
        return [
            point.with_repeats(entries, tests)
            for point, entries in pairs
            if len(entries) >= point.entry.least_seeds
        ]

    @property
    def is_confirmed(self) -> bool:
        return bool(self.confirmed) and not self.learning.is_noise

    @property
    def scored(self) -> list[Point]:
        """The points that the front is chosen from. Confirmed and unconfirmed ones never mix."""
        return self.confirmed or self.searched

    @cached_property
    def compared(self) -> list[Comparison]:
        """An ablation's comparisons. Empty until it ends, since stopping on one would bias it."""
        if self.status != "finished":
            return []
        return compare_variants(self.confirmed, self.settings, self.roster, self.learning)

    def title_of(self, entry: Entry) -> str:
        """Return a readable name for a training's model."""
        if variant := self.roster.variant_names.get(entry.model):
            return variant
        if baseline := self.roster.baseline_models.get(entry.model):
            return f"{baseline} (baseline)"
        values = entry.spec["train"].items()
        return " ".join([entry.name, *(f"{k}={v}".removesuffix(".0") for k, v in values)])

    def status_of(self, entry: Entry) -> str:
        """Return the entry's status, with `stopped` for one whose driver has gone."""
        orphaned = entry.status == "running" and self.status != "running"
        return "stopped" if orphaned else entry.status

    # The fronts.

    @cached_property
    def front_points(self) -> list[Point]:
        """The points that no other beats in every objective, from the cheapest up."""
        return self.front_in(self.criteria)

    def front_in(self, objectives: Sequence[str]) -> list[Point]:
        return front_of(list(filter(self.is_within_limits, self.scored)), objectives)

    @cached_property
    def _on_front(self) -> set[tuple[str, str]]:
        return {(point.job, point.mode) for point in self.front_points}

    def is_on_front(self, point: Point) -> bool:
        return (point.job, point.mode) in self._on_front

    @property
    def late_tests(self) -> list[str]:
        """The test sets that were added after models had been chosen."""
        return [name for name in self.settings.data.tests if name in self.history.late_tests]

    @cached_property
    def unconfirmed(self) -> list[Point]:
        """The points of the search's front and baselines that confirmation skipped or failed on."""
        return self.unconfirmed_in(self.criteria)

    def unconfirmed_in(self, objectives: Sequence[str]) -> list[Point]:
        done = {point.job for point in self.confirmed}
        wanted = {
            *front_of(self.searched, objectives),
            *(p for p in self.searched if p.baseline),
        }
        return [p for p in self.searched if done and p in wanted and p.job not in done]

    # Picking a point: see `selection`.

    def point(self, trial: int, mode: str = "full") -> Point:
        """Return a trial's point, with its confirmed figures if it has any."""
        return selection.find_point(self, trial, mode)

    def best(
        self,
        max_gflops: float | None = None,
        max_params: float | None = None,
        max_wer: float | None = None,
        max_memory: float | None = None,
        max_rtf: float | None = None,
        max_latency_ms: float | None = None,
        *,
        within: float | None = None,
        **more_limits: float | None,
    ) -> Point:
        """Pick the lowest error within the limits; with `max_wer`, the cheapest that meets it.

        With `within`, such as 0.05, pick the cheapest whose error is at most that share above the
        parent's, or above the lowest if the sweep has no parent.

        A plugin's cost is limited by `max_<name>`. An unconfirmed point is given only if no
        confirmed one is cheap enough.
        """
        limits = {"max_gflops": max_gflops, "max_params": max_params, "max_memory": max_memory}
        limits |= {"max_rtf": max_rtf, "max_latency_ms": max_latency_ms, **more_limits}
        return selection.pick_best(self, limits, max_wer, within)

    def rivals(self) -> list[tuple[Point, Point | None]]:
        """Pair each baseline with the best architecture found that costs no more, if any."""
        return selection.rivals(self)

    def ties(self, pick: Point) -> list[Point]:
        """List the cheaper confirmed points that are not shown to be worse, cheapest first."""
        return selection.ties(self, pick)

    # Rows, JSON and data frames: see `reports`.

    def trial_rows(self) -> list[dict[str, Any]]:
        return [reports.trial_row(point, self) for point in self.points]

    def front_rows(self) -> list[dict[str, Any]]:
        return [point.front_row() for point in self.front_points]

    def report(self) -> dict[str, Any]:
        """Return what `show --json` prints."""
        return reports.report(self)

    def provenance(self) -> dict[str, Any]:
        """Return what it takes to run the sweep again. `runs` has an item for each start."""
        return reports.provenance(self)

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each training and mode."""
        return reports.frame(self.trial_rows(), reports.trial_columns(self))

    @property
    def front(self) -> "pd.DataFrame":
        return reports.frame(self.front_rows(), reports.front_columns(self))

    @property
    def comparisons(self) -> "pd.DataFrame":
        """An ablation's variants against its baseline, with a row for each split and mode."""
        return reports.frame(list(map(asdict, self.compared)), reports.COMPARISON_COLUMNS)


def load_results(
    folder: str | os.PathLike[str], objectives: str | Sequence[str] | None = None
) -> Results:
    """Read a sweep folder, which may be running, interrupted, or copied from another machine.

    With `objectives`, such as `cer,params`, the front is by those. The folder is not changed.
    """
    ledger = Ledger(Path(folder))
    # The lease is looked at before the rest is read, so a sweep that ends meanwhile is not
    # mistaken for an interrupted one.
    driven = ledger.path.is_file() and ledger.lease.is_held()
    facts, entries = ledger.read()
    if not facts:
        raise InputError(f"{folder}: this sweep has not started. Run it first.")
    if objectives is not None:
        facts, entries = with_objectives(facts, entries, objectives)
    if State.read(facts).ending:
        return Results(ledger.folder, facts, entries, "finished")
    return Results(ledger.folder, facts, entries, "running" if driven else "interrupted")

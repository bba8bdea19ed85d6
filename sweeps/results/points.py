"""A point: one model in one mode, as one training or its confirmation found it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import moocore

from branchsweep_base.document import dump_yaml
from branchsweep_base.outputs import write_output
from search_space.specs.architecture import Architecture
from search_space.specs.files import ARCHITECTURE_FILE, load_architecture
from sweeps.config.objectives import ERROR_RATES
from sweeps.costs.metrics import COSTS, COUNTED, FORECAST, CostValue
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import AddedCost, Measurements, Roster, Settings
from sweeps.results.weights import SavedModel, copy_model
from sweeps.stats.intervals import Estimate, paired_difference, rate_interval
from trainers.jobs.outcome import Counts

POINT_FIELDS = ["id", "mode", "name", "trial", "job", "baseline", "variant", "wer", "cer"]
_COST_FIELDS = [*COSTS.built_in, "head_gflops"]
POINT_FIELDS += _COST_FIELDS
CONFIRMED_FIELDS = ["wer_low", "wer_high", "cer_low", "cer_high", "test_wer", "tests"]


@dataclass(frozen=True, slots=True)
class Point:
    """One model in one mode, with its costs and its error rates on dev.

    The error rates are None while its training runs, or if that failed.

    A confirmed point's come from its `repeats` alone, and not from the trial that found it. A front
    that was not worth confirming has its trials' own `tests`, without intervals. A cut is
    shipped with the very weights that were scored, so it has intervals over the speakers alone.

    `costs` has every cost with its source, those of plugins too. The built-in ones are also fields.
    """

    id: str  # The architecture's.
    mode: str
    name: str
    trial: int
    job: str
    baseline: str | None  # Its name in the sweep's `baselines`.
    variant: str | None  # Its name in an ablation.
    wer: float | None
    cer: float | None
    gflops: float
    params: int
    memory: float  # MB.
    rtf: float | None
    latency_ms: float
    head_gflops: float  # The part of `gflops` that follows the encoder.
    entry: Entry = field(repr=False, compare=False)
    repeats: Sequence[Entry] = field(default=(), repr=False, compare=False)
    wer_low: float | None = None
    wer_high: float | None = None
    cer_low: float | None = None
    cer_high: float | None = None
    tests: Mapping[str, Mapping[str, float]] = field(default_factory=dict, compare=False)
    costs: Mapping[str, CostValue] = field(default_factory=dict, repr=False, compare=False)
    # Of a cut's own weights, by split.
    counts: Mapping[str, Counts] = field(default_factory=dict, repr=False, compare=False)

    @property
    def seeds(self) -> int:
        return len(self.repeats) or 1

    @property
    def test_wer(self) -> float | None:
        """The WER on the first test set."""
        return next((rates["wer"] for rates in self.tests.values()), None)

    @property
    def spec(self) -> dict[str, Any]:
        """What the point's architecture file holds."""
        return self.entry.spec | {"mode": self.mode}

    @property
    def architecture(self) -> Architecture:
        return load_architecture(self.spec)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the architecture file, with this point's mode, head and searched recipe values."""
        write_output(path, dump_yaml(self.spec), ARCHITECTURE_FILE, force=force)

    def save_model(
        self, folder: str | os.PathLike[str], *, sweep: str | os.PathLike[str]
    ) -> SavedModel:
        """Copy its trained weights from the `sweep` folder into a model folder, in this mode.

        Of a confirmed point's seeds, the one with the lowest error on dev is taken.
        """
        return copy_model(Path(sweep), self.repeats or [self.entry], self.mode, Path(folder))

    def value(self, name: str) -> float:
        """Return a cost or an error rate by its name."""
        return self.costs[name].value if name in self.costs else getattr(self, name)

    def values(self, names: Sequence[str]) -> list[float]:
        return [self.value(name) for name in names]

    def planned(self, costs: Sequence[str]) -> list[float]:
        """Return costs as they were known before training, which all trials have."""
        return [self.entry.costs[self.mode][name] for name in costs]

    def fields(self) -> dict[str, Any]:
        """Return the fields of a row. Any cost that is not counted has a `_source` beside it."""
        row = {name: getattr(self, name) for name in POINT_FIELDS}
        for name, (value, source) in self.costs.items():
            row[name] = value
            if source != COUNTED:
                row[f"{name}_source"] = source
        return row

    def front_row(self) -> dict[str, Any]:
        known = {name: getattr(self, name) for name in CONFIRMED_FIELDS}
        return (
            self.fields()
            | {"seeds": self.seeds}
            | (known if self.repeats or self.tests or self.counts else {})
        )

    def confirmed_by(self, repeats: Sequence[Entry], facts: Mapping[str, Any]) -> "Point":
        """Call `with_repeats` with the test sets of a sweep's `facts`."""
        return self.with_repeats(repeats, list(Settings.read(facts).data.tests))

    def with_repeats(self, repeats: Sequence[Entry], test_names: Sequence[str]) -> "Point":
        """Return the point with the means and intervals of these trainings."""

        def errors(split: str, metric: str) -> tuple[Any, Any]:
            return _errors(repeats, split, self.mode, metric)

        scored = (name for name in test_names if _all_have(repeats, f"test/{name}"))
        tests = {name: _rates(partial(errors, f"test/{name}")) for name in scored}
        return replace(self, repeats=repeats, tests=tests, **_rates(partial(errors, "dev")))

    def with_counts(self, counts: Mapping[str, Counts]) -> "Point":
        """Return the point with the intervals of one set of weights. `counts` are by split."""
        rates = {split: _rates(partial(_own_errors, own)) for split, own in counts.items()}
        dev = rates.pop("dev")
        tests = {split.removeprefix("test/"): own for split, own in rates.items()}
        return replace(self, counts=counts, tests=tests, **dev)

    def beside(self, other: "Point") -> "Point":
        """Return the point with only the repeats whose seeds the other has too."""
        seeds = {entry.seed for entry in other.repeats}
        return replace(self, repeats=[e for e in self.repeats if e.seed in seeds])

    def rate(self, metric: str, split: str) -> float:
        """Return the mean error rate over its repeats."""
        return Estimate.of(*_errors(self.repeats, split, self.mode, metric)).value

    def minus(self, other: "Point", metric: str, split: str = "dev") -> Estimate | None:
        """Return the paired difference over the seeds that both have, or None if under two.

        For cuts one is enough, and those that were not retrained are paired by speaker alone.
        """
        if (
            not (self.repeats or other.repeats)
            and split in self.counts.keys() & other.counts.keys()
        ):
            (mine, lengths), (theirs, _) = (
                _own_errors(p.counts[split], metric) for p in (self, other)
            )
            return paired_difference(mine, theirs, lengths)
        pair = self.beside(other), other.beside(self)
        if len(pair[0].repeats) < self.entry.least_seeds:
            return None
        if not _all_have([*self.repeats, *other.repeats], split):
            return None
        (mine, lengths), (theirs, _) = (_errors(p.repeats, split, p.mode, metric) for p in pair)
        return paired_difference(mine, theirs, lengths)


def _all_have(repeats: Sequence[Entry], split: str) -> bool:
    """Whether all were scored on a split. A later test set needs weights, which may be gone."""
    return all(split in entry.outcome.counts for entry in repeats)


def _rates(errors_in: Callable[[str], tuple[Any, Any]]) -> dict[str, Any]:
    found: dict[str, float] = {}
    for metric in "wer", "cer":
        interval = rate_interval(*errors_in(metric))
        found |= zip((metric, f"{metric}_low", f"{metric}_high"), interval, strict=True)
    return found


def _own_errors(counts: Counts, metric: str) -> tuple[Any, Any]:
    errors, lengths = counts.of(metric)
    return [errors], lengths


def _errors(repeats: Sequence[Entry], split: str, mode: Any, metric: str) -> tuple[Any, Any]:
    """Return errors by seed and speaker, and lengths by speaker."""
    ordered = sorted(repeats, key=lambda entry: entry.seed)
    pairs = [entry.outcome.counts[split][mode].of(metric) for entry in ordered]
    return [errors for errors, _ in pairs], pairs[0][1]


def make_points(
    entry: Entry,
    roster: Roster,
    measurements: Measurements,
    added: Mapping[str, AddedCost],
    profiled: Mapping[str, str],
) -> list[Point]:
    """Make a point for each mode. Values in `added` take the place of the entry's own."""
    scores: dict[Any, Any] = entry.outcome.scores.dev if entry.has_result else {}
    tested, points = measurements.tested.get(entry.id, {}), []
    for mode, planned in entry.costs.items():
        costs = {
            name: CostValue(
                value, profiled.get(name, FORECAST) if name in measurements.forecasts else COUNTED
            )
            for name, value in planned.items()
        }
        for name, cost in added.items():
            if values := cost.values.get(entry.architecture_id):
                costs[name] = CostValue(values[mode], cost.source)
        built_in: dict[str, Any] = {k: costs[k].value if k in costs else None for k in _COST_FIELDS}
        point = Point(
            id=entry.architecture_id,
            mode=mode,
            name=entry.name,
            trial=entry.number,
            job=entry.id,
            baseline=roster.baseline_models.get(entry.model),
            variant=roster.variant_names.get(entry.model),
            wer=scores[mode].wer if scores else None,
            cer=scores[mode].cer if scores else None,
            entry=entry,
            tests={name: dict(score) for name, score in tested.get(mode, {}).items()},
            costs=costs,
            **built_in,
        )
        if entry.is_cut and (dev := entry.outcome.counts.get("dev")):
            tests = measurements.test_counts.get(entry.id, {}).items()
            point = point.with_counts({"dev": dev["full"]} | {f"test/{k}": v for k, v in tests})
        points.append(point)
    return points


def front_of(points: Sequence[Point], objectives: Sequence[str]) -> list[Point]:
    """Return the points that no other beats in every objective, from the cheapest up."""
    if not points:
        return []
    costs = [name for name in objectives if name not in ERROR_RATES]
    kept = moocore.is_nondominated([p.values(objectives) for p in points], keep_weakly=True)
    return sorted(compress(points, kept), key=lambda point: point.values(costs))

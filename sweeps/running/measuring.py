"""What the driver measures itself, while no job runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from branchsweep_base.errors import InputError, warn
from search_space.specs.architecture import Architecture, Mode
from search_space.specs.files import load_architecture
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import AddedCost, Measurements
from sweeps.ledger.store import Ledger
from sweeps.results.results import Results
from trainers.jobs.outcome import Counts
from trainers.scoring.hypotheses import add_hypotheses

if TYPE_CHECKING:
    from trainers.scoring.splits import SplitScores

T = TypeVar("T")


class Bench(Protocol):
    """A way to run models in the driver's own process."""

    def measure(self, cost: str, architectures: Sequence[Architecture]) -> Sequence[float]:
        """Return a measured cost for each architecture."""

    def score_on_test(
        self, folder: Path, entry: Entry, modes: Sequence[Any], names: Sequence[str]
    ) -> "SplitScores":
        """Score a job's model, whose folder this is, on the named test sets."""


def measure_costs(results: Results, bench: Bench) -> Measurements:
    """Measure each cost that a completed model lacks, for all models again so that they compare."""
    trained = {e.architecture_id: e.spec for e in results.entries if e.status == "completed"}
    specs = {key: load_architecture(spec) for key, spec in trained.items()}
    runs = [spec.replace(mode=mode) for spec in specs.values() for mode in spec.modes]
    added = {}
    for name in results.unmeasured:
        found = iter(bench.measure(name, runs))
        values = {key: {mode: next(found) for mode in spec.modes} for key, spec in specs.items()}
        source = results.settings.source_of(name)
        added[name] = AddedCost.model_validate({"source": source, "values": values})
    return Measurements(costs=added)


def score_unconfirmed_front(results: Results, bench: Bench) -> Iterator[Measurements]:
    """Score the front's own weights on test, and yield all scores so far after each model.

    That is where confirmation was skipped as nothing learned or, without confirmation, for cuts and
    for a sweep that gained a test set after it had finished.
    """
    config, known = results.config, results.measurements
    is_due = (
        results.learning.is_noise if config.confirm.seeds else config.parent or results.late_tests
    )
    if results.is_ablation or not (is_due and results.settings.data.tests):
        if known.tested:
            yield Measurements(tested={}, test_counts={})
        return
    points = dict.fromkeys([*(p for p in results.searched if p.baseline), *results.front_points])
    jobs = {point.job for point in points}
    names = list(results.settings.data.tests)
    tested = {
        job: {mode: _in_order(own, names) for mode, own in modes.items()}
        for job, modes in known.tested.items()
        if job in jobs
    }
    counts = {job: _in_order(own, names) for job, own in known.test_counts.items() if job in jobs}
    for point in points:
        own, mode = tested.get(point.job, {}).get(point.mode, {}), cast(Mode, point.mode)
        lacking = [name for name in names if name not in own]
        if not (found := _score(results, bench, point.entry, [mode], lacking)):
            continue
        own = own | {_name(split): scores[mode] for split, scores in found.scores.items()}
        tested.setdefault(point.job, {})[mode] = _in_order(own, names)
        if point.entry.is_cut:
            new = {_name(split): by_mode["full"] for split, by_mode in found.counts.items()}
            counts[point.job] = _in_order(counts.get(point.job, {}) | new, names)
        yield Measurements(tested=tested, test_counts=counts)
    yield Measurements(tested=tested, test_counts=counts)


def score_new_tests(
    results: Results, bench: Bench
) -> Iterator[tuple[Entry, dict[str, dict[Mode, Counts]]]]:
    """Score the saved weights of each finalist's or variant's seed on the test sets it lacks."""
    listed = results.roster.variant_names
    for entry in results.entries:
        is_reported = (entry.is_repeat and results.may_train(entry)) or entry.model in listed
        if is_reported and entry.status == "completed":
            names = results.settings.data.tests
            lacking = [name for name in names if f"test/{name}" not in entry.outcome.counts]
            if found := _score(results, bench, entry, list(entry.costs), lacking):
                yield entry, found.counts


def _score(
    results: Results, bench: Bench, entry: Entry, modes: Sequence[Any], names: Sequence[str]
) -> "SplitScores | None":
    """Score a job on some test sets, and store the hypotheses with its others."""
    if not names:
        return None
    folder = Ledger(results.folder).job_folder(entry.id)
    try:
        found = bench.score_on_test(folder, entry, modes, names)
    except InputError as error:
        warn(f"trial {entry.number} cannot be scored on {', '.join(names)}: {error}")
        return None
    if found.hypotheses:
        add_hypotheses(folder, found.hypotheses)
    return found


def _name(split: str) -> str:
    return split.removeprefix("test/")


def _in_order(by_test: Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    return {name: by_test[name] for name in names if name in by_test}

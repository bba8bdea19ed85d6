"""Handing out jobs and recording their ends. Starting, resuming and extending are all this."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from search_space.specs.architecture import Architecture
from search_space.specs.files import load_architecture
from sweeps.ledger.results import Results
from sweeps.ledger.store import Entry, Ledger
from sweeps.search.schedule import Schedule
from sweeps.search.variants import AblationSchedule
from trainers.training.job import Epoch, Job, Outcome

AnySchedule = Schedule | AblationSchedule
Observer = Callable[[Results], None]  # Given a new snapshot after each change to the ledger.
Timer = Callable[[Sequence[Architecture]], Sequence[float]]  # Measures real-time factors.

_CLOSING_SECONDS = 10  # Of `search.max_time`, to stop Ray and bring MLflow up to date.


class Coordinator:
    """`clock` gives the seconds since this run of the sweep began."""

    def __init__(
        self,
        schedule: AnySchedule,
        ledger: Ledger,
        clock: Callable[[], float],
        observers: Sequence[Observer] = (),
        timer: Timer | None = None,
    ) -> None:
        self.schedule, self.ledger, self.config = schedule, ledger, schedule.config
        self.clock, self.observers, self.timer = clock, observers, timer
        self._entries = {entry.id: entry for entry in ledger.entries()}
        has_results = any(entry.status == "completed" for entry in self._entries.values())
        ledger.note(schedule.facts(ledger.facts(), has_results))
        self._facts = ledger.facts()
        self._spent_before = self._facts.get("seconds", 0.0)
        self._waiting: list[Entry] = []
        self._stalled = False  # Nothing can start until a job ends.
        for entry in list(self._entries.values()):
            if entry.status != "running":
                continue
            # A worker may have finished after its driver died.
            if outcome := self._published(entry):
                self._entries[entry.id] = ledger.update(entry, outcome, ended=True)
            else:
                self._waiting.append(entry)
        self._notify()

    @property
    def seconds_left(self) -> float:
        allowed = self.config.search.max_time or math.inf
        return allowed - _CLOSING_SECONDS - self._spent_before - self.clock()

    def has_work(self) -> bool:
        """Whether a job is waiting. If none is and the budget allows, record a new one."""
        if self.seconds_left <= 0:
            return False
        if not self._waiting and not self._stalled:
            if entry := self._record_next():
                self._entries[entry.id] = entry
                self._waiting.append(entry)
                self._notify()
                self.schedule.look_ahead(self._results)
            self._stalled = entry is None
        return bool(self._waiting)

    def _record_next(self) -> Entry | None:
        step = self.schedule.search_step(self._results, self.seconds_left)
        if isinstance(step, tuple):
            return self.ledger.promote(*step)
        searching = any(e.status == "running" and not e.is_repeat for e in self._entries.values())
        if step is None and not searching:
            if not any(entry.status == "running" for entry in self._entries.values()):
                self._measure_times()
            step = self.schedule.confirmation_step(self._results, self.seconds_left)
        if isinstance(step, Job):
            return self.ledger.add(step, self.schedule.prices.by_mode(step.architecture))
        return None

    def _measure_times(self) -> None:
        """Call it only while no job runs. All are timed afresh, so that the figures compare."""
        trained = {e.architecture_id: e for e in self._entries.values() if e.status == "completed"}
        if self.timer and trained.keys() - self._facts.get("rtf", {}).keys():
            specs = [load_architecture(entry.job["architecture"]) for entry in trained.values()]
            runs = [spec.replace(mode=mode) for spec in specs for mode in spec.modes]
            factors = iter(self.timer(runs))
            times = {
                key: {mode: next(factors) for mode in spec.modes}
                for key, spec in zip(trained, specs, strict=True)
            }
            self._note({"rtf": times})
            self._notify()

    def next_job(self) -> Entry | None:
        """Hand out unfinished jobs first. After None, ask again when a running job has ended."""
        return self._waiting.pop(0) if self.has_work() else None

    def report(self, job_id: str, curve: Sequence[Epoch]) -> None:
        self._record(job_id, Outcome(curve=tuple(curve)), ended=False)

    def _published(self, entry: Entry) -> Outcome | None:
        outcome = Outcome.read(self.ledger.job_folder(entry.id))
        return outcome if outcome and outcome.ends(entry.job["epochs"]) else None

    def collect(self, job_id: str, crash: str) -> None:
        """Record a job's end: the outcome that it published, or else a failure with `crash`."""
        entry = self._entries[job_id]
        outcome = self._published(entry)
        if outcome is None or outcome.error:
            outcome = Outcome(curve=entry.outcome.curve, error=outcome.error if outcome else crash)
        self._stalled = False
        self._record(job_id, outcome, ended=True)

    def finish(self) -> Results:
        """Jobs that `search.max_time` cut off stay in the ledger, and go on if it is raised."""
        cut_off = any(entry.status == "running" for entry in self._entries.values())
        if cut_off and self.seconds_left > 0:
            raise RuntimeError("Ray stopped before every trial had ended. Run the sweep again.")
        self._measure_times()
        self._note({"ending": self.schedule.ending(self._results)})
        return self._notify()

    def _record(self, job_id: str, outcome: Outcome, *, ended: bool) -> None:
        self._entries[job_id] = self.ledger.update(self._entries[job_id], outcome, ended=ended)
        self._note({})
        self._notify()

    def _note(self, facts: dict[str, Any]) -> None:
        facts = facts | {"seconds": self._spent_before + self.clock()}
        self.ledger.note(facts)
        self._facts = self._facts | facts

    def _notify(self) -> Results:
        entries, ended = list(self._entries.values()), self._facts["ending"]
        self._results = Results(
            self.ledger.folder, self._facts, entries, "finished" if ended else "running"
        )
        for observer in self.observers:
            observer(self._results)
        return self._results

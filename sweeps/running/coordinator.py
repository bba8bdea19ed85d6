"""Handing out jobs and recording their ends, alike for a new, resumed or extended sweep."""

import math
import time
from collections.abc import Callable, Sequence

from branchsweep_base.errors import warn
from sweeps.config.sweep import SweepConfig
from sweeps.costs.model import CostModel
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import Incident
from sweeps.ledger.store import Ledger
from sweeps.results.results import Results
from sweeps.running.failures import FailureStreaks
from sweeps.running.live import LiveLedger, Observer
from sweeps.running.measuring import Bench, measure_costs, score_new_tests, score_unconfirmed_front
from sweeps.running.pruning import Pruner
from sweeps.running.slots import Slot, Slots
from sweeps.schedules.schedule import Promotion, Schedule
from trainers.jobs.control import CHECKPOINT
from trainers.jobs.errors import Failure
from trainers.jobs.outcome import Epoch, Outcome

_CLOSING_SECONDS = 10  # Of `search.max_time`, to stop Ray and bring MLflow up to date.


class Coordinator:
    """The link between a schedule, which chooses jobs, and a driver, which runs them.

    `clock` gives the seconds since this run began. Jobs that the machine failed in an earlier run
    are queued again, and with `retry_failed` so are those that failed by themselves.
    """

    def __init__(
        self,
        config: SweepConfig,
        schedule: Schedule,
        cost_model: CostModel,
        ledger: Ledger,
        bench: Bench,
        clock: Callable[[], float],
        observers: Sequence[Observer] = (),
        *,
        retry_failed: bool = False,
    ) -> None:
        self.config, self.ledger, self.slots = config, ledger, Slots(clock)
        self._schedule, self._cost_model, self._bench = schedule, cost_model, bench
        self._live = live = LiveLedger(ledger, clock, observers)
        self._failures, self._pruner = FailureStreaks(), Pruner(ledger)
        self._waiting: list[Entry] = []
        self._slot_of: dict[str, Slot] = {}  # By running job.
        self._stalled = False  # Nothing can start until a job ends.
        self._has_warned = False
        has_results = any(entry.status == "completed" for entry in live.entries.values())
        live.note(schedule.roster(live.results.roster, has_results))
        self._resume(retry_failed)
        live.notify()

    def _resume(self, retry_failed: bool) -> None:
        """Queue the jobs that an earlier run left unfinished."""
        for entry in list(self._live.entries.values()):
            # A worker may have finished after its driver died.
            if entry.status == "running" and (outcome := self._published(entry)):
                entry = self.ledger.update(entry, outcome, ended=True)
            may_train = self._live.results.may_train(entry)
            if entry.status == ("shelved" if may_train else "running"):
                entry = self.ledger.shelve(entry, shelved=not may_train)
            if may_train and (entry.failure == "machine" or (entry.failure and retry_failed)):
                self._record_incident(entry, f"it is tried again, after: {entry.outcome.error}")
                self._failures.retried.add(entry.id)
                entry = self.ledger.reopen(entry)
            if self._live.keep(entry).status == "running":
                self._waiting.append(entry)
        if self._failures.retried:
            warn(f"{len(self._failures.retried)} failed trial(s) are queued again")

    @property
    def seconds_left(self) -> float:
        return (self.config.search.max_time or math.inf) - _CLOSING_SECONDS - self._live.seconds

    @property
    def _is_idle(self) -> bool:
        return not any(entry.status == "running" for entry in self._live.entries.values())

    def has_work(self) -> bool:
        """Whether a job is waiting. If none is and the budget allows, record a new one."""
        if self.seconds_left <= 0 or self._failures.reason_to_give_up:
            return False
        if not self._waiting and not self._stalled:
            if entry := self._record_next():
                self._waiting.append(self._live.keep(entry))
                self._schedule.after_step(self._live.notify(entry))
            self._stalled = entry is None
        return bool(self._waiting)

    def _record_next(self) -> Entry | None:
        step = self._schedule.next_step(self._live.results, self.seconds_left)
        if step is None and self._is_idle and self._measure_costs():
            step = self._schedule.next_step(self._live.results, self.seconds_left)
        if isinstance(step, Promotion):
            return self.ledger.promote(*step)
        if step is None:
            return None
        spec = step.architecture
        return self.ledger.add(step, self._cost_model.by_mode(spec), self.config.name_of(spec))

    def _measure_costs(self) -> bool:
        """Measure any costs that are missing, and return whether there were any."""
        if not self._live.results.unmeasured:
            return False
        self._live.note(measure_costs(self._live.results, self._bench))
        self._live.note_state()
        self._live.notify()
        return True

    def next_job(self) -> Entry | None:
        """Hand out a job, unfinished ones first. After None, ask again when a job has ended."""
        return self._waiting.pop(0) if self.has_work() else None

    def assign_slot(self, job_id: str, slot: Slot) -> None:
        """Note where a job has begun."""
        self._slot_of[job_id] = slot

    def give_back(self, job_id: str) -> None:
        """Queue a job that was handed out, ahead of the others."""
        self._waiting.insert(0, self._live.entries[job_id])

    def report(self, job_id: str, curve: Sequence[Epoch]) -> None:
        """Record a running job's curve so far."""
        if slot := self._slot_of.get(job_id):
            self.slots.note_work(slot)
        self._record(job_id, Outcome(curve=tuple(curve)), ended=False)

    def _published(self, entry: Entry) -> Outcome | None:
        outcome = Outcome.read(self.ledger.job_folder(entry.id))
        return outcome if outcome and outcome.ends(entry.budget) else None

    def collect(self, job_id: str) -> bool:
        """Record a job's end if it has published one, and return whether it has."""
        if outcome := self._published(self._live.entries[job_id]):
            if slot := self._slot_of.pop(job_id, None):
                self.slots.note_work(slot)
            if outcome.error:
                self.slots.restore_slots(job_id)
            self._end(job_id, outcome)
        return outcome is not None

    def lose(self, job_id: str, failure: Failure) -> None:
        """Queue a job that the machine failed, unless that keeps happening at one checkpoint.

        Raise OSError if no device is left to run on.
        """
        path = self.ledger.job_folder(job_id) / CHECKPOINT
        checkpoint = path.stat().st_mtime_ns if path.exists() else 0
        slot = self._slot_of.pop(job_id, None)
        decided = self.slots.note_failure(
            job_id, checkpoint, slot, failure.kind, len(self._slot_of)
        )
        if decided.gives_up:
            error = f"{failure.cause} ({decided.losses} times in a row)"
            self._end(job_id, Outcome(error=error, machine_failed=True))
            return
        text = f"{failure.cause}. It goes on from its last checkpoint. {decided.action}"
        self.note_incident(job_id, text.strip(), slot)
        self.give_back(job_id)
        if self.slots.all_broken:
            raise OSError(f"no device works any more: {failure.cause}. See `branchsweep doctor`.")

    def note_incident(self, job_id: str, text: str, slot: Slot | None = None) -> None:
        """Record, and warn of, a fault that cost a trial time but did not end it."""
        entry = self._live.entries[job_id]
        self._record_incident(entry, text, slot or self._slot_of.get(job_id))
        warn(f"trial {entry.number}: {text}")

    def _record_incident(self, entry: Entry, text: str, slot: Slot | None = None) -> None:
        device = slot.device if slot else None
        new = Incident(time=time.time(), trial=entry.number, job=entry.id, text=text, device=device)
        self._live.note_state(incidents=[*self._live.state.incidents, new])

    def _end(self, job_id: str, outcome: Outcome) -> None:
        self._failures.count(job_id, outcome)
        if outcome.error:
            outcome = outcome.model_copy(update={"curve": self._live.entries[job_id].outcome.curve})
        self._stalled = False
        results = self._record(job_id, outcome, ended=True)
        if results.learning.learned_nothing and not self._has_warned:
            self._has_warned = True
            warn(" ".join(["so far:", *results.cautions]))
        self._pruner.after_job(job_id, results)

    def _record(self, job_id: str, outcome: Outcome, *, ended: bool) -> Results:
        entry = self.ledger.update(self._live.entries[job_id], outcome, ended=ended)
        self._live.note_state()
        return self._live.notify(self._live.keep(entry))

    def finish(self) -> Results:
        """Record why the sweep has ended.

        Jobs that `search.max_time` cut off stay in the ledger, and go on if it is raised.
        """
        live, gave_up = self._live, self._failures.reason_to_give_up
        if not self._is_idle and self.seconds_left > 0 and not gave_up:
            raise RuntimeError("Ray stopped before every trial had ended. Run the sweep again.")
        self._measure_costs()
        for entry, counts in score_new_tests(live.notify(), self._bench):
            live.keep(self.ledger.add_counts(entry, counts))
        for scores in score_unconfirmed_front(live.notify(), self._bench):
            live.note(scores)
            live.notify()
        self._pruner.prune(live.results)
        live.note_state(
            ending=gave_up or self._schedule.ending(live.results), gave_up=bool(gave_up)
        )
        return live.notify()

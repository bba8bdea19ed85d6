"""Which job runs next. Starting, resuming and extending a sweep are all this one procedure."""

from collections.abc import Callable, Sequence

from search_space.cost import cost
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.results import Results
from sweeps.ledger.store import Entry, Ledger
from sweeps.search.domain import Candidate, Observation, SpaceDomain
from sweeps.search.strategy import Strategy
from trainers.training.job import Epoch, Job, Outcome

Observer = Callable[[Results], None]  # Given a new snapshot after each change to the ledger.


class Coordinator:
    def __init__(
        self, config: SweepConfig, ledger: Ledger, survey: Survey, observers: Sequence[Observer]
    ) -> None:
        self.config, self.ledger = config, ledger
        domain = SpaceDomain(survey, config.limits.admit, self._costs)
        self.strategy = Strategy(config.search.strategy, domain, config.seed)
        self.observers = observers
        self.baselines = [survey.with_head(one.architecture) for one in config.baselines]
        self._facts = ledger.facts()
        self._entries = {entry.id: entry for entry in ledger.entries()}
        self._waiting: list[Entry] = []
        self._exhausted = False
        for entry in list(self._entries.values()):
            if entry.status != "running":
                continue
            # A worker may have finished after its driver died.
            if outcome := Outcome.read(ledger.job_folder(entry.id)):
                self._entries[entry.id] = ledger.update(entry.id, outcome, ended=True)
            else:
                self._waiting.append(entry)
        self._notify()

    def has_work(self) -> bool:
        """Whether a job is waiting. If none is and the budget allows, record a new one."""
        if not self._waiting and (job := self._new_job()):
            self._entries[job.id] = self.ledger.add(job)
            self._waiting.append(self._entries[job.id])
            self._notify()
        return bool(self._waiting)

    def _new_job(self) -> Job | None:
        entries = list(self._entries.values())
        tried = {entry.architecture_id for entry in entries}
        for architecture in self.baselines:
            if architecture.id not in tried:
                return self.config.job(architecture, "baseline")
        if self._exhausted or sum(e.is_searched for e in entries) >= self.config.search.trials:
            return None
        proposal = self.strategy.propose([self._observation(entry) for entry in entries])
        self._exhausted = proposal is None
        return self.config.job(proposal.architecture, "search") if proposal else None

    def _costs(self, architecture: Architecture) -> tuple[float, ...]:
        total = cost(architecture).total
        known = {"gflops": total.flops / 1e9, "params": total.parameters}
        return tuple(known[name] for name in self.config.objectives if name in known)

    def _observation(self, entry: Entry) -> Observation[Candidate]:
        candidate = Candidate(Architecture.model_validate(entry.job["architecture"]))
        if entry.status != "completed":
            return Observation(candidate, {}, "failed" if entry.status == "failed" else "pending")
        metric = "wer" if "wer" in self.config.objectives else "cer"
        scores = entry.outcome.curve[-1].dev.items()
        return Observation(candidate, {1.0: {m: getattr(s, metric) for m, s in scores}}, "done")

    def next_job(self) -> Entry | None:
        """Hand out unfinished jobs first, and then new ones. None means that no more will come."""
        return self._waiting.pop(0) if self.has_work() else None

    def report(self, job_id: str, curve: Sequence[Epoch]) -> None:
        self._record(job_id, Outcome(curve=tuple(curve)), ended=False)

    def collect(self, job_id: str, crash: str) -> None:
        """Record a job's end: the outcome that it published, or else a failure with `crash`."""
        outcome = Outcome.read(self.ledger.job_folder(job_id))
        curve = self._entries[job_id].outcome.curve
        if outcome is None or outcome.error:
            outcome = Outcome(curve=curve, error=outcome.error if outcome else crash)
        self._record(job_id, outcome, ended=True)

    def finish(self) -> Results:
        if any(entry.status == "running" for entry in self._entries.values()):
            raise RuntimeError("Ray stopped before every trial had ended. Run the sweep again.")
        ending = f"reached search.trials ({self.config.search.trials})"
        if self._exhausted:
            limited = any(self.config.limits.model_dump().values())
            scope = "the space within the limits" if limited else "the space"
            ending = f"{scope} is exhausted: every architecture in it has been trained"
        self.ledger.note({"ending": ending})
        self._facts = self._facts | {"ending": ending}
        return self._notify()

    def _record(self, job_id: str, outcome: Outcome, *, ended: bool) -> None:
        self._entries[job_id] = self.ledger.update(job_id, outcome, ended=ended)
        self._notify()

    def _notify(self) -> Results:
        entries, ended = list(self._entries.values()), self._facts["ending"]
        results = Results(
            self.ledger.folder, self._facts, entries, "finished" if ended else "running"
        )
        for observer in self.observers:
            observer(results)
        return results

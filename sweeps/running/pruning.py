"""Deleting the checkpoints that no trial is likely to go on from."""

from sweeps.ledger.store import Ledger
from sweeps.results.results import Results
from sweeps.schedules.promotion import ranked_at
from trainers.jobs.control import CHECKPOINT

KEPT_PER_RUNG = 20


def worth_keeping(results: Results) -> set[str]:
    """Return the jobs whose checkpoints are kept.

    Those are the jobs that will go on and, at each rung, the stopped front and the next in line.
    A trial that is over a limit keeps what it has, as the limit may be raised again.
    Any other that is promoted after all trains its first epochs again.
    """
    kept = {e.id for e in results.entries if e.ended is None or e.failure == "machine"}
    kept |= {e.id for e in results.entries if e.status == "stopped" and not results.may_train(e)}
    waiting = {e.id: e.budget for e in results.entries if e.status == "stopped"}
    for rung in set(waiting.values()):
        queue = [one for one in ranked_at(results, rung).items() if waiting.get(one[0]) == rung]
        kept |= {
            job for place, (job, rank) in enumerate(queue) if place < KEPT_PER_RUNG or not rank
        }
    return kept


class Pruner:
    """Deletes checkpoints, though not after every job, since pruning ranks every trial."""

    def __init__(self, ledger: Ledger) -> None:
        """Start by clearing what killed writers left half written."""
        self.ledger, jobs = ledger, ledger.folder / "jobs"
        self._unpruned = 0
        self.holders = set()  # The jobs that may have a checkpoint.
        for file in jobs.glob("*/*"):
            if file.name == CHECKPOINT:
                self.holders.add(file.parent.name)
            elif file.match(".*.????????.tmp"):
                file.unlink(missing_ok=True)

    def after_job(self, job_id: str, results: Results) -> None:
        self.holders.add(job_id)
        self._unpruned += 1
        if self._unpruned > len(results.entries) // 20:
            self.prune(results)

    def prune(self, results: Results) -> None:
        kept, self._unpruned = worth_keeping(results), 0
        for job in self.holders - kept:
            (self.ledger.job_folder(job) / CHECKPOINT).unlink(missing_ok=True)
        self.holders &= kept

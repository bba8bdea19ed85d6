"""Ray Tune as a pool of workers for the coordinator's jobs.

Each start is a fresh Tuner. `Tuner.restore` loses and repeats work, and cannot extend a sweep.
"""

import json
import warnings
from contextlib import suppress
from typing import Any

import torch
from ray import tune
from ray.tune.search import Searcher

from sweeps.driver.cluster import local_ray
from sweeps.driver.worker import pack_blocks, run_trial
from sweeps.interrupts import Interrupts
from sweeps.placement import Placement
from sweeps.search.coordinator import Coordinator
from trainers.data.dataset import Dataset
from trainers.training.job import Outcome

_CRASH = "its worker process died, which most often means that memory ran out"


class _OutOfTime(BaseException):
    """Not an Exception, which Tune would wrap and log."""


class _LedgerSearcher(Searcher):
    def __init__(self, coordinator: Coordinator, parallel: int, interrupts: Interrupts) -> None:
        super().__init__()  # With no metric, since a trial may end before its first report.
        self.coordinator, self.parallel = coordinator, parallel
        self.interrupts = interrupts
        self.running: dict[str, str] = {}  # Job ids, by Tune's trial id.
        self.fault: str | None = None

    def suggest(self, trial_id: str) -> Any:
        # Deciding only for a free worker lets each decision use the latest results.
        if len(self.running) >= self.parallel:
            return None
        entry = self.coordinator.next_job()
        if entry is None:
            return None if self.running else Searcher.FINISHED
        self.running[trial_id] = entry.id
        folder = self.coordinator.ledger.job_folder(entry.id).absolute()
        return {"job": json.dumps(entry.job), "folder": str(folder)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "halt" in result:
            self.fault = result["halt"]
            self.running.pop(trial_id, None)
        elif "progress" in result:
            curve = Outcome.model_validate_json(result["progress"]).curve
            self.coordinator.report(self.running[trial_id], curve)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.interrupts.check()  # A worker that the same signal ended has not failed.
        if job_id := self.running.pop(trial_id, None):
            self.coordinator.collect(job_id, _CRASH)

    def check(self) -> None:
        """Raise whatever should stop the sweep. Its running jobs stay in the ledger to resume."""
        self.interrupts.check()
        if self.fault:
            raise OSError(f"{self.fault}\nThe sweep has stopped. Run it again to go on.")
        if self.coordinator.seconds_left <= 0:
            raise _OutOfTime

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore that is never asked for."""
        return {}


class _Watch(tune.Callback):
    def __init__(self, searcher: _LedgerSearcher) -> None:
        self.searcher = searcher

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.searcher.check()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def drive(coordinator: Coordinator, data: Dataset, placement: Placement) -> None:
    """Run jobs until the coordinator has none left or no time, or a signal raises `Interrupted`."""
    parallel, threads = placement.parallel, placement.threads
    gpus = torch.cuda.device_count() if placement.gpus else 0
    with warnings.catch_warnings(), suppress(_OutOfTime):
        warnings.filterwarnings("ignore", module=r"ray\b")
        with Interrupts() as interrupts, local_ray(parallel * threads, gpus, threads) as scratch:
            interrupts.defer()
            searcher = _LedgerSearcher(coordinator, parallel, interrupts)
            trainable = tune.with_parameters(
                run_trial, data=data, placement=placement, blocks=pack_blocks()
            )
            tune.Tuner(
                tune.with_resources(trainable, {"cpu": threads, "gpu": placement.gpus}),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    num_samples=-1,
                    max_concurrent_trials=parallel,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="tune", storage_path=scratch, verbose=0, callbacks=[_Watch(searcher)]
                ),
            ).fit()

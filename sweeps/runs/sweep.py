"""Running a sweep: check the folder, write the ledger, and drive the trials."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from branchsweep_base.errors import InputError, warn
from branchsweep_base.garbage import RARELY, gc_threshold
from sweeps.driver.tune import drive
from sweeps.ledger.store import RESOLVED_CONFIG, Ledger
from sweeps.plans.plan import Plan
from sweeps.results.results import Results
from sweeps.running.coordinator import Coordinator
from sweeps.running.live import Observer
from sweeps.runs.opening import open_run
from trainers.jobs.parent import PARENT
from trainers.machine.host import probe_disk
from trainers.trials.cuts import ShowProgress


@gc_threshold(RARELY)
def run_plan(
    plan: Plan,
    folder: Path,
    started: float,
    observers: Sequence[Observer] = (),
    *,
    retry_failed: bool = False,
    show: ShowProgress = lambda label: nullcontext(lambda done, total: None),
) -> Results:
    """Start, resume or extend the sweep in `folder`. `started` is by `time.monotonic`."""
    config = plan.config
    if folder.resolve() in config.search.warm_start:
        raise InputError("search.warm_start: this is the sweep's own folder. Choose another --out.")
    ledger = Ledger(folder)
    if not ledger.path.exists():
        own = [RESOLVED_CONFIG, "jobs", "utterances.json", "mlflow.db", "dashboard.html"]
        for name in own + [PARENT] * bool(config.parent):
            if (folder / name).exists():
                raise InputError(f"{folder}: the sweep would change {name}. Choose another --out.")
    if problem := probe_disk(folder).problem:
        warn(problem)
    try:
        with ledger.driving():
            cost_model = open_run(ledger, plan)
            plan = plan.started(folder, show)
            coordinator = Coordinator(
                config,
                plan.schedule(cost_model),
                cost_model,
                ledger,
                plan.bench,
                clock=lambda: time.monotonic() - started,
                observers=observers,
                retry_failed=retry_failed,
            )
            if coordinator.has_work():
                drive(coordinator, plan.bench.run_teacher(plan.data), plan.placement)
            return coordinator.finish()
    except OSError as error:
        if not ledger.path.exists():
            raise
        raise OSError(
            f"{error}\nThe sweep has stopped, with no trial lost. Run it again to go on."
        ) from error

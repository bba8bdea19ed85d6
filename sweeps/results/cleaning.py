"""Giving back the disk that the weights of a finished sweep's beaten models take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from sweeps.ledger.store import Ledger
from sweeps.results.results import Results, load_results
from sweeps.results.weights import WEIGHTS
from trainers.jobs.control import CHECKPOINT

Report = dict[str, Any]


def clean_sweep(
    folder: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    approve: Callable[[Report], bool] = lambda report: True,
) -> Report:
    """Remove the weights and checkpoints of beaten trials, and keep every result.

    The front, the baselines, an ablation's variants and unfinished jobs keep theirs. `approve` is
    given the report before anything is removed, and may decline.
    """
    ledger = Ledger(Path(folder))
    load_results(folder)  # Refuses what is not a sweep, before anything is written there.
    with ledger.driving():
        results = load_results(folder)
        if results.status != "finished":
            raise InputError(
                f"{folder}: has not finished, so its trials may yet need their files. Run it to "
                "its end first."
            )
        files = _beaten_files(results, ledger)
        report = {
            "trials": sorted(set(files.values())),
            "files": [str(file) for file in files],
            "bytes": sum(file.lstat().st_size for file in files),
            "removed": False,
        }
        if dry_run or not files or not approve(report):
            return report
        for file in files:
            file.unlink(missing_ok=True)
    return report | {"removed": True}


def _beaten_files(results: Results, ledger: Ledger) -> dict[Path, int]:
    """Return the files that may go, each with its trial's number."""
    points = [*results.front_points, *results.unconfirmed]
    kept = {point.entry.model for point in points}
    kept |= {*results.roster.baseline_models, *results.roster.variant_names}
    jobs = ledger.folder.resolve() / "jobs"
    return {
        file: entry.number
        for entry in results.entries
        if entry.model not in kept and entry.ended and entry.failure != "machine"
        for file in (ledger.job_folder(entry.id) / name for name in (WEIGHTS, CHECKPOINT))
        # A link in someone else's folder could lead to any model.
        if file.is_file() and file.parent.resolve().parent == jobs
    }

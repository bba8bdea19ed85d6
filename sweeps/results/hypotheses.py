"""Writing out the hypotheses of a sweep's models, or of one model."""

import os
from pathlib import Path

from branchsweep_base.errors import InputError
from search_space.specs.files import load_architecture
from sweeps.ledger.store import Ledger
from sweeps.results.results import load_results
from trainers.scoring.hypotheses import HYPOTHESES, write_model_hypotheses


def write_hypotheses(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    trial: int | None = None,
    force: bool = False,
) -> list[Path]:
    """Write references and hypotheses as Kaldi `text` and sclite `trn`, and return the folders.

    For a sweep, they are those behind the reported figures of `trial`, or else of its best point.
    """
    folder, out = Path(folder), Path(out)
    if (folder / HYPOTHESES).is_file() and trial is None:
        return write_model_hypotheses(folder, load_architecture(folder).mode, out, force=force)
    results = load_results(folder)
    points = [results.best()]
    if trial is not None:
        completed = [point for point in results.points if point.entry.status == "completed"]
        by_mode = {p.mode: p for p in (*completed, *results.confirmed) if p.trial == trial}
        if not (points := list(by_mode.values())):
            raise InputError(f"{folder}: no trial {trial} has run the full number of epochs")
    return [
        written
        for point in points
        for entry in point.repeats or [point.entry]
        for written in write_model_hypotheses(
            Ledger(folder).job_folder(entry.id),
            point.mode,
            out / f"trial-{point.trial}-{point.mode}-seed-{entry.seed}",
            force=force,
        )
    ]

"""Running a job of any kind in its folder, resuming from its checkpoint."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from branchsweep_base.storage import write_text
from trainers.analysis.report import ANALYSIS
from trainers.analysis.run import analyze_finalist
from trainers.cutting.scoring import score_cut
from trainers.data.dataset import Dataset
from trainers.jobs.control import CHECKPOINT, RunControl
from trainers.jobs.job import Job
from trainers.jobs.outcome import Outcome
from trainers.machine.devices import release_freed_memory
from trainers.models.recognizer import Recognizer
from trainers.pretraining.trainer import Pretrainer, outcome_from_log
from trainers.training.process_group import SINGLE_PROCESS, ProcessGroup
from trainers.training.trainer import Trainer

OnEpoch = Callable[[Sequence[Any]], None]  # Given the whole curve so far.


def run_job(
    job: Job,
    data: Dataset,
    folder: Path,
    device: torch.device,
    on_epoch: OnEpoch,
    control: RunControl | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
    *,
    cuda_graphs: bool = False,
) -> Outcome:
    """Train to the job's budget, and publish the outcome in `folder`.

    A job that has ended is not run again, and one that was interrupted goes on from its last
    checkpoint. A budget short of the recipe's epochs leaves a checkpoint, and a full one leaves a
    model, except that a sweep's untrained cut is only scored. Of several processes, only the leader
    uses the folder and calls `on_epoch`.
    """
    outcome = processes.broadcast(_published(job, folder) if processes.is_leader else None)
    if outcome and outcome.ends(job.epochs):
        return outcome
    control = control or RunControl()
    if job.recipe.is_cut and job.epochs <= 0 and job.purpose != "train":
        outcome = score_cut(job, data, folder, device, control)
        outcome.publish(folder)
        release_freed_memory()  # The next cut has other shapes, which the gaps would not fit.
        return outcome
    loop_type = Pretrainer if job.pretrain else Trainer
    loop = loop_type(job, data, device, processes, cuda_graphs=cuda_graphs)
    loop.checkpoint_in(folder, control)
    while len(loop.curve) < job.epochs:
        loop.run_epoch()
        if processes.is_leader:
            on_epoch(loop.curve)
    is_full_budget = job.epochs == job.recipe.epochs
    outcome = loop.conclude(folder) if is_full_budget else loop.outcome()
    if processes.is_leader:
        if is_full_budget and job.analyzed and isinstance(loop.model, Recognizer):
            _analyze(loop.model, data, folder, control)
        outcome.publish(folder)
        if is_full_budget:
            (folder / CHECKPOINT).unlink(missing_ok=True)
    return outcome


def _published(job: Job, folder: Path) -> Outcome | None:
    return Outcome.read(folder) or (outcome_from_log(folder) if job.pretrain else None)


def _analyze(model: Recognizer, data: Dataset, folder: Path, control: RunControl) -> None:
    """Add an analysis to a saved model. The model's result stands without one."""
    try:
        analysis = analyze_finalist(model, data.dev)
    except Exception as error:
        control.on_incident(
            f"its analysis failed ({type(error).__name__}: {error}). The model is saved, and "
            "`branchsweep analyze` can try again"
        )
    else:
        write_text(folder / ANALYSIS, analysis.as_json())

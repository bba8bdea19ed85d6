"""Training one architecture on a sweep's data and recipe, without Ray."""

import json
from contextlib import AbstractContextManager
from pathlib import Path

import filelock
import torch

from search_space.inputs.document import Document
from search_space.inputs.errors import InputError, warn
from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from search_space.storage import write_text
from sweeps.config.changes import list_changes
from sweeps.config.sweep import SweepConfig
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.training.devices import best_device, keep_freed_memory
from trainers.training.job import Job, Outcome
from trainers.training.run import OnEpoch, has_progress, run_job

_LOCK = "train.lock"


def train_one(
    architecture: Architecture,
    config: SweepConfig,
    folder: Path,
    showing_progress: AbstractContextManager[Progress],
    on_epoch: OnEpoch,
) -> Outcome:
    """Train into `folder`, on the very utterances that the sweep's trials had. It can resume."""
    inputs = [*config.inputs(), (architecture.frontend, architecture.stem)]
    with showing_progress as progress:
        data = prepare_data(config.data, config.train, inputs, progress)
    head = _settle_head(architecture.head, config.train.head_for(architecture, len(data.tokens)))
    job = config.job(architecture.replace(head=head), "train")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is training there") from None
    with held:
        _claim(folder, job, data)
        device = torch.device("cpu") if config.resources.gpus_per_trial == 0 else best_device()
        keep_freed_memory()
        return run_job(job, data, folder, device, on_epoch)


def _settle_head(recorded: Head | None, needed: Head) -> Head:
    """Keep the architecture's own head, unless this data and recipe need another."""
    if recorded is None:
        return needed
    if recorded.tokens != needed.tokens:
        warn(f"the head is resized from {recorded.tokens} tokens to this data's {needed.tokens}")
    if recorded.outputs_per_frame < needed.outputs_per_frame:
        warn(
            f"the head is widened from {recorded.outputs_per_frame} to {needed.outputs_per_frame} "
            "outputs per frame, to reach train.outputs_per_second. Lower that to keep it."
        )
    outputs = max(recorded.outputs_per_frame, needed.outputs_per_frame)
    return needed.model_copy(update={"outputs_per_frame": outputs})


def _claim(folder: Path, job: Job, data: Dataset) -> None:
    """Go on only in an empty folder, or one where no other job has finished an epoch."""
    marker = folder / "job.json"
    wanted = job.model_dump(mode="json") | {
        "data": data.fingerprint | {"test": data.test_fingerprint}
    }
    if not marker.exists():
        if any(path.name != _LOCK for path in folder.iterdir()):
            raise InputError(f"{folder} is not empty. Choose another --out.")
    elif has_progress(folder):
        stored = json.loads(marker.read_bytes())
        fingerprint = {"data": stored.pop("data")}
        stored = Document(str(marker), stored).validate(Job).model_dump(mode="json") | fingerprint
        if change := next(list_changes(stored, wanted), None):
            raise InputError(f"{folder} holds another training ({change}). Choose another --out.")
    write_text(marker, json.dumps(wanted))

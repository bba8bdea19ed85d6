"""Training or pretraining one architecture on a sweep's data and recipe, without Ray."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import torch

from search_space.inputs.document import Document
from search_space.inputs.errors import InputError, warn
from search_space.inputs.schema import Record, Seed
from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from search_space.storage import write_text
from sweeps.config.changes import list_changes
from sweeps.config.sweep import SweepConfig
from sweeps.interrupts import Interrupts
from trainers.data.dataset import fingerprint_of, prepare_data
from trainers.data.parallel import Progress
from trainers.data.selection import Findings
from trainers.pretraining.audio import load_audio
from trainers.pretraining.config import SHARED_KEYS, Pretraining, PretrainingEpoch
from trainers.pretraining.trainer import Pretrainer, run_pretraining
from trainers.training.devices import best_device, keep_freed_memory
from trainers.training.job import Outcome
from trainers.training.oversight import CHECKPOINT, Oversight
from trainers.training.recipe import Recipe
from trainers.training.run import OnEpoch, run_job

_LOCK = "train.lock"


class _PretrainingJob(Record):
    architecture: Architecture
    recipe: Recipe
    seed: Seed
    pretrain: Pretraining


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
        data = prepare_data(config.data, config.job(architecture, "train").recipe, inputs, progress)
    head = _settle_head(architecture.head, config.train.head_for(architecture, len(data.tokens)))
    job = config.job(architecture.replace(head=head), "train")
    fingerprint = data.fingerprint | {"test": data.test_fingerprint}
    with _claim(folder, job, fingerprint), _overseeing(config, folder) as oversight:
        return run_job(job, data, folder, _device(config), on_epoch, oversight)


def pretrain_one(
    architecture: Architecture,
    config: SweepConfig,
    folder: Path,
    showing_progress: AbstractContextManager[Progress],
    on_epoch: Callable[[Sequence[PretrainingEpoch]], None],
) -> tuple[list[PretrainingEpoch], dict[str, Any]]:
    """Pretrain into `folder`, and return the curve and what it learned from. It can resume."""
    spec, settings, findings = architecture.replace(head=None), config.pretrain, Findings()
    shared = config.job(spec, "train").recipe.model_dump(include=SHARED_KEYS)
    recipe = Recipe(**shared, epochs=settings.epochs, lr=settings.lr)
    with showing_progress as progress:
        examples = load_audio(config.data, settings, spec, progress, findings)
    anywhere = settings.model_copy(update={"audio": ()})  # The audio counts by its content.
    job = _PretrainingJob(architecture=spec, recipe=recipe, seed=config.seed, pretrain=anywhere)
    with _claim(folder, job, fingerprint_of(examples)), _overseeing(config, folder) as oversight:
        start = partial(Pretrainer, spec, settings, examples, recipe, config.seed, _device(config))
        curve = run_pretraining(start, settings, folder, on_epoch, oversight)
    notes = [note for note in findings.notes if note not in findings.cautions]
    seconds = round(sum(example.seconds for example in examples), 2)
    return curve, {"clips": len(examples), "seconds": seconds, "notes": notes}


@contextmanager
def _overseeing(config: SweepConfig, folder: Path) -> Iterator[Oversight]:
    """A signal takes effect at the next batch, after a checkpoint."""
    with Interrupts() as interrupts:
        interrupts.defer()
        yield Oversight(
            config.resources.checkpoint_every,
            interrupts.is_pending,
            lambda damage: warn(f"{folder}: {damage}"),
        )


def _device(config: SweepConfig) -> torch.device:
    keep_freed_memory()
    return torch.device("cpu") if config.resources.gpus_per_trial == 0 else best_device()


def _settle_head(recorded: Head | None, needed: Head) -> Head:
    """Keep the architecture's own outputs per frame, unless this recipe needs more."""
    if recorded is None:
        return needed
    if recorded.kind != needed.kind:
        warn(
            f"the architecture's {recorded.kind} head gives way to the recipe's {needed.kind} head"
        )
        return needed
    if recorded.decoder != needed.decoder:
        warn("the architecture's decoder is changed by train.decoder")
    if recorded.tokens != needed.tokens:
        warn(f"the head is resized from {recorded.tokens} tokens to this data's {needed.tokens}")
    if recorded.outputs_per_frame < needed.outputs_per_frame:
        warn(
            f"the head is widened from {recorded.outputs_per_frame} to {needed.outputs_per_frame} "
            "outputs per frame, to reach train.outputs_per_second. Lower that to keep it."
        )
    outputs = max(recorded.outputs_per_frame, needed.outputs_per_frame)
    return needed.model_copy(update={"outputs_per_frame": outputs})


@contextmanager
def _claim(folder: Path, job: Record, data: Any) -> Iterator[None]:
    """Go on only in an empty folder, or one where no other job has finished an epoch."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is training there") from None
    with held:
        marker, wanted = folder / "job.json", job.model_dump(mode="json") | {"data": data}
        begun = (folder / CHECKPOINT).exists() or (folder / "weights.safetensors").exists()
        if not marker.exists():
            if any(path.name != _LOCK for path in folder.iterdir()):
                raise InputError(f"{folder} is not empty. Choose another --out.")
        elif begun and (change := _change(marker, job, wanted)):
            raise InputError(f"{folder} holds another training ({change}). Choose another --out.")
        write_text(marker, json.dumps(wanted))
        yield


def _change(marker: Path, job: Record, wanted: dict[str, Any]) -> str | None:
    """The stored job is read again, so that keys added by later releases take their defaults."""
    stored = json.loads(marker.read_bytes())
    if ("pretrain" in stored) != ("pretrain" in wanted):
        return "one is a pretraining, and the other is not"
    data = {"data": stored.pop("data")}
    stored = Document(str(marker), stored).validate(type(job)).model_dump(mode="json")
    return next(list_changes(stored | data, wanted), None)

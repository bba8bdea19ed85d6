"""Training or pretraining one architecture on a sweep's data and recipe, without Ray."""

import json
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import torch

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, InputWarning, warn
from branchsweep_base.storage import write_text
from search_space.cuts.cut import check_is_cut
from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from sweeps.config.changes import list_changes
from sweeps.config.sweep import SweepConfig
from sweeps.runs.stopping import stopping_on_signal
from trainers.data.batches import make_batches
from trainers.data.dataset import Dataset, fingerprint_of
from trainers.data.parallel import Progress
from trainers.data.selection import Findings
from trainers.data.text import FIRST_RULES, TextRules
from trainers.data.tokens import Tokens
from trainers.jobs.control import CHECKPOINT
from trainers.jobs.job import Job
from trainers.jobs.outcome import Epoch, Outcome
from trainers.jobs.parent import PARENT
from trainers.jobs.pretraining import SHARED_KEYS, PretrainingEpoch
from trainers.jobs.recipe import Recipe
from trainers.machine.devices import keep_freed_memory
from trainers.machine.launch import refuse_several_processes
from trainers.pretraining.audio import load_audio
from trainers.training.process_group import ProcessGroup, join_process_group
from trainers.trials.cuts import ShowProgress, with_parent
from trainers.trials.preparation import prepare_training_data, teacher_of, with_teacher_frames
from trainers.trials.runner import OnEpoch, run_job

_LOCK = "train.lock"

# Given the job and its data's fingerprint. It yields a function that takes each outcome so far.
Tracker = Callable[[Job, dict[str, Any]], AbstractContextManager[Callable[[Outcome], None]]]


def train_one(
    architecture: Architecture,
    config: SweepConfig,
    folder: Path,
    device: torch.device,
    show: ShowProgress,
    on_epoch: OnEpoch,
    tracker: Tracker | None = None,
) -> Outcome:
    """Train into `folder`, on the very utterances that the sweep's trials had. It can resume.

    Under torchrun every process calls this, and only the first uses the folder and the observers.
    """
    keep_freed_memory()
    processes, device = join_process_group(device)
    if config.parent:
        check_is_cut(config.parent.uncut, architecture, "The architecture")
        refuse_several_processes("train with a parent")
    if earlier := processes.broadcast(_text_rules_in(folder) if processes.is_leader else None):
        config = config.model_copy(update={"data": config.data.with_earlier_text(earlier)})
    data = _prepare(architecture, config, device, show("Computing features"), processes)
    head = _settle_head(architecture.head, config.train.head_for(architecture, len(data.tokens)))
    job = config.job(architecture.replace(head=head), "train")
    fingerprint: dict[str, Any] = data.fingerprint | {"test": data.test_fingerprint}
    if data.text != FIRST_RULES:
        fingerprint["text"] = data.text.model_dump()
    _check_processes(processes, job, data, fingerprint)
    with ExitStack() as stack:
        with processes.propagate_input_errors():
            if processes.is_leader:
                stack.enter_context(_claim(folder, job, fingerprint))
        if config.parent and not Outcome.read(folder):
            given = config.parent, config.data, folder / PARENT, device, show
            data, _ = with_parent(data, *given, heals=bool(job.epochs))
        control = stack.enter_context(
            stopping_on_signal(folder, config.resources.checkpoint_every, processes)
        )
        log = (
            stack.enter_context(tracker(job, fingerprint))
            if tracker and processes.is_leader
            else None
        )

        def report(curve: Sequence[Epoch]) -> None:
            on_epoch(curve)
            if log:
                log(Outcome(curve=tuple(curve)))

        graphs = config.resources.cuda_graphs
        outcome = run_job(job, data, folder, device, report, control, processes, cuda_graphs=graphs)
        if data.parent:  # The model has all that it needs of its parent.
            shutil.rmtree(data.parent)
        if log:
            log(outcome)
        return outcome


def _text_rules_in(folder: Path) -> TextRules | None:
    """Return the rules of a training that has begun in this folder."""
    if not (_has_begun(folder) and (marker := folder / "job.json").is_file()):
        return None
    stored = json.loads(marker.read_bytes())
    if "pretrain" in stored:
        return None
    return TextRules(**stored["data"]["text"]) if "text" in stored["data"] else FIRST_RULES


def _has_begun(folder: Path) -> bool:
    return (folder / CHECKPOINT).exists() or (folder / "weights.safetensors").exists()


def _prepare(
    spec: Architecture,
    config: SweepConfig,
    device: torch.device,
    showing_progress: AbstractContextManager[Progress],
    processes: ProcessGroup,
) -> Dataset:
    """Prepare the data. The leader goes first, so that a shared cache serves the others."""
    inputs = [*config.inputs(), (spec.frontend, spec.stem)]
    recipe = config.job(spec, "train").recipe

    def prepare(progress: Progress = lambda done, total: None) -> Dataset:
        data = prepare_training_data(config.data, recipe, inputs, progress, config.parent)
        return with_teacher_frames(data, teacher_of(config.data, recipe, data), device, progress)

    with processes.propagate_input_errors():
        if processes.is_leader:
            with showing_progress as progress:
                data = prepare(progress)
    with processes.propagate_input_errors():
        data = data if processes.is_leader else prepare()
    return replace(data, gaps=processes.broadcast(data.gaps))  # Each machine's aligner may differ.


def _check_processes(
    processes: ProcessGroup, job: Job, data: Dataset, fingerprint: dict[str, Any]
) -> None:
    if processes.size == 1:
        return
    first, *others = processes.all_gather(_describe(job, fingerprint))
    for rank, other in enumerate(others, start=1):
        if change := next(list_changes(first, other), None):
            raise InputError(f"rank {rank} was given another training than rank 0 ({change})")
    batches = make_batches(data.train, job.recipe.batch_seconds, None, job.architecture.frontend)
    if (usual := len(data.train) / len(batches)) < processes.size:
        warn(
            f"a batch holds {usual:.1f} utterances on average, so some of the {processes.size} "
            "processes will be idle. They share each batch: raise train.batch_seconds."
        )


def pretrain_one(
    architecture: Architecture,
    config: SweepConfig,
    folder: Path,
    device: torch.device,
    showing_progress: AbstractContextManager[Progress],
    on_epoch: Callable[[Sequence[PretrainingEpoch]], None],
) -> tuple[list[PretrainingEpoch], dict[str, Any]]:
    """Pretrain into `folder`, and return the curve and what it learned from. It can resume."""
    spec, settings, findings = architecture.replace(head=None), config.pretrain, Findings()
    shared = config.job(spec, "train").recipe.model_dump(include=SHARED_KEYS)
    recipe = Recipe(**shared, epochs=settings.epochs, lr=settings.lr)
    with showing_progress as progress:
        examples = load_audio(config.data, settings, spec, progress, findings)
    job = Job(
        architecture=spec,
        recipe=recipe,
        seed=config.seed,
        epochs=settings.epochs,
        purpose="train",
        pretrain=settings.model_copy(update={"audio": ()}),  # The audio counts by its content.
    )
    data = Dataset(examples, (), {}, (), Tokens.learn(()), normalize_text=False)
    with (
        _claim(folder, job, fingerprint_of(examples)),
        stopping_on_signal(folder, config.resources.checkpoint_every) as control,
    ):
        keep_freed_memory()
        curve = list(run_job(job, data, folder, device, on_epoch, control).pretraining)
    notes = [note for note in findings.notes if note not in findings.cautions]
    seconds = round(sum(example.seconds for example in examples), 2)
    return curve, {"clips": len(examples), "seconds": seconds, "notes": notes}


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


def _describe(job: Job, data: Any) -> dict[str, Any]:
    """Describe a training for comparing it with another. Its teacher is in the data's part."""
    fields = job.model_dump(mode="json", exclude={"recipe": {"teacher"}})
    return fields | {"data": data}


@contextmanager
def _claim(folder: Path, job: Job, data: Any) -> Iterator[None]:
    """Lock the folder for this job. It must be empty, or hold no epoch of another job."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: another process is training there") from None
    with held:
        marker, wanted = folder / "job.json", _describe(job, data)
        if not marker.exists():
            if any(path.name != _LOCK for path in folder.iterdir()):
                raise InputError(f"{folder} is not empty. Choose another --out.")
        elif _has_begun(folder) and (change := _change(marker, job, wanted)):
            raise InputError(f"{folder} holds another training ({change}). Choose another --out.")
        write_text(marker, json.dumps(job.model_dump(mode="json") | {"data": data}))
        yield


def _change(marker: Path, job: Job, wanted: dict[str, Any]) -> str | None:
    """Describe the first difference from the stored job, or return None if there is none.

    The stored job is validated again, so that keys added by later releases take their defaults.
    """
    stored = json.loads(marker.read_bytes())
    if ("pretrain" in stored) != ("pretrain" in wanted):
        return "one is a pretraining, and the other is not"
    data = stored.pop("data")
    # An older pretraining recorded neither of these.
    stored = {"epochs": stored["recipe"]["epochs"], "purpose": job.purpose} | stored
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        earlier = Document(str(marker), stored).validate(Job)
    return next(list_changes(_describe(earlier, data), wanted), None)

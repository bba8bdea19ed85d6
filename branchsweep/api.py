"""The Python API of the commands that train. It gives the lower packages their observers."""

import json
import os
import shlex
import time
import warnings
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from branchsweep.cli.output import err, print_device, progress_bar
from branchsweep.cli.progress import (
    SweepProgress,
    print_epoch,
    print_pilot_epoch,
    print_pretraining_epoch,
)
from branchsweep.cli.views import print_plan
from branchsweep_base.errors import FieldError, InputError, InputWarning, warn
from search_space.specs.architecture import Architecture
from search_space.specs.files import ArchitectureSource, load_architecture
from search_space.specs.head import check_head_streams
from sweeps.config.sweep import SweepConfig, SweepSource, load_sweep
from sweeps.config.tracking import is_database
from sweeps.results.results import Results, load_results
from trainers.jobs.pretraining import SHARED_KEYS
from trainers.machine.device_names import read_device_name
from trainers.machine.launch import current_launch, refuse_several_processes
from trainers.machine.libraries import require_torch

if TYPE_CHECKING:
    from sweeps.plans.plan import Plan

# torch, Ray and MLflow take seconds to import, so they wait until the user's files are checked.

Folder = str | os.PathLike[str]
DEMO = Path(__file__).parent / "demo" / "sweep.yaml"
_FEATURES, _TEACHER = "Computing features", "Running the teacher"


def sweep_folder(config: SweepConfig, out: Folder | None) -> Path:
    return Path(out) if out is not None else Path("runs", config.name)


def _with_device(overrides: Sequence[str], device: str | None) -> list[str]:
    """Return the overrides, with any `device` added as `resources.device`."""
    if device is None:
        return list(overrides)
    return [*overrides, f"resources.device={read_device_name(device)}"]


def _checked_store(config: SweepConfig) -> str | None:
    """Return the URI of the user's MLflow store. Refuse a database of another MLflow version."""
    if (uri := config.tracking.chosen_uri()) and is_database(uri):
        from dashboards.tracking.schema import check_schema_if_up

        check_schema_if_up(uri)
    return uri


def _announce_exports(config: SweepConfig) -> None:
    exports = config.target and config.target.runtime == "onnxruntime" and not config.ablation
    if exports and "rtf" in config.cost_model().measured:
        err.print(
            "A new target's forecast needs some models exported and timed, which takes minutes. "
            "`branchsweep profile` does that once, for all runs."
        )


def check_sweep(
    file_or_mapping: SweepSource,
    *,
    overrides: Sequence[str] = (),
    device: str | None = None,
    pilot: bool = False,
) -> dict[str, Any]:
    """Validate a sweep, and describe its data, its space and how long it should take.

    With `pilot`, also train a model briefly, to see whether the recipe will tell designs apart.
    """
    config = load_sweep(file_or_mapping, _with_device(overrides, device))
    _checked_store(config)
    require_torch()
    from sweeps.plans import plan_sweep

    _announce_exports(config)
    with progress_bar(_FEATURES) as progress:
        plan = plan_sweep(config, progress)
    report = plan.summary() | plan.estimate()
    if pilot:
        with progress_bar(_TEACHER) as progress:
            report["pilot"] = plan.pilot(print_pilot_epoch, progress)
    return report


def run_sweep(
    file_or_mapping: SweepSource,
    out: Folder | None = None,
    *,
    overrides: Sequence[str] = (),
    device: str | None = None,
    retry_failed: bool = False,
) -> Results:
    """Start, resume, extend or change a sweep in `out`, which is `runs/<name>` by default.

    Trials that the machine failed are always tried again. With `retry_failed`, all failed ones are.
    """
    started, config = time.monotonic(), load_sweep(file_or_mapping, _with_device(overrides, device))
    folder, uri = sweep_folder(config, out), _checked_store(config)
    require_torch()
    from sweeps.plans import plan_sweep
    from sweeps.runs.opening import IncomparableError

    _announce_exports(config)
    with progress_bar(_FEATURES) as progress:
        plan = plan_sweep(config, progress, folder)
    try:
        return _run(plan, folder, uri, started, retry_failed)
    except IncomparableError as error:
        if not error.teaches:
            raise
        advice = _warm_start(file_or_mapping, overrides, config, folder)
        raise InputError(f"{error} This one learns from the results so far:\n  {advice}") from None


def _warm_start(
    source: SweepSource, overrides: Sequence[str], config: SweepConfig, folder: Path
) -> str:
    """Return the command, or for a mapping the call, that starts a sweep from this folder's."""
    folder = folder.resolve()
    names = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    out = str(next(name for name in names if not name.exists()))
    earlier = json.dumps(list(map(str, [*config.search.warm_start, folder])), ensure_ascii=False)
    changes = [*overrides, f"search.warm_start={earlier}"]
    changes += ["search.strategy=auto"] * (config.search.strategy != "auto")
    if not isinstance(source, str | os.PathLike):
        return f"run_sweep(sweep, {out!r}, overrides={changes!r})"
    options = (word for change in changes for word in ("--set", change))
    return shlex.join(["branchsweep", "run", os.fspath(source), "--out", out, *options])


def _run(plan: "Plan", folder: Path, uri: str | None, started: float, retry: bool) -> Results:
    """Run a plan, with the terminal and MLflow as its observers."""
    print_plan(plan.summary(), err)
    with progress_bar(_TEACHER) as progress:
        plan.bench.run_teacher(plan.data, progress)  # The sweep then finds the frames cached.
    from dashboards.tracking.background import BackgroundMirror
    from sweeps.runs.sweep import run_plan

    with BackgroundMirror(uri, folder) as mirror, SweepProgress() as terminal:
        results = run_plan(
            plan, folder, started, [terminal, mirror], retry_failed=retry, show=progress_bar
        )
    if mirror.link:
        err.print(f"Tracked at {mirror.link}")
    return results


def _run_baselines(config: SweepConfig, inputs: Any, folder: Path) -> Results:
    started, uri = time.monotonic(), _checked_store(config)
    require_torch()
    from sweeps.plans.fixed import plan_baselines

    with progress_bar(_FEATURES) as progress:
        plan = plan_baselines(config, inputs, progress)
    return _run(plan, folder, uri, started, retry=False)


def run_demo(
    out: Folder | None = None, *, overrides: Sequence[str] = (), device: str | None = None
) -> Results:
    """Run the bundled sweep on the bundled synthetic speech."""
    return run_sweep(DEMO, out, overrides=overrides, device=device)


def validate_sweep(
    folder: Folder,
    config: SweepSource,
    out: Folder | None = None,
    *,
    controls: int = 1,
    overrides: Sequence[str] = (),
    device: str | None = None,
) -> dict[str, Any]:
    """Retrain a sweep's finalists, and random controls of their cost, under a longer recipe.

    Returns how well the proxy, and cost alone, ranked them. The trainings are kept in `out`, which
    is `validation` in the sweep's folder by default.
    """
    if controls < 0:
        raise InputError(f"controls: expected 0 or more, got {controls}")
    results = load_results(folder)
    head = results.scored[0].architecture.head if results.scored else None
    full = load_sweep(config, _with_device(overrides, device), head=head)
    if results.config.parent or full.parent:
        raise InputError(
            "`validate` is for proxies. A cut is scored as it is shipped, so it has no proxy."
        )
    if results.is_ablation or full.ablation:
        raise InputError("`validate` is for sweeps. Run the ablation again with the longer recipe.")
    # A stored plugin path is never run: the longer recipe's file names any that are needed.
    proxy = load_sweep(results.config.as_sweep() | {"plugins": ()})
    from sweeps.runs.validation import validate

    place = Path(out) if out is not None else results.folder / "validation"
    # Nor are a stored corpus's commands, unless that file allows them.
    own = {"allow_commands": full.data.allow_commands, "cache_dir": full.data.cache_dir}
    proxy = proxy.model_copy(
        update={key: getattr(full, key) for key in ("resources", "tracking", "plugins")}
        | {"data": proxy.data.model_copy(update=own)}
    )
    return validate(results, proxy, full, place, controls, _run_baselines)


def _load_training(
    architecture: ArchitectureSource,
    config: SweepSource,
    seed: int | None,
    overrides: Sequence[str],
    *,
    pretraining: bool = False,
) -> tuple[Architecture, SweepConfig]:
    overrides = [*overrides, *([] if seed is None else [f"seed={seed}"])]
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        load_sweep(config, overrides)  # Its plugins may define the architecture's blocks.
    spec = load_architecture(architecture)
    sweep = load_sweep(config, overrides, head=spec.head)
    if (
        isinstance(architecture, str | os.PathLike)
        and Path(architecture, "weights.safetensors").is_file()
    ):
        if sweep.parent:
            raise InputError(
                f"{architecture}: with `parent`, a cut starts from the parent's weights and not "
                "from a folder's. Give its architecture.yaml, or remove `parent` to go on from "
                "the folder."
            )
        recipe = sweep.train.model_copy(
            update={"init": sweep.train.init or Path(architecture).resolve()}
        )
        sweep = sweep.model_copy(update={"train": recipe})
    # What the file records wins over the sweep file, and an override wins over both.
    typed = [override.partition("=")[0].strip() + "." for override in overrides]
    recorded = {k: v for k, v in spec.train if not f"train.{k}.".startswith(tuple(typed))}
    spec = spec.replace(train=recorded)
    unsettled = sweep.train.options.keys() - recorded.keys()
    if pretraining:
        unsettled &= SHARED_KEYS
    if unsettled:
        key = min(unsettled)
        raise InputError(
            f"train.{key}: has several values, and the architecture records none. Choose one with "
            f"--set train.{key}=VALUE."
        )
    return spec, sweep


def train(
    architecture: ArchitectureSource,
    config: SweepSource,
    out: Folder,
    *,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
) -> dict[str, Any]:
    """Train one architecture with a sweep's data and recipe, and save the model in `out`.

    If `architecture` is a model folder, training starts from its weights. Returns the error rates
    on dev, in the architecture's mode, and on any test sets. The run is logged to MLflow if a store
    is named. Under torchrun, every process calls this and they share the work.
    """
    spec, sweep = _load_training(architecture, config, seed, _with_device(overrides, device))
    if spec.chunk_frames:
        try:
            check_head_streams(sweep.train.head)
        except FieldError as error:
            raise InputError(f"train.head: {error}") from None
    epochs, uri = sweep.job(spec, "train").epochs, None
    try:
        uri = _checked_store(sweep)
    except InputError as error:  # The variable may be meant for another program.
        warn(f"{error} This training is not logged.")
    require_torch()
    from sweeps.runs.single import train_one
    from trainers.machine.devices import describe_device, running_on

    def tracker(job: Any, data: dict[str, Any]) -> Any:
        from dashboards.tracking.training import TrainingLog

        return TrainingLog(str(uri), sweep, Path(out), job, data)

    with running_on(sweep.resources.wanted_device) as chosen:
        used = describe_device(chosen)
        if current_launch().rank == 0:
            print_device(used)
        outcome = train_one(
            spec,
            sweep,
            Path(out),
            chosen,
            progress_bar,
            lambda curve: print_epoch(curve, spec.mode, epochs),
            tracker if uri else None,
        )
    last = outcome.scores
    report: dict[str, Any] = {"id": spec.id, "mode": spec.mode, **last.dev[spec.mode].model_dump()}
    if outcome.tests:
        report["test_wer"] = next(iter(outcome.tests.values())).wer
        report["tests"] = {name: score.model_dump() for name, score in outcome.tests.items()}
    return report | {
        "head": sweep.train.head,
        "seed": sweep.seed,
        "epochs": len(outcome.curve),
        "train_seconds": outcome.seconds,
        **used,
    }


def pretrain(
    architecture: ArchitectureSource,
    config: SweepSource,
    out: Folder,
    *,
    seed: int | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
) -> dict[str, Any]:
    """Pretrain an encoder as wav2vec 2.0 does, without transcripts, and save it in `out`.

    Give that folder to `train` to fine-tune it. Returns the last epoch's losses and codebook use.
    """
    refuse_several_processes("pretrain")
    overrides = _with_device(overrides, device)
    spec, sweep = _load_training(architecture, config, seed, overrides, pretraining=True)
    require_torch()
    from sweeps.runs.single import pretrain_one
    from trainers.machine.devices import describe_device, running_on

    settings = sweep.pretrain
    with running_on(sweep.resources.wanted_device) as chosen:
        print_device(used := describe_device(chosen))
        curve, audio = pretrain_one(
            spec,
            sweep,
            Path(out),
            chosen,
            progress_bar(_FEATURES),
            lambda curve: print_pretraining_epoch(curve, settings),
        )
    return {
        **{"id": spec.id, "seed": sweep.seed, "epochs": len(curve), "audio": audio},
        **curve[-1].model_dump(mode="json", exclude={"seconds"}),
        **{"collapsed": curve[-1].has_collapsed(settings), "train_seconds": curve[-1].seconds},
        **used,
    }

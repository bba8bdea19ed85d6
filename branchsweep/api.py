"""The Python names of the commands that train. They hand the lower packages their observers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from branchsweep.cli.output import err, progress_bar
from branchsweep.cli.progress import SweepProgress, print_epoch
from branchsweep.cli.views import print_plan
from search_space.specs.files import ArchitectureSource, load_architecture
from sweeps.config.sweep import SweepConfig, SweepSource, load_sweep
from sweeps.ledger.results import Results

# torch, Ray and MLflow take seconds to import, so they wait until the user's files are checked.

Folder = str | os.PathLike[str]
DEMO = Path(__file__).parent / "demo" / "sweep.yaml"
_FEATURES = "Computing features"


def sweep_folder(config: SweepConfig, out: Folder | None) -> Path:
    return Path(out) if out is not None else Path("runs", config.name)


def check_sweep(file_or_mapping: SweepSource, *, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Validate a sweep, and describe its data, its space and how long it should take."""
    config = load_sweep(file_or_mapping, overrides)
    config.tracking.chosen_uri()
    from sweeps.plan import plan_sweep

    with progress_bar(_FEATURES) as progress:
        plan = plan_sweep(config, progress)
    return plan.summary() | plan.estimate()


def run_sweep(
    file_or_mapping: SweepSource, out: Folder | None = None, *, overrides: Sequence[str] = ()
) -> Results:
    """Start, resume or extend a sweep in `out`, which is `runs/<name>` by default."""
    config = load_sweep(file_or_mapping, overrides)
    folder, uri = sweep_folder(config, out), config.tracking.chosen_uri()
    from sweeps.plan import plan_sweep

    with progress_bar(_FEATURES) as progress:
        plan = plan_sweep(config, progress)
    print_plan(plan.summary(), err)
    from dashboards.tracking.background import BackgroundMirror
    from sweeps.sweep import run_plan

    with BackgroundMirror(uri, folder) as mirror, SweepProgress() as terminal:
        results = run_plan(plan, folder, [terminal, mirror])
    if mirror.link:
        err.print(f"Tracked at {mirror.link}")
    return results


def run_demo(out: Folder | None = None, *, overrides: Sequence[str] = ()) -> Results:
    """Run the bundled sweep on the bundled synthetic speech."""
    return run_sweep(DEMO, out, overrides=overrides)


def train(
    architecture: ArchitectureSource,
    config: SweepSource,
    out: Folder,
    *,
    seed: int | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    """Train one architecture with a sweep's data and recipe, and save the model in `out`.

    If `architecture` is a model folder, training starts from its weights. Returns the error rates
    on dev, in the architecture's mode, and on any test sets.
    """
    # The sweep file comes first, since its plugins may define the architecture's blocks.
    sweep = load_sweep(config, [*overrides, *([] if seed is None else [f"seed={seed}"])])
    spec = load_architecture(architecture)
    if (
        isinstance(architecture, str | os.PathLike)
        and Path(architecture, "weights.safetensors").is_file()
    ):
        recipe = sweep.train.model_copy(
            update={"init": sweep.train.init or Path(architecture).resolve()}
        )
        sweep = sweep.model_copy(update={"train": recipe})
    from sweeps.single import train_one

    outcome = train_one(
        spec,
        sweep,
        Path(out),
        progress_bar(_FEATURES),
        lambda curve: print_epoch(curve, spec.mode, sweep.train.epochs),
    )
    last = outcome.curve[-1]
    report: dict[str, Any] = {"id": spec.id, "mode": spec.mode, **last.dev[spec.mode].model_dump()}
    if outcome.tests:
        report["test_wer"] = next(iter(outcome.tests.values())).wer
        report["tests"] = {name: score.model_dump() for name, score in outcome.tests.items()}
    return report | {
        "seed": sweep.seed,
        "epochs": len(outcome.curve),
        "train_seconds": last.seconds,
    }

"""Commands that set a sweep up and run it."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli.output import AsJson, Device, Overrides, err, out, print_json

SweepFile = Annotated[
    Path, typer.Argument(metavar="SWEEP.yaml", help="The sweep file.", show_default=False)
]
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The sweep folder. Default: runs/NAME.")
]


def demo(
    folder: Out = None, overrides: Overrides = None, device: Device = None, as_json: AsJson = False
) -> None:
    """Run a small sweep on bundled synthetic speech."""
    from branchsweep.api import DEMO

    err.print("The demo's speech is synthetic (espeak-ng), so its WERs say nothing of real speech.")
    run(DEMO, folder, overrides, device, as_json=as_json)


def init(
    data: Annotated[
        Path | None, typer.Option(help="Your corpus. Default: the demo's synthetic speech.")
    ] = None,
    path: Annotated[Path, typer.Option("-o", "--out", help="The file to write.")] = Path(
        "sweep.yaml"
    ),
    parent: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A model folder, to search its cuts.")
    ] = None,
    from_architecture: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="ARCH",
            help="A preset, an architecture file, a model folder or a toolkit's config, to search "
            "its neighbours.",
        ),
    ] = None,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="With --from, write an ablation of its parts instead.")
    ] = False,
    for_runtime: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="RUNTIME", help="sherpa or sherpa-streaming: every model fits it."
        ),
    ] = None,
) -> None:
    """Write a commented sweep file that suits your corpus and this machine."""
    from branchsweep.template import init_sweep

    init_sweep(
        path,
        data,
        parent=parent,
        from_architecture=from_architecture,
        ablate=ablate,
        for_runtime=for_runtime,
    )
    quoted = shlex.quote(str(path))
    out.print(f"Wrote {path}. Edit it, then:")
    out.print(
        f"  branchsweep check {quoted}{' --pilot' * (not parent)}\n  branchsweep run {quoted}"
    )


def check(
    file: SweepFile,
    overrides: Overrides = None,
    device: Device = None,
    as_json: AsJson = False,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Also train one model briefly, and judge the recipe.")
    ] = False,
) -> None:
    """Validate a sweep, and report its data, its space and how long it should take."""
    from branchsweep.api import check_sweep
    from branchsweep.cli.views import print_estimate, print_pilot, print_plan

    report = check_sweep(file, overrides=overrides or (), device=device, pilot=pilot)
    if as_json:
        return print_json(report)
    print_plan(report, out)
    print_estimate(report, out)
    return print_pilot(report["pilot"], out) if pilot else None


def run(
    file: SweepFile,
    folder: Out = None,
    overrides: Overrides = None,
    device: Device = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Try every failed trial again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start, resume, extend or change a sweep or an ablation."""
    from branchsweep.api import run_sweep
    from branchsweep.cli.views import print_cautions, print_findings, print_next_steps
    from dashboards.phrases import describe_status

    results = run_sweep(
        file, folder, overrides=overrides or (), device=device, retry_failed=retry_failed
    )
    console = err if as_json else out
    console.print()
    print_cautions(results, console)
    console.print(f"{describe_status(results)}\n")
    print_findings(results, console)
    if as_json:
        print_json(results.report())
    if results.state.gave_up:
        err.print(f"error: {results.state.ending}", style="red")
        err.print(
            f"Tracebacks are in {results.folder / 'jobs'}. A new run goes on with new trials, and "
            "those that the machine failed. With --retry-failed it tries all of these again."
        )
        raise typer.Exit(1)
    if not results.scored:
        if results.entries and all(entry.status == "failed" for entry in results.entries):
            err.print(f"error: every trial failed. Tracebacks are in {results.folder / 'jobs'}.")
        else:
            err.print(f"error: no trial has completed within the limits; {results.state.ending}")
        raise typer.Exit(1)
    console.print()
    print_next_steps(results, console)


def validate(
    sweep: Annotated[Path, typer.Argument(metavar="DIR", help="A finished sweep's folder.")],
    config: Annotated[
        Path, typer.Option(metavar="FULL.yaml", help="Gives the longer recipe and its data.")
    ],
    controls: Annotated[int, typer.Option(min=0, help="Random controls for each finalist.")] = 1,
    folder: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Default: DIR/validation.")
    ] = None,
    overrides: Overrides = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Test the proxy: retrain finalists and random controls under a longer recipe."""
    from branchsweep.api import validate_sweep
    from branchsweep.cli.views import print_validation

    report = validate_sweep(
        sweep, config, folder, controls=controls, overrides=overrides or (), device=device
    )
    return print_json(report) if as_json else print_validation(report, out)

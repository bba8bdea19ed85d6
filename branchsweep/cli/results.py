"""Commands that read a sweep folder."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from branchsweep.cli.output import AsJson, Force, Plugins, err, load_plugins, out, print_json
from branchsweep_base.errors import InputError
from branchsweep_base.garbage import RARELY, gc_threshold
from branchsweep_base.outputs import check_output

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.", show_default=False)]

Objectives = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="View it by others, such as cer,params. It stays as it is."),
]
_LISTED_ROWS, _LISTED_INCIDENTS = 300, 10


@gc_threshold(RARELY)
def show(
    folder: Folder,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the trials as CSV.")] = False,
    objectives: Objectives = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """List a sweep's trials and its front, also while it runs."""
    from branchsweep.cli.views import points_table, print_cautions, print_findings
    from dashboards.phrases import describe_method, describe_status
    from dashboards.tables import to_csv
    from sweeps.results.reports import trial_columns
    from sweeps.results.results import load_results

    if as_csv and as_json:
        raise InputError("choose one of --csv and --json")
    load_plugins(plugins)
    results = load_results(folder, objectives)
    if as_json:
        print_json(results.report())
    elif as_csv:
        rows = [
            row
            | {
                "architecture": json.dumps(row["architecture"]),
                "over_limits": " ".join(row["over_limits"]),
            }
            for row in results.trial_rows()
        ]
        print(to_csv(rows, trial_columns(results)), end="")
    else:
        print_cautions(results, out)
        out.print(*filter(None, [describe_status(results), describe_method(results)]), "", sep="\n")
        points = results.points[-_LISTED_ROWS:]
        is_any_over = not all(map(results.is_within_limits, points))
        title = f"Trainings (* is on the front{', ! is over a limit' * is_any_over})"
        out.print(points_table(results, points, title, listing=True))
        if hidden := len(results.points) - len(points):
            out.print(f"{hidden:,} earlier rows are not shown. --csv and --json have them all.")
        for incident in results.state.incidents[-_LISTED_INCIDENTS:]:
            out.print(f"Trial {incident.trial}: {incident.text}")
        for change in results.history.changes:
            out.print(f"Changed after {change.kept} training(s):", *change.edits, sep="\n  ")
        out.print()
        print_findings(results, out)


@gc_threshold(RARELY)
def best(
    folder: Folder,
    max_gflops: Annotated[float | None, typer.Option(help="At the sweep's audio_seconds.")] = None,
    max_params: Annotated[float | None, typer.Option(metavar="N", help="Such as 5e6.")] = None,
    max_memory: Annotated[
        float | None, typer.Option(metavar="MB", help="Of weights and activations.")
    ] = None,
    max_rtf: Annotated[float | None, typer.Option(help="The measured real-time factor.")] = None,
    max_latency_ms: Annotated[float | None, typer.Option(help="The wait for audio.")] = None,
    max_wer: Annotated[
        float | None,
        typer.Option(help="A fraction, such as 0.25. Picks the cheapest model that meets it."),
    ] = None,
    within: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="Such as 5%. Picks the cheapest model whose error is at most that share above "
            "the parent's, or else above the lowest.",
        ),
    ] = None,
    more_limits: Annotated[
        list[str] | None,
        typer.Option("--max", metavar="COST=X", help="A limit on any cost, such as a plugin's."),
    ] = None,
    trial: Annotated[int | None, typer.Option(help="Take this trial instead.")] = None,
    mode: Annotated[str | None, typer.Option(help="Of --trial: full or cgmlp_only.")] = None,
    path: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="ARCH.yaml", help="Write its file.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Copy its trained weights to a model folder.")
    ] = None,
    scale_to: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Resize it, untested, to such as 30M or 20gflops."),
    ] = None,
    depth: Annotated[int | None, typer.Option(help="Of --scale-to: the number of layers.")] = None,
    width_only: Annotated[
        bool, typer.Option("--width-only", help="Of --scale-to: keep depth and stem at any size.")
    ] = False,
    objectives: Objectives = None,
    force: Force = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Pick the lowest error within limits, and write its architecture file or its model."""
    from branchsweep.cli.views import (
        print_cautions,
        print_pick,
        print_scaled,
        print_unconfirmed,
        print_written,
    )
    from dashboards.phrases import describe_stop
    from search_space.spaces.targets import Target
    from search_space.specs.files import ARCHITECTURE_FILE
    from sweeps.results.results import load_results
    from sweeps.results.scaled import Scaled

    if (depth is not None or width_only) and scale_to is None:
        raise InputError("--depth and --width-only shape a scaled model. Give --scale-to as well.")
    if model and scale_to is not None:
        raise InputError(
            "a scaled architecture has no trained weights, so choose one of --model and "
            "--scale-to. Write the scaled one with -o, and train it."
        )
    if path:
        check_output(path, ARCHITECTURE_FILE, force=force, inputs=plugins or ())
    target = None if scale_to is None else Target.parse(scale_to)
    load_plugins(plugins)
    results = load_results(folder, objectives)
    given = {"max_gflops": max_gflops, "max_params": max_params, "max_wer": max_wer}
    given |= {"max_memory": max_memory, "max_rtf": max_rtf, "max_latency_ms": max_latency_ms}
    limits = _add_limits({k: v for k, v in given.items() if v is not None}, more_limits or ())
    if within is not None:
        limits["within"] = _read_share(within)
    if (trial is not None and limits) or (trial is None and mode):
        raise InputError("give either limits, or --trial and perhaps its --mode")
    point = results.best(**limits) if trial is None else results.point(trial, mode or "full")
    print_cautions(results, err if as_json else out)
    judged: dict[str, object] = {"learned": results.learned, "cautions": results.cautions}
    judged |= {"decided_by": results.decided_by}
    if point.entry.status == "stopped":
        err.print(f"Trial {trial} was stopped {describe_stop(point.entry)}.")
    elif results.status != "finished" and trial is None:
        err.print(f"The sweep is {results.status}, so this is the best so far.")
    if over := results.over_limits(point.entry, point.mode):
        err.print(f"Trial {point.trial} is over the sweep's limit on {', '.join(over)}.")
    print_unconfirmed(results, err)
    shape = {"depth": depth, "width_only": width_only}
    scaled = Scaled.of(point, target, results.audio_seconds, **shape) if target else None
    saved = point.save_model(model, sweep=folder) if model else None
    # A model folder has its architecture file already.
    if path and not (model and path.resolve() == (model / "architecture.yaml").resolve()):
        (scaled or point).save(path, force=force)
    rivals = results.scored if point in results.scored else []  # Others would not compare.
    baselines = [other for other in rivals if other.baseline and other != point]
    if as_json and scaled:
        return print_json(scaled.report() | judged)
    if as_json:
        others = {"baselines": baselines, "ties": results.ties(point)}
        rows = {key: [one.front_row() for one in points] for key, points in others.items()}
        weights = {"model": asdict(saved)} if saved else {}
        pick = point.front_row() | {"architecture": point.spec}
        return print_json(pick | rows | weights | judged)
    print_pick(results, point, baselines, "Proxy" if scaled else "Architecture", out)
    if scaled:
        print_scaled(scaled, out)
    return print_written(folder, path, saved, out)


def _read_share(text: str) -> float:
    number, percent, rest = text.partition("%")
    try:
        share = float(number + rest) / (100 if percent else 1)
    except ValueError:
        raise InputError(f"--within {text}: expected a share, such as 5% or 0.05") from None
    if share >= 1 and not percent:
        raise InputError(f"--within {text}: for {text.strip()} percent, give {text.strip()}%")
    return share


def _add_limits(limits: dict[str, float], typed: Sequence[str]) -> dict[str, float]:
    """Add each `--max COST=X` to the limits that have options of their own."""
    for text in typed:
        name, _, number = text.partition("=")
        if (key := f"max_{name.strip()}") in limits:
            raise InputError(f"--max {text}: {name} has a limit already. Keep one of the two.")
        try:
            limits[key] = float(number)
        except ValueError:
            raise InputError(f"--max {text}: expected COST=NUMBER, such as gflops=0.5") from None
    return limits


def hypotheses(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep or a model folder.")],
    path: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="Where to write.")],
    trial: Annotated[int | None, typer.Option(help="Default: the best.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write references and hypotheses as Kaldi text and sclite trn."""
    from sweeps.results.hypotheses import write_hypotheses

    written = list(map(str, write_hypotheses(folder, path, trial=trial, force=force)))
    if as_json:
        return print_json({"folders": written})
    return out.print("Wrote ref.text, hyp.text, ref.trn and hyp.trn in:", *written, sep="\n  ")


def clean(
    folder: Folder,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove it without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove the weights of a finished sweep's beaten trials, and keep every result."""
    from sweeps.results.cleaning import clean_sweep

    console = err if as_json else out

    def describe(report: dict[str, Any]) -> None:
        trials, megabytes = ", ".join(map(str, report["trials"])), report["bytes"] / 1e6
        console.print(
            f"{megabytes:,.1f} MB can go: the weights or checkpoints of trial(s) {trials}.\n"
            "Their results stay. Without weights, `best --model` cannot give them, and a later "
            "test set cannot score them."
        )

    def approve(report: dict[str, Any]) -> bool:
        describe(report)
        return yes or (sys.stdin.isatty() and typer.confirm("Remove them?", err=True))

    report = clean_sweep(folder, dry_run=dry_run, approve=approve)
    if not report["files"]:
        console.print("No beaten trial has weights to remove.")
    elif dry_run:
        describe(report)
    elif report["removed"]:
        console.print(f"Removed {len(report['files']):,} file(s).")
    else:
        console.print("Nothing was removed. --yes removes them without asking.")
    if as_json:
        print_json(report)

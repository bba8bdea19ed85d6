"""Commands that read a sweep folder."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from branchsweep.cli.output import AsJson, err, out, print_json
from search_space.inputs.errors import InputError

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.", show_default=False)]


def show(
    folder: Folder,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the trials as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a sweep's trials and its front, also while it runs."""
    from branchsweep.cli.views import describe_status, points_table, print_findings
    from dashboards.tables import to_csv
    from sweeps.ledger.results import TRIAL_COLUMNS, load_results

    if as_csv and as_json:
        raise InputError("choose one of --csv and --json")
    results = load_results(folder)
    if as_json:
        print_json(results.report())
    elif as_csv:
        rows = [
            row | {"architecture": json.dumps(row["architecture"])} for row in results.trial_rows()
        ]
        print(to_csv(rows, TRIAL_COLUMNS), end="")
    else:
        out.print(f"{describe_status(results)}\n")
        out.print(points_table(results, results.points, "Trainings (* is on the front)"))
        out.print()
        print_findings(results, out)


def best(
    folder: Folder,
    max_gflops: Annotated[float | None, typer.Option(help="At the sweep's audio_seconds.")] = None,
    max_params: Annotated[float | None, typer.Option(metavar="N", help="Such as 5e6.")] = None,
    max_memory: Annotated[float | None, typer.Option(metavar="MB")] = None,
    max_rtf: Annotated[float | None, typer.Option(help="The measured real-time factor.")] = None,
    max_wer: Annotated[
        float | None,
        typer.Option(help="A fraction, such as 0.25. Picks the cheapest model that meets it."),
    ] = None,
    path: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="ARCH.yaml", help="Write its file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Pick the lowest WER within limits, and write its architecture file."""
    from branchsweep.cli.views import compare, print_points, print_unconfirmed, train_command
    from sweeps.ledger.results import load_results

    results = load_results(folder)
    point = results.best(max_gflops, max_params, max_wer, max_memory, max_rtf)
    if results.status != "finished":
        err.print(f"The sweep is {results.status}, so this is the best so far.")
    print_unconfirmed(results, err)
    if path:
        point.save(path)
    baselines = [other for other in results.scored if other.baseline and other != point]
    if as_json:
        others = {"baselines": baselines, "ties": results.ties(point)}
        rows = {key: [one.front_row() for one in points] for key, points in others.items()}
        return print_json(point.front_row() | {"architecture": point.spec} | rows)
    print_points(results, [point], f"Architecture {point.id}", out)
    for tie in results.ties(point):
        name = f"trial {tie.trial} ({results.title_of(tie.entry)}, {tie.mode})"
        out.print(f"Cheaper, and not shown to be worse: {name}\n  {compare(tie, point, results)}")
    for baseline in baselines:
        out.print(f"Against {baseline.baseline}: {compare(point, baseline, results)}")
    hint = f"Wrote {path}. Train it:\n  {train_command(path, folder)}" if path else ""
    return out.print(f"\n{hint or 'Add -o best.yaml to write its architecture file.'}")


def table(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished ablation's folder.")],
    form: Annotated[Literal["markdown", "csv", "latex"], typer.Option("--format")] = "markdown",
) -> None:
    """Print an ablation's comparisons as Markdown, CSV or LaTeX."""
    from dashboards.comparisons import comparison_table
    from sweeps.ledger.results import load_results

    print(comparison_table(load_results(folder), form), end="")


def hypotheses(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep or a model folder.")],
    path: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="Where to write.")],
    trial: Annotated[int | None, typer.Option(help="Default: the best.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write references and hypotheses as Kaldi text and sclite trn."""
    from sweeps.ledger.hypotheses import write_hypotheses

    written = list(map(str, write_hypotheses(folder, path, trial=trial)))
    if as_json:
        return print_json({"folders": written})
    return out.print("Wrote ref.text, hyp.text, ref.trn and hyp.trn in:", *written, sep="\n  ")


def ui(
    folder: Folder,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 5000.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve the sweep in MLflow, on this machine only, and print a link to its front."""
    from dashboards.tracking.ui import serve_ui

    err.print("Starting MLflow. Ctrl-C stops it.")
    with serve_ui(folder, port) as served:
        print(json.dumps({"url": served.url}) if as_json else served.url, flush=True)
        served.process.wait()
    raise typer.Exit(1)

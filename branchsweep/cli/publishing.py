"""Commands that make pages, figures and tables of sweeps."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from branchsweep.cli.output import AsJson, Force, Plugins, load_plugins, out, print_json
from branchsweep.cli.results import Folder, Objectives

Folders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Sweep folders.")]


def compare(
    folders: Folders,
    path: Annotated[Path, typer.Option("-o", "--out", help="The page.")] = Path("compare.html"),
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Overlay several sweeps' fronts on one page."""
    from dashboards.pages.overlay import compare_sweeps

    report = compare_sweeps(folders, path, force=force)
    if as_json:
        return print_json(report)
    error = report["metric"]
    for sweep in report["sweeps"]:
        row, left = sweep["lowest"], sweep["unconfirmed"]
        line = f"{sweep['folder']}: {len(sweep['front'])} on the front; lowest dev {error.upper()} "
        line += f"{row[error]:.1%} at {row['gflops']:.3g} GFLOPs, by {row['seeds']} seed(s)"
        if left:
            line += f"; {len(left)} not confirmed, down to {min(one[error] for one in left):.1%}"
        out.print(line)
    return out.print(f"Wrote {path}")


def plot(
    folders: Folders,
    path: Annotated[
        Path, typer.Option("-o", "--out", metavar="FILE", help="A .pdf, .svg or .png.")
    ] = Path("front.pdf"),
    split: Annotated[str, typer.Option(metavar="NAME", help="dev, or a test set.")] = "dev",
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="TEXT", help="A name in the legend, once for each folder."),
    ] = None,
    width: Annotated[float, typer.Option(metavar="MM", help="The figure's width.")] = 80,
    force: Force = False,
    objectives: Objectives = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Draw a front, several fronts or an ablation's forest plot, for a paper."""
    from dashboards.paper.plot import plot_sweeps

    load_plugins(plugins)
    report = plot_sweeps(
        folders,
        path,
        objectives=objectives,
        split=split,
        labels=labels or (),
        width_mm=width,
        force=force,
    )
    if as_json:
        return print_json(report)
    return out.print(f"Wrote {path}. For its caption:", *report["notes"], sep="\n  ")


def table(
    folder: Folder,
    form: Annotated[
        Literal["markdown", "csv", "latex"], typer.Option("--format", help="LaTeX needs booktabs.")
    ] = "markdown",
    objectives: Objectives = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Print a sweep's front or an ablation's comparisons as Markdown, CSV or LaTeX."""
    from dashboards.results_table import results_table
    from sweeps.results.results import load_results

    load_plugins(plugins)
    results = load_results(folder, objectives)
    text = results_table(results, form)
    if as_json:
        report = results.report()
        keys = ("comparisons", "caveats") if results.is_ablation else ("front", "baselines")
        return print_json({key: report[key] for key in (*keys, "cautions", "late_tests")})
    return print(text, end="")

"""Several sweeps on one page."""

import os
from collections.abc import Sequence
from typing import Any

from branchsweep_base.errors import InputError, warn
from branchsweep_base.outputs import Kind, write_output
from dashboards.figures.front import fronts_figure
from dashboards.figures.search import hypervolume_figures
from dashboards.overlays import axes_of, check_comparable
from dashboards.pages.render import render
from sweeps.results.results import load_results

Folder = str | os.PathLike[str]
_PAGE = Kind("a page of sweeps", (b"\n<title>Sweeps compared</title>",))


def compare_sweeps(
    folders: Sequence[Folder], out: Folder = "compare.html", *, force: bool = False
) -> dict[str, Any]:
    """Write a page that overlays the sweeps' fronts, in the first one's objectives."""
    sweeps = {os.fspath(folder): load_results(folder) for folder in folders}
    if len(sweeps) < 2:
        raise InputError("expected at least two different folders to compare")
    for caution in (cautions := check_comparable(sweeps)):
        warn(caution)
    axes = axes_of(sweeps)
    lowest = {folder: one.front_in(axes)[-1] for folder, one in sweeps.items()}
    figures = [fronts_figure(sweeps), *hypervolume_figures(sweeps)]
    values = {"sweeps": sweeps, "lowest": lowest, "error": axes[0], "figures": figures}
    page = render("overlay.html", title="Sweeps compared", cautions=cautions, **values)
    write_output(out, page, _PAGE, force=force)
    rows = [
        {"folder": folder, "name": one.name, "best": one.best().front_row()}
        | {"lowest": lowest[folder].front_row(), "front": one.front_rows()}
        | {"unconfirmed": [point.front_row() for point in one.unconfirmed_in(axes)]}
        for folder, one in sweeps.items()
    ]
    return {"page": os.fspath(out), "metric": axes[0], "sweeps": rows, "cautions": cautions}

"""Writing a front, an overlay or a forest plot to a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib

from branchsweep_base.errors import InputError, unknown, warn
from branchsweep_base.outputs import Kind, check_output
from branchsweep_base.storage import atomic_write
from dashboards import comparisons
from dashboards.overlays import check_comparable
from dashboards.paper.forest import forest_plot
from dashboards.paper.fronts import fronts_plot
from dashboards.results_table import front_notes
from sweeps.results.results import load_results

Folder = str | os.PathLike[str]
COLUMN_MM = 80  # Interspeech's column. ICASSP's has 86.
_CREATOR = "branchsweep plot"
_FORMATS = ("pdf", "svg", "png")
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 0.8,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.7,
    "text.parse_math": False,  # Users' names stay text.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",
    "savefig.dpi": 600,
}


def plot_sweeps(
    folders: Folder | Sequence[Folder],
    out: Folder = "front.pdf",
    *,
    objectives: str | Sequence[str] | None = None,
    split: str = "dev",
    labels: Sequence[str] = (),
    width_mm: float = COLUMN_MM,
    force: bool = False,
) -> dict[str, Any]:
    """Draw a sweep's front, several sweeps' fronts, or an ablation's forest plot.

    `out` ends in `.pdf`, `.svg` or `.png`. `split` is `dev` or a test set's name, and `labels` name
    the sweeps in the legend. Returns the file, and the notes that its caption needs.
    """
    path, folders = Path(out), [folders] if isinstance(folders, str | os.PathLike) else folders
    if (form := path.suffix.lower().lstrip(".")) not in _FORMATS:
        raise InputError(f"{path}: expected a name that ends in .pdf, .svg or .png")
    if not 40 <= width_mm <= 400:
        raise InputError(f"width: expected 40 to 400 mm, got {width_mm:g}")
    if not folders:
        raise InputError("expected a sweep folder to plot")
    check_output(path, Kind("a figure", (_CREATOR.encode(),)), force=force)
    found = [load_results(folder, objectives) for folder in folders]
    sweeps = dict(zip(_names(folders, [one.name for one in found], labels), found, strict=True))
    for results in found:
        if split not in (splits := ["dev", *results.settings.data.tests]):
            raise InputError(f"{results.folder}: {unknown('split', split, splits)}")
    first = found[0]
    is_forest = len(found) == 1 and first.is_ablation
    cautions = check_comparable(sweeps) if len(found) > 1 else first.cautions
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        inches = width_mm / 25.4
        figure = (
            forest_plot(first, split, inches) if is_forest else fronts_plot(sweeps, split, inches)
        )
        with atomic_write(path) as scratch:
            figure.savefig(scratch, format=form, metadata={"Creator": _CREATOR})
    for caution in cautions:
        warn(caution)
    notes = [
        f"{name}: {note}" if len(found) > 1 else note
        for name, one in sweeps.items()
        for note in (comparisons.notes(one) if is_forest else front_notes(one))
    ]
    return {"file": os.fspath(out), "notes": notes, "cautions": cautions}


def _names(folders: Sequence[Folder], names: list[str], labels: Sequence[str]) -> list[str]:
    """Return the labels, or else the sweeps' names, or their folders if two have one name."""
    if labels and len(labels) != len(folders):
        raise InputError(
            f"expected a label for each of {len(folders)} folder(s), got {len(labels)}"
        )
    chosen = [*labels] or (names if len(set(names)) == len(names) else [*map(str, folders)])
    if len(set(chosen)) < len(chosen):
        raise InputError("expected different folders, with different labels")
    return chosen

"""An ablation's forest plot. Verdicts differ in shape, so that it reads in grey."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from branchsweep_base.errors import InputError
from dashboards.comparisons import label_of
from dashboards.figures.style import BLUE, GREEN, ORANGE
from dashboards.notices import ablation_faults
from sweeps.results.results import Results

_VERDICTS: dict[str, dict[str, Any]] = {
    "better": {"marker": "<", "color": BLUE},
    "worse": {"marker": ">", "color": ORANGE},
    "equivalent": {"marker": "s", "color": GREEN},
    "unclear": {"marker": "o", "color": "0.25", "markerfacecolor": "white"},
}
_LETTERS_PER_INCH = 7  # Of a label, for each inch of the figure's width.


def forest_plot(results: Results, split: str, inches: float) -> Figure:
    if not results.compared:
        raise InputError(f"{results.folder}: is {results.status}, so it has no comparisons yet")
    rows = [row for row in results.compared if row.split == split]
    if all(row.delta is None for row in rows):
        lack = f"{results.folder}: has no comparison on {split}."
        raise InputError(" ".join([lack, *ablation_faults(results)]))
    labels = [textwrap.fill(label_of(row), round(_LETTERS_PER_INCH * inches)) for row in rows]
    row_inches = 0.07 + 0.11 * max(label.count("\n") + 1 for label in labels)
    figure = Figure((inches, 0.85 + row_inches * len(rows)), layout="constrained")
    axes, handles = figure.subplots(), dict[str, Any]()
    axes.axvline(0, color="0.3", linewidth=0.6)
    if margin := results.config.margin:
        handles["margin"] = axes.axvspan(-100 * margin, 100 * margin, color="0.9", linewidth=0)
    for index, row in enumerate(rows):
        if row.delta is None or row.low is None or row.high is None:
            axes.text(0, index, " no result", va="center", fontsize=7, style="italic")
            continue
        look = _VERDICTS[row.verdict]
        axes.plot([100 * row.low, 100 * row.high], [index] * 2, color=look["color"])
        (handles[row.verdict],) = axes.plot(100 * row.delta, index, linestyle="none", **look)
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    metric = results.decided_by.upper()
    figure.supxlabel(f"{split} {metric} less the baseline's (points)", fontsize=8)
    figure.legend(
        handles.values(),
        handles,
        loc="outside upper center",
        ncols=len(handles),
        handletextpad=0.3,
        columnspacing=0.8,
        handlelength=1,
    )
    return figure

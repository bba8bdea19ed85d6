"""Error against cost. Series differ in marker and line, so that it reads in grey."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from branchsweep_base.errors import InputError
from dashboards.figures.front import cost_title
from dashboards.figures.style import BLUE, PALETTE
from sweeps.results.points import Point
from sweeps.results.results import Results

_MARKERS, _LINES = "oDs^vP", ("-", "--", ":", "-.")
_BASELINE_MARKERS = "s^vPX*<>"
_Series = tuple[str, Sequence[Point], dict[str, Any]]  # With its label, if any, and its look.


def fronts_plot(sweeps: dict[str, Results], split: str, inches: float) -> Figure:
    """Draw one sweep with a panel for each of its costs, or several in the first's main cost."""
    first = next(iter(sweeps.values()))
    if not first.front_points:
        raise InputError(f"{first.folder}: has no front yet")
    for results in sweeps.values():
        if split != "dev" and not all(split in point.tests for point in results.front_points):
            raise InputError(f"{results.folder}: its front has not been scored on {split}")
    error, is_alone = first.decided_by, len(sweeps) == 1
    costs = first.cost_names if is_alone else [first.main_cost]
    figure = Figure(layout="constrained")
    legend: dict[str, Any] = {}
    for axes, cost in zip(figure.subplots(len(costs), squeeze=False).flat, costs, strict=True):
        series = _alone(first) if is_alone else _overlaid(sweeps, [error, cost])
        for label, points, look in series:
            if shown := [point for point in points if split == "dev" or split in point.tests]:
                legend[label] = _draw(axes, shown, error, cost, split, look)
        axes.set(
            xscale="log", xlabel=cost_title(first, cost), ylabel=f"{split} {error.upper()} (%)"
        )
        _set_ticks(axes)
    legend.pop("", None)
    # An entry of the legend is about 0.06 inches a letter, and its marker 0.45.
    columns = max(1, int(inches / (0.45 + 0.06 * max(map(len, legend)))))
    rows = math.ceil(len(legend) / columns)
    figure.set_size_inches(inches, min(0.65 * inches, 3) * len(costs) + 0.1 + 0.15 * rows)
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=columns, columnspacing=1
    )
    return figure


def _alone(results: Results) -> list[_Series]:
    front, left = results.front_points, results.unconfirmed
    rest = [p for p in results.scored if not (results.is_on_front(p) or p.baseline)]
    line = "-" if len(results.cost_names) == 1 else "none"  # With two, the front is a surface.
    series: list[_Series] = [
        ("beaten", rest, {"marker": ".", "color": "0.65"}),
        ("not confirmed", left, {"marker": "o", "color": BLUE, "markerfacecolor": "white"}),
        ("front", front, {"marker": "o", "color": BLUE, "linestyle": line, "zorder": 3}),
    ]
    for index, name in enumerate(dict.fromkeys(p.baseline for p in results.scored if p.baseline)):
        look = {"marker": _BASELINE_MARKERS[index % len(_BASELINE_MARKERS)], "color": "black"}
        look |= {"markerfacecolor": "none"}
        own = [point for point in results.scored if point.baseline == name]
        series.append((f"{name}", own, {**look, "markersize": 6.5, "zorder": 4}))
    return series


def _overlaid(sweeps: dict[str, Results], objectives: list[str]) -> list[_Series]:
    series: list[_Series] = []
    for index, (name, results) in enumerate(sweeps.items()):
        look = {"marker": _MARKERS[index % len(_MARKERS)], "color": PALETTE[index % 6]}
        left = results.unconfirmed_in(objectives)
        series += [
            (name, results.front_in(objectives), look | {"linestyle": _LINES[index % len(_LINES)]}),
            (f"{name}, not confirmed", left, look | {"markerfacecolor": "white"}),
        ]
    return series


def _draw(
    axes: Axes, points: Sequence[Point], error: str, cost: str, split: str, look: dict[str, Any]
) -> Any:
    """Draw points with any intervals, and return their line for the legend."""
    x = [point.value(cost) for point in points]
    rates = [point.front_row() if split == "dev" else point.tests[split] for point in points]
    for at, own in zip(x, rates, strict=True):
        if own.get(f"{error}_low") is not None:
            ends = 100 * own[f"{error}_low"], 100 * own[f"{error}_high"]
            axes.plot([at, at], ends, color=look["color"], linewidth=0.6, alpha=0.7)
    y = [100 * own[error] for own in rates]
    look = {"linestyle": "none"} | look
    (line,) = axes.plot(x, y, drawstyle="steps-post", **look)
    return line


def _set_ticks(axes: Axes) -> None:
    """Give a log axis a few plain numbers, however narrow or wide its range."""
    low, high = axes.get_xlim()
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.4 else (1, 2, 5)
    axes.xaxis.set_major_locator(LogLocator(subs=steps) if decades >= 1 else MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if high >= 1e4 else "{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())

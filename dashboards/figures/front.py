"""Error against cost, for one sweep or several."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from dashboards.figures.style import (
    BLUE,
    GREY,
    LIGHT,
    ORANGE,
    Figure,
    Trace,
    axis,
    bars,
    escape,
    marker,
)
from dashboards.overlays import axes_of
from dashboards.phrases import describe_stop
from sweeps.costs.metrics import describe_costs
from sweeps.results.points import Point
from sweeps.results.results import Results
from sweeps.stats.intervals import Interval

_Axes = tuple[str, str]  # The error rate and the cost.
_SHAPES = {"full": "circle", "cgmlp_only": "diamond"}
# Each standing's colour, size and fill, in the order in which they are drawn.
STANDINGS = {
    "stopped early": (LIGHT, 6, "-open"),
    "over a limit": (ORANGE, 7, "-open"),
    "one seed": (LIGHT, 8, ""),
    "beaten": (GREY, 9, ""),
    "not confirmed": (BLUE, 10, "-open"),
    "front": (BLUE, 12, ""),
}


def key_of(point: Point) -> str:
    """Return the key by which the page finds a point."""
    return f"{point.trial} {point.mode}"


def shown_points(results: Results) -> list[Point]:
    """Return each trial that has a result once, with its confirmed figures if it has any."""
    models = {point.entry.model for point in results.confirmed}
    trials = (p for p in results.points if p.wer is not None and not p.entry.is_repeat)
    return [*results.confirmed, *(point for point in trials if point.entry.model not in models)]


def standing_of(point: Point, results: Results) -> str:
    if point.entry.status == "stopped":
        return "stopped early"
    if results.is_on_front(point):
        return "front"
    if not results.is_within_limits(point):
        return "over a limit"
    if point in results.unconfirmed:
        return "not confirmed"
    return "one seed" if point.wer_low is None else "beaten"


def hover_lines(point: Point, results: Results) -> list[str]:
    basis = f"{point.seeds} seeds" if point.repeats else "one seed"
    if point.entry.is_untrained_cut:
        basis = "not trained"
    if point.entry.status == "stopped":
        basis = f"stopped {describe_stop(point.entry)}"
    names = (*results.cost_names, "gflops", "params")
    costs = {name: point.value(name) for name in names if name in point.costs}
    return [
        results.title_of(point.entry),
        f"trial {point.trial}, {point.mode}, {basis}",
        f"dev WER {point.wer:.1%}, CER {point.cer:.1%}",
        describe_costs(costs, results.settings.cost_labels),
    ]


def cost_title(results: Results, cost: str) -> str:
    label = results.settings.cost_labels[cost]
    audio = f" on {results.audio_seconds:g} s of audio" * label.grows_with_audio
    is_forecast = cost in results.unmeasured or cost in results.settings.profiled
    return f"{label.unit}{audio}" + ", forecast" * is_forecast


def _markers(points: Sequence[Point], axes: _Axes, **style: Any) -> Trace:
    error, cost = axes
    trace: Trace = {
        "x": [point.value(cost) for point in points],
        "y": [getattr(point, error) for point in points],
        "customdata": list(map(key_of, points)),
        "mode": "markers",
    }
    if points and all(point.wer_low is not None for point in points):
        ends = error, f"{error}_low", f"{error}_high"
        trace["error_y"] = bars([Interval(*point.values(ends)) for point in points])
    return trace | style


def _line(runs: Sequence[Sequence[Point]], axes: _Axes, **line: Any) -> Trace:
    joined = [point for run in runs for point in (*run, None)]
    y, x = ([point and point.value(name) for point in joined] for name in axes)
    trace = {"x": x, "y": y, "customdata": [point and key_of(point) for point in joined]}
    return trace | {"mode": "lines", "line": line, "hoverinfo": "skip", "showlegend": False}


def _layout(results: Results, axes: _Axes) -> dict[str, Any]:
    error, cost = axes
    is_large = any(point.value(cost) >= 1e4 for point in results.front_points)
    title = f"{cost_title(results, cost)} (log scale)"
    return {
        "xaxis": axis(title, type="log", nticks=6, tickformat="~s" if is_large else "~g"),
        "yaxis": axis(f"Dev {error.upper()}", tickformat=".2~%"),
        "height": 400,
        "margin": {"t": 8, "r": 10, "b": 48, "l": 72},  # Room enough, so that points never shift.
    }


def front_figures(results: Results) -> list[Figure]:
    """Plot the error against each of the sweep's costs. The page adds labels and hovers."""
    return [_front_figure(results, cost) for cost in results.cost_names]


def _front_figure(results: Results, cost: str) -> Figure:
    axes, labels = (results.decided_by, cost), results.settings.cost_labels
    # An ablation has no value for a measured cost until it ends.
    shown = [point for point in shown_points(results) if cost in point.costs]
    other_costs = [labels[name].unit for name in results.cost_names if name != cost]
    whole = [point for point in shown if point.entry.status != "stopped"]
    by_job = (list(modes) for _, modes in groupby(whole, key=lambda point: point.job))
    pairs = [one for one in by_job if len(one) > 1 and any(map(results.is_on_front, one))]
    data = [_line(pairs, axes, color=LIGHT, width=1, dash="dot")]
    if not other_costs:  # With two costs, the front is a surface and no line describes it.
        data.append(_line([results.front_points], axes, color=BLUE, shape="hv"))
    standings = [standing_of(point, results) for point in shown]
    for name, (color, size, fill) in STANDINGS.items():
        points = [point for point, own in zip(shown, standings, strict=True) if own == name]
        look = {"color": color, "size": size, "symbol": [_SHAPES[p.mode] + fill for p in points]}
        look["line"] = {"color": "white", "width": 1.2 if fill else 0.6}
        data.append(_markers(points, axes, name=name, marker=look))
    ring = {"color": ORANGE, "size": 20, "symbol": "square-open", "line": {"width": 2}}
    baselines = [point for point in whole if point.baseline]
    data.append(_markers(baselines, axes, name="baseline", marker=ring, error_y={}))

    caption = "Bars are 95% intervals" + " over speakers" * bool(results.config.parent) + "."
    caption *= any(point.wer_low is not None for point in shown)
    if any(point.mode != "full" for point in shown):
        caption += " A diamond is a model in its cgmlp_only mode."
    caption += "".join(f" The front also counts {unit}." for unit in other_costs)
    layout = _layout(results, axes) | {"height": 320 if other_costs else 400}
    title = f"Error against {labels[cost].unit}"
    return Figure(title, caption, [trace for trace in data if any(trace["x"])], layout)


def fronts_figure(sweeps: dict[str, Results]) -> Figure:
    """Plot several sweeps' fronts, in the first one's objectives."""
    axes, data = axes_of(sweeps), []
    for index, (name, results) in enumerate(sweeps.items()):
        front, look = results.front_in(axes), marker(index)
        data.append(_line([front], axes, color=look["color"], shape="hv"))
        hollow = look | {"symbol": f"{look['symbol']}-open"}
        groups = (
            (name, front, look),
            (f"{name}, not confirmed", results.unconfirmed_in(axes), hollow),
        )
        for label, points, style in (group for group in groups if group[1]):
            hovers = ["<br>".join(map(escape, hover_lines(point, results))) for point in points]
            text = {"name": escape(label), "hovertext": hovers, "hoverinfo": "text"}
            data.append(_markers(points, axes, marker=style, **text))
    caption = (
        "Points with bars are confirmed or are cuts, with 95% intervals. The others have one seed."
    )
    return Figure("Fronts", caption, data, _layout(next(iter(sweeps.values())), axes))

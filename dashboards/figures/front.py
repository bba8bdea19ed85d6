"""The plot of error against cost."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

import plotly.graph_objects as go

from sweeps.config.costs import COSTS
from sweeps.ledger.points import Point
from sweeps.ledger.results import Results

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_BLUE, _ORANGE, _GREY, _LIGHT = "#0072B2", "#D55E00", "#8C8C8C", "#C4C4C4"
_SYMBOLS = {"full": "circle", "cgmlp_only": "diamond"}


def _confirmation(point: Point) -> list[str]:
    if not point.repeats:
        return ["one seed"]
    return [
        f"{point.seeds} fresh seeds, WER {point.wer_low:.1%} to {point.wer_high:.1%}",
        *(f"test '{name}': WER {rates['wer']:.1%}" for name, rates in point.tests.items()),
    ]


def _error_bars(points: Sequence[Point], error: str) -> dict[str, object] | None:
    if not points[0].repeats:
        return None
    ends = [point.values([f"{error}_low", error, f"{error}_high"]) for point in points]
    below, above = zip(*((mean - low, high - mean) for low, mean, high in ends), strict=True)
    return {"array": above, "arrayminus": below, "thickness": 1, "width": 3}


def _hover(point: Point) -> str:
    layers = [layer["block"] for layer in point.spec["layers"]]
    runs = [(block, len(list(run))) for block, run in groupby(layers)]
    lines = [
        f"trial {point.trial}, {point.mode}, id {point.id}",
        f"dev WER {point.wer:.1%}, CER {point.cer:.1%}",
        *_confirmation(point),
        f"{point.gflops:.3g} GFLOPs, {point.params:,} parameters",
        f"{point.memory:,.1f} MB" + (f", real-time factor {point.rtf:.3g}" if point.rtf else ""),
        *(block if count == 1 else f"{count} × {block}" for block, count in runs),
    ]
    return "<br>".join([f"<b>{escape(point.name)}</b>", *map(escape, lines)])


def front_figure(results: Results) -> go.Figure:
    error, cost, *more_costs = results.objectives
    front = results.front_points

    def trace(points: Sequence[Point], **style: object) -> go.Scatter:
        x, y = ([getattr(point, name) for point in points] for name in (cost, error))
        return go.Scatter(x=x, y=y, **style)

    figure = go.Figure()
    for _, same_job in groupby(results.scored, key=lambda point: point.job):
        if len(modes := list(same_job)) > 1:
            line = {"color": "#D0D0D0", "width": 1, "dash": "dot"}
            figure.add_trace(
                trace(modes, mode="lines", line=line, hoverinfo="skip", showlegend=False)
            )
    if not more_costs:  # With two costs, the front is a surface and no line describes it.
        line = {"color": _BLUE, "shape": "hv"}
        figure.add_trace(trace(front, mode="lines", line=line, hoverinfo="skip", showlegend=False))
    on_front = set(front)
    beaten = [point for point in results.scored if point not in on_front]
    retrained = {point.job for point in results.confirmed}
    others = [point for point in results.searched if retrained and point.job not in retrained]
    groups = ("front", front, _BLUE, 12), ("beaten", beaten, _GREY, 8)
    for label, points, color, size in (*groups, ("one seed", others, _LIGHT, 7)):
        for mode, symbol in _SYMBOLS.items():
            if chosen := [point for point in points if point.mode == mode]:
                figure.add_trace(
                    trace(
                        chosen,
                        name=f"{label}, {mode}",
                        mode="markers+text" if points is front else "markers",
                        marker={"color": color, "size": size, "symbol": symbol},
                        error_y=_error_bars(chosen, error),
                        text=[str(point.trial) for point in chosen],
                        textposition="bottom left",
                        hovertext=[_hover(point) for point in chosen],
                        hoverinfo="text",
                    )
                )
    if baselines := [point for point in results.scored if point.baseline]:
        figure.add_trace(
            trace(
                baselines,
                name="baseline",
                mode="markers+text",
                marker={"color": _ORANGE, "size": 20, "symbol": "square-open", "line_width": 2},
                text=[escape(point.baseline or "") for point in baselines],
                textposition="top center",
                textfont={"color": _ORANGE},
                hoverinfo="skip",
            )
        )
    trained = sum(not entry.is_repeat for entry in results.entries)
    stopped = sum(entry.status == "stopped" for entry in results.entries)
    basis = "One seed each, so small differences may be noise."
    if results.confirmed:
        basis = "Fresh seeds, with 95% intervals over seeds and speakers. Dev steered the choice."
    audio = f" on {results.audio_seconds:g} s of audio" * (cost != "params")
    return figure.update_layout(
        template="plotly_white",
        title={
            "text": f"{escape(results.name)}: {len(front)} on the front, {trained} tried"
            + f", {stopped} stopped early" * bool(stopped),
            "subtitle": {"text": basis},
        },
        xaxis={"title": f"{COSTS[cost]}{audio} (log scale)", "type": "log", "dtick": "D2"},
        yaxis={"title": f"Dev {error.upper()}", "tickformat": ".1~%"},
        xaxis_tickformat="~s" if cost == "params" else "~g",
        margin={"t": 70, "r": 10, "b": 50, "l": 60},
        showlegend=True,
        legend={"orientation": "h", "y": -0.15},
    )


def front_page(results: Results) -> str:
    """A whole page with plotly inside it, so that it needs no network."""
    config = {"displaylogo": False, "modeBarButtonsToRemove": ["sendChartToCloud"]}
    return front_figure(results).to_html(
        include_plotlyjs=True, config=config, default_height="96vh"
    )

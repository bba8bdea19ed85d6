"""Figures of a model's analyses."""

from collections.abc import Iterator, Sequence
from typing import Any

from dashboards.figures.style import (
    BLUE,
    GREY,
    ORANGE,
    Figure,
    Trace,
    axis,
    block_color,
    escape,
    marker,
)
from trainers.analysis import report
from trainers.analysis.report import Analysis, Spread

_MOST_NAMED_LAYERS = 4


def _layer(analysis: Analysis, index: int) -> str:
    """Label a layer. In a deep model the blocks' names would take the plot's height."""
    is_deep = len(analysis.blocks) > _MOST_NAMED_LAYERS
    return str(index) if is_deep else escape(f"{index} {analysis.blocks[index]}")


def _boxes(analysis: Analysis, spreads: Sequence[Spread | None]) -> list[Trace]:
    return [
        {"type": "box", "x": [_layer(analysis, index)], "line": {"color": GREY, "width": 1}}
        | {"lowerfence": [one.min], "q1": [one.q1], "median": [one.median], "q3": [one.q3]}
        | {"upperfence": [one.max], "fillcolor": block_color(analysis.blocks[index])}
        | {"name": escape(analysis.blocks[index])}
        for index, one in enumerate(spreads)
        if one
    ]


def _by_layer(title: str, level: float | None = None, **options: Any) -> dict[str, Any]:
    """Return the layout of a plot by layer. `level` is drawn as a dashed reference line."""
    rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level}
    shapes = [rule | {"line": {"color": GREY, "dash": "dash", "width": 1}}] * (level is not None)
    axes = {"xaxis": axis("", type="category"), "yaxis": axis(title, **options)}
    return axes | {"shapes": shapes, "showlegend": False, "height": 280}


def _removal(analysis: Analysis, found: report.AttentionRemoval) -> Figure:
    cases = {_layer(analysis, row.layer): row.alone for row in found.layers}
    cases |= {"cgmlp_only": found.cgmlp_only, "all": found.altogether}
    shown = {name: case for name, case in cases.items() if case}
    trace = {
        "type": "bar",
        "x": list(shown),
        "y": [case.wer for case in shown.values()],
        "text": [f"{case.gflops / found.full.gflops - 1:+.0%} FLOPs" for case in shown.values()],
        "marker": {"color": BLUE},
    }
    caption = "Without retraining. The dashed line is the whole model."
    layout = _by_layer("WER", found.full.wer, tickformat=".0%")
    return Figure("Removing attention", caption, [trace], layout)


def _speed(found: report.Speed) -> Iterator[Figure]:
    measures = ("Time", "seconds", "seconds"), ("Real-time factor", "rtf", "seconds per second")
    for title, name, unit in (*measures, ("Memory", "peak_bytes", "bytes")):
        data = []
        for index, mode in enumerate(dict.fromkeys(timing.mode for timing in found.timings)):
            rows = [timing for timing in found.timings if timing.mode == mode]
            x, y = [row.audio_seconds for row in rows], [getattr(row, name) for row in rows]
            data.append({"x": x, "y": y, "name": mode, "marker": marker(index)})
        layout = {"xaxis": axis("Seconds of audio"), "yaxis": axis(unit, rangemode="tozero")}
        yield Figure(title, f"One utterance on {found.device}.", data, layout)


def _probe(analysis: Analysis, found: report.Probe) -> Figure:
    rows = {"stem": found.stem} | {_layer(analysis, row.layer): row for row in found.layers}
    trace = {"x": list(rows), "y": [row.accuracy for row in rows.values()], "marker": marker(0)}
    trace["error_y"] = {"array": [row.standard_error for row in rows.values()], "thickness": 1}
    caption = f"On held-out {found.held_out}, with standard errors. The dashed line is log-mel."
    layout = _by_layer("Frames right", found.log_mel.accuracy, tickformat=".0%")
    return Figure("Phoneme probe", caption, [trace], layout)


def analysis_figures(analysis: Analysis) -> Iterator[Figure]:
    spread = "Quartiles and extremes over utterances."
    if weights := analysis.branch_weights:
        boxes = _boxes(analysis, [row.attention for row in weights.layers])
        yield Figure("Branch weights", spread, boxes, _by_layer("Attention's share", range=[0, 1]))
    if maps := analysis.diagonality:
        boxes = _boxes(analysis, [row.diagonality for row in maps.layers])
        caption = f"{spread} The dashed line is uniform attention."
        yield Figure("Diagonality", caption, boxes, _by_layer("Diagonality", maps.uniform))
    if analysis.attention_removal:
        yield _removal(analysis, analysis.attention_removal)
    if analysis.speed:
        yield from _speed(analysis.speed)
    if analysis.probe:
        yield _probe(analysis, analysis.probe)
    if errors := analysis.errors:
        kinds = ["substitutions", "deletions", "insertions"]
        trace = {"type": "bar", "x": kinds, "y": [getattr(errors, kind) for kind in kinds]}
        caption = f"In {errors.words:,} words: WER {errors.wer:.1%}."
        yield Figure("Errors", caption, [trace | {"marker": {"color": ORANGE}}], _by_layer("Words"))

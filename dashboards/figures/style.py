"""What all figures share. They are plain data in plotly's schema, which is far quicker to build."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sweeps.stats.intervals import Interval

# Okabe and Ito's palette, which colour-blind readers can tell apart. Shapes or letters repeat it.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER, YELLOW = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#E69F00",
    "#F0E442",
)
GREY, LIGHT = "#777777", "#BBBBBB"
SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "star")
_BLOCK_COLORS = {
    "attention": ORANGE,
    "cgmlp": SKY,
    "parallel_concat": GREEN,
    "parallel_weighted": YELLOW,
    "parallel_fixed": "#99DDCC",
    "conformer": PINK,
    "transformer": AMBER,
    "e_branchformer": "#9999DD",
}

Trace = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    """A plot. `title` and `caption` are plain text, but text in traces must be escaped."""

    title: str
    caption: str
    data: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)


def escape(text: str) -> str:
    """Escape text for plotly, which reads tags in it and does not know `&quot;`."""
    return html.escape(text, quote=False)


def block_color(block: str) -> str:
    return _BLOCK_COLORS.get(block, LIGHT)


def marker(index: int) -> dict[str, Any]:
    return {"color": PALETTE[index % 6], "symbol": SYMBOLS[(index + index // 6) % 6], "size": 8}


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": escape(title)}, "automargin": True, **options}


def bars(intervals: Sequence[Interval]) -> dict[str, Any]:
    above, below = [i.high - i.value for i in intervals], [i.value - i.low for i in intervals]
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3}


def forest(rows: Sequence[tuple[str, Interval, str]], title: str, kinds: dict[str, Any]) -> Any:
    """Return a forest plot's traces and layout. Rows are (label, interval, kind), from the top."""
    data = [
        {
            "x": [rows[index][1].value for index in lines],
            "y": lines,
            "error_x": bars([rows[index][1] for index in lines]),
            "hovertext": ["{:+.1f} ({:+.1f} to {:+.1f})".format(*rows[i][1]) for i in lines],
            "hoverinfo": "text",
            "name": kind,
            "mode": "markers",
            "marker": {"size": 9} | style,
        }
        for kind, style in kinds.items()
        if (lines := [index for index, row in enumerate(rows) if row[2] == kind])
    ]
    labels: dict[str, Any] = {
        "tickvals": list(range(len(rows))),
        "ticktext": [escape(row[0]) for row in rows],
    }
    labels |= {"ticklabelposition": "inside top", "automargin": False}  # So they take no width.
    ends = [0, *(end for _, interval, _ in rows for end in interval)]
    low, high = min(ends), max(ends)
    room = 0.1 * (high - low) or 1
    return data, {
        "xaxis": axis(title, zerolinecolor=GREY, range=[low - room, high + room]),
        "yaxis": axis("", zeroline=False, range=[len(rows) - 0.6, -0.9], **labels),
        "height": 100 + 32 * len(rows),
    }

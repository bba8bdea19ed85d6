"""Which choices go with a lower error, at equal cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dashboards.figures.choices import Column, blocks_by_place, factors
from dashboards.figures.style import BLUE, GREY, ORANGE, Figure, Trace, axis, escape, forest
from sweeps.results.results import Results
from sweeps.stats.effects import effect_at_equal_cost, share_explained
from sweeps.stats.intervals import ALPHA, Interval

_KINDS = {
    "lower": {"color": BLUE, "symbol": "triangle-left", "size": 12},
    "higher": {"color": ORANGE, "symbol": "triangle-right", "size": 12},
    "unclear": {"color": GREY, "symbol": "circle-open"},
}
_MOST_RANKED = 12
_Groups = Mapping[str, Mapping[str, Column]]


@dataclass(frozen=True)
class _Trials:
    errors: list[float]
    costs: list[float]
    basis: str  # For captions.
    unit: str  # Of an effect.

    def effect(self, column: Column, alpha: float = ALPHA) -> Interval | None:
        """Return the change in error, as a percentage of itself."""
        cases = [
            row for row in zip(self.errors, self.costs, column, strict=True) if row[2] is not None
        ]
        errors, costs, values = zip(*cases, strict=True)
        effect = effect_at_equal_cost(errors, costs, values, alpha)
        return effect and Interval(*(100 * math.expm1(min(end, 5)) for end in effect))

    def share(self, columns: Mapping[str, Column]) -> float | None:
        """Return what a factor explains among the trials that have it, as a share of all."""
        rows = [
            row
            for row in zip(self.errors, self.costs, *columns.values(), strict=True)
            if None not in row
        ]
        errors, costs, *values = zip(*rows, strict=True)
        share = share_explained(errors, costs, values)
        return share and share * len(rows) / len(self.errors)


def factor_figures(results: Results) -> list[Figure]:
    """Plot how much each factor matters, each one's effect, and each block's at each place.

    Errors are from the last epoch that all trials reached, since only the winners ran later ones.
    """
    error, cost = results.decided_by, results.main_cost
    points = [
        p for p in results.points if p.entry.is_searched and p.mode == "full" and p.wer is not None
    ]
    if not points:
        return []
    epoch = min(len(point.entry.outcome.curve) for point in points)
    trials = _Trials(
        [point.entry.errors_after(epoch, error)["full"] for point in points],
        [point.value(cost) for point in points],
        f"From {len(points)} trials after epoch {epoch}, one factor at a time.",
        f"% change in {error.upper()} at equal {results.settings.cost_labels[cost].unit}",
    )
    specs = [point.spec for point in points]
    keys, places = dict(factors(specs)), blocks_by_place(specs, results.config.space)
    figures = [
        _importance(trials, keys | {f"block of {place}": one for place, one in places.items()}),
        _effects(trials, keys),
        _blocks(trials, places),
    ]
    return [figure for figure in figures if figure]


def _importance(trials: _Trials, groups: _Groups) -> Figure | None:
    shares = {name: trials.share(columns) for name, columns in groups.items() if columns}
    known = {name: max(0, share) for name, share in shares.items() if share is not None}
    if not (names := sorted(known, key=lambda name: -known[name])[:_MOST_RANKED]):
        return None
    trace: Trace = {"type": "bar", "orientation": "h", "marker": {"color": BLUE}}
    trace |= {"x": [known[name] for name in names], "y": list(map(escape, names))}
    layout = {
        "xaxis": axis("Variance explained", tickformat=".1~%", rangemode="tozero"),
        "yaxis": axis("", type="category", autorange="reversed", dtick=1),
        "height": 70 + 22 * len(names),
        "showlegend": False,
    }
    caption = (
        f"The share of the variance that cost leaves, for the top {len(names)} of {len(known)} "
        f"factors. {trials.basis} Related factors overlap, and chance alone can give "
        f"{min(1, 6 / len(trials.errors)):.0%}."
    )
    return Figure("How much each factor matters", caption, [trace], layout)


def _effects(trials: _Trials, keys: _Groups) -> Figure | None:
    rows = [
        (label, effect, "lower" if effect.high < 0 else "higher" if effect.low > 0 else "unclear")
        for columns in keys.values()
        for label, column in columns.items()
        if (effect := trials.effect(column))
    ]
    caption = (
        f"A number from its least to its greatest, or a choice against the others. {trials.basis} "
        "The 95% intervals are not corrected for their number."
    )
    return (
        Figure("Each factor's effect", caption, *forest(rows, trials.unit, _KINDS))
        if rows
        else None
    )


def _blocks(trials: _Trials, places: _Groups) -> Figure | None:
    alpha = ALPHA / max(1, sum(map(len, places.values())))
    effects = {
        (place, block): effect
        for place, columns in places.items()
        for block, column in columns.items()
        if (effect := trials.effect(column, alpha))
    }
    if not effects:
        return None
    rows = list(dict.fromkeys(place for place, _ in effects))
    blocks = sorted({block for _, block in effects})
    grid = [[effects.get((place, block)) for block in blocks] for place in rows]

    def label(effect: Interval) -> str:
        is_clear = effect.high < 0 or effect.low > 0
        return f"<b>{effect.value:+z.0f}*</b>" if is_clear else f"{effect.value:+z.0f}"

    trace = {
        "type": "heatmap",
        "x": list(map(escape, blocks)),
        "y": rows,
        "z": [[one and one.value for one in row] for row in grid],
        "text": [[label(one) if one else "" for one in row] for row in grid],
        "hovertext": [
            ["{:+.1f} ({:+.1f} to {:+.1f})".format(*one) if one else "" for one in row]
            for row in grid
        ],
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": "black"},
        "hoverinfo": "x+y+text",
        "hoverongaps": False,
        "colorscale": [[0, "#7FB8D8"], [0.5, "white"], [1, "#EAAE7F"]],
        "zmid": 0,
        "showscale": False,
    }
    layout = {
        "xaxis": axis("", type="category", side="top", showgrid=False, dtick=1),
        "yaxis": axis("", type="category", autorange="reversed", showgrid=False, dtick=1),
        "height": 110 + 22 * len(rows),
    }
    caption = (
        f"The {trials.unit}, for a block against the others in that place. {trials.basis} A star "
        "marks an effect that is clear even among so many, by Bonferroni's correction."
    )
    return Figure("Which block, where", caption, [trace], layout)

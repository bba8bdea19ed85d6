"""Results in words, for the terminal and the pages alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from dashboards.comparisons import label_of
from search_space.cuts.names import LEGEND
from sweeps.costs.metrics import describe_costs
from sweeps.ledger.entries import Entry
from sweeps.results.points import Point
from sweeps.results.results import Results
from trainers.jobs.job import SCREENING


def compare(point: Point, baseline: Point, results: Results) -> str:
    """Describe a difference, as in `WER 1.2 points lower, at 0.45 times the GFLOPs`."""
    error, cost = results.decided_by, results.main_cost
    gap = 100 * (getattr(point, error) - getattr(baseline, error))
    ratio = point.value(cost) / baseline.value(cost)
    difference = f"{error.upper()} {abs(gap):.1f} points {'higher' if gap > 0 else 'lower'}"
    if paired := point.minus(baseline, error):
        _, low, high = paired.interval
        difference += f" (95%: {100 * low:+.1f} to {100 * high:+.1f})"
    return f"{difference}, at {ratio:.2f} times the {results.settings.cost_labels[cost].unit}"


def compare_on_test(point: Point, baseline: Point, results: Results) -> list[str]:
    """Describe two cuts' difference on each test set that both have been scored on."""
    error, lines = results.decided_by, []
    for name in point.tests if point.entry.is_cut else ():
        if paired := point.minus(baseline, error, f"test/{name}"):
            gap, low, high = (100 * value for value in paired.interval)
            lines.append(f"on {name}, {gap:+.1f} points (95%: {low:+.1f} to {high:+.1f})")
    return lines


def describe_stop(entry: Entry) -> str:
    """Say how far a trial had got at its rung, as in `after epoch 2`."""
    if entry.budget == SCREENING and entry.outcome.screening:
        return f"after screening on {entry.outcome.screening.share:.0%} of dev"
    return f"after epoch {entry.budget}"


def rate_with_interval(rates: Mapping[str, Any], error: str) -> str:
    """Format a rate as in `21.0% (15.2-27.9)`, or alone if it has no interval."""
    if rates.get(f"{error}_low") is None:
        return f"{rates[error]:.1%}"
    low, high = (100 * rates[f"{error}_{end}"] for end in ("low", "high"))
    return f"{rates[error]:.1%} ({low:.1f}-{high:.1f})"


def describe_status(results: Results) -> str:
    statuses = [
        "stopped early" if entry.status == "stopped" else results.status_of(entry)
        for entry in results.entries
        if not entry.is_repeat
    ]
    statuses += ["retrained" for e in results.entries if e.is_repeat and e.status == "completed"]
    statuses += ["failed in retraining" for e in results.entries if e.is_repeat and e.failure]
    counts = ", ".join(f"{statuses.count(name)} {name}" for name in dict.fromkeys(statuses))
    ending = f"; {results.state.ending}" if results.state.ending else ""
    return f"{results.name}: {results.status}, {counts or 'no trials'}{ending}"


def describe_method(results: Results) -> str:
    """Name the strategy and the kinds of trial, as far as the sweep has recorded them."""
    strategy, kinds = results.config.search.strategy, results.settings.trial_kinds
    parts = [f"Strategy: {strategy}."] if strategy and results.settings.space.size else []
    parts += [f"Kind of trial: {', '.join(kinds)}."] * bool(kinds)
    return " ".join(parts + [LEGEND] * bool(results.config.parent and not results.is_ablation))


def describe_point(point: Point, results: Results, error: str | None = None) -> str:
    """Give a point's costs and its errors, by default in the rate that decides."""
    error, costs = error or results.decided_by, results.cost_names
    rates = f"{getattr(point, error):.1%} after {len(point.entry.outcome.curve)} epochs"
    if point.entry.budget == SCREENING:
        rates = f"{getattr(point, error):.1%} {describe_stop(point.entry)}"
    if point.repeats or point.counts:
        rates = rate_with_interval(point.front_row(), error)
    rates += "".join(f", {name} {rate_with_interval(t, error)}" for name, t in point.tests.items())
    if (objective := results.error_rate) != error:
        rates += f"; dev {objective.upper()} {getattr(point, objective):.1%}"
    known = {name: point.value(name) for name in (*costs, "params") if name in point.costs}
    return f"Dev {error.upper()} {rates}; {describe_costs(known, results.settings.cost_labels)}"


def describe_basis(points: Sequence[Point]) -> str:
    """Say what some points' figures rest on, as in `3 fresh seeds, 95% intervals`."""
    if points[0].repeats:
        seeds = " or ".join(map(str, sorted({point.seeds for point in points})))
        return f"{seeds}{' fresh' * (not points[0].variant)} seeds, 95% intervals"
    return "95% intervals over speakers" if points[0].counts else "one seed, unconfirmed"


def describe_certainty(pick: Point, results: Results) -> str:
    if results.learning.is_noise:
        return "Not confirmed: no model has learned."
    if pick.counts and not pick.repeats:
        return (
            "These are the weights that `best --model` writes. The 95% intervals are over "
            "speakers. Dev steered the choice, so its figures may be too kind."
        )
    if not pick.repeats:
        return "Not confirmed: this is one seed, and the best of many is partly luck."
    text = f"{pick.seeds} fresh seeds, 95% intervals. Dev steered the choice. "
    if ties := results.ties(pick):
        cheapest = f"trial {ties[0].trial} ({ties[0].mode}): {compare(ties[0], pick, results)}"
        text += f"{len(ties)} cheaper finalist(s) are not shown to be worse, down to {cheapest}."
    else:
        text += "No cheaper finalist comes close enough to take in its place."
    return f"{text} {describe_unconfirmed(results)}".strip()


def describe_unconfirmed(results: Results) -> str:
    listed = ", ".join(map(str, sorted({point.trial for point in results.unconfirmed})))
    return listed and f"Promising on one seed, but not confirmed: trial(s) {listed}."


def describe_verdicts(results: Results) -> str:
    """Introduce an ablation's verdicts, or say why there are none."""
    if not results.compared:
        return "The comparisons come when every training has ended."
    if results.learning.is_noise:
        return "There is no verdict, since no model has learned."
    return "Against the baseline, on dev:" if group_verdicts(results) else "There is no verdict."


def group_verdicts(results: Results) -> dict[str, list[str]]:
    """Return the variants that have figures on dev, by verdict."""
    rows = [row for row in results.compared if row.split == "dev" and row.delta is not None]
    return {
        verdict: names
        for verdict in ("better", "worse", "equivalent", "unclear")
        if (names := [label_of(row) for row in rows if row.verdict == verdict])
        if not results.learning.is_noise
    }


def describe_layer(layer: Mapping[str, Any]) -> str:
    """Name a stored layer's block and any lower rate, as in `cgmlp, downsample 4`."""
    factor = layer.get("downsample", 1)
    return layer["block"] + f", downsample {factor}" * (factor != 1)

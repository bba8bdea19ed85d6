"""Picking points out of a sweep's results: the best, its ties, and each baseline's rival."""

import math
from collections.abc import Mapping
from operator import le
from typing import TYPE_CHECKING

from branchsweep_base.errors import InputError, unknown
from sweeps.config.objectives import limit_key
from sweeps.results.points import Point

if TYPE_CHECKING:
    from sweeps.results.results import Results


def find_point(results: "Results", trial: int, mode: str) -> Point:
    points = [p for p in (*results.confirmed, *results.points) if p.trial == trial]
    if not points or points[0].wer is None:
        raise InputError(f"{results.folder}: has no result for trial {trial}")
    if mode not in (modes := dict.fromkeys(point.mode for point in points)):
        raise InputError(f"trial {trial}: {unknown('mode', mode, modes)}")
    return next(point for point in points if point.mode == mode)


def pick_best(
    results: "Results",
    limits: Mapping[str, float | None],
    max_wer: float | None,
    within: float | None,
) -> Point:
    """Do the work of `Results.best`. `limits` has keys such as `max_gflops`."""
    if not results.scored:
        lack = "no trial has completed" + " within the limits" * bool(results.config.bounds)
        lack = "the ablation has no results yet" if results.is_ablation else lack
        raise InputError(f"{results.folder}: {lack}")
    if max_wer is not None and max_wer > 1:
        raise InputError(f"max_wer is a fraction: for {max_wer:g}%, give {max_wer / 100:g}")
    bounds = _bounds(results, limits)
    allowed = list(filter(results.is_within_limits, results.scored))
    kind = "confirmed" if results.confirmed else "trained"
    if not allowed:
        raise InputError(f"{results.folder}: no cut within the limits has been scored yet")
    if not any(all(map(le, p.values([*bounds]), bounds.values())) for p in allowed):
        allowed, kind = [*allowed, *results.unconfirmed], "trained"
    for name, limit in (bounds | ({} if max_wer is None else {"wer": max_wer})).items():
        lowest = min(point.value(name) for point in allowed)
        allowed = [point for point in allowed if point.value(name) <= limit]
        if not allowed:
            raise InputError(
                f"no {kind} model has {name} of {limit:g} or less within the other limits; the "
                f"lowest is {lowest:g}"
            )
    if within is not None:
        allowed = _near_reference(results, allowed, within)
    by_error = max_wer is None and within is None
    order = results.criteria if by_error else [*results.cost_names, results.decided_by]
    return min(allowed, key=lambda point: point.values(order))


def _near_reference(results: "Results", allowed: list[Point], within: float) -> list[Point]:
    """Keep the points whose error is at most this share above the parent's, or the lowest."""
    if not 0 <= within < math.inf:
        raise InputError(f"within: expected a share of 0 or more, such as 0.05, got {within:g}")
    error = results.decided_by
    if results.config.parent and not results.is_ablation and not results.parent:
        raise InputError(f"within: {results.folder} has no result for the parent yet")
    reference = results.parent or min(results.scored, key=lambda point: point.value(error))
    most = reference.value(error) * (1 + within)
    if near := [point for point in allowed if point.value(error) <= most + 1e-12]:
        return near
    whose = "the parent's" if results.parent else "the lowest"
    raise InputError(
        f"no model within the limits has a {error.upper()} within {100 * within:g}% of {whose}, "
        f"{reference.value(error):.1%}; the nearest has {min(p.value(error) for p in allowed):.1%}"
    )


def _bounds(results: "Results", limits: Mapping[str, float | None]) -> dict[str, float]:
    """Return the limits that are set, by cost. Refuse one that the sweep has no values for."""
    labels = results.settings.cost_labels
    names, bounds = {limit_key(name): name for name in labels}, {}
    for key, limit in limits.items():
        if key not in names:
            raise InputError(unknown("limit", key, names))
        if limit is None:
            continue
        if labels[name := names[key]].is_measured and name not in results.measurements.costs:
            raise InputError(
                f"{key}: no {labels[name].unit} has been measured. It needs {name} in the "
                "objectives."
            )
        bounds[name] = limit
    return bounds


def rivals(results: "Results") -> list[tuple[Point, Point | None]]:
    costs, drawn = results.cost_names, [point for point in results.scored if not point.baseline]

    def rival_of(baseline: Point) -> Point | None:
        budget = baseline.values(costs)
        found = (point for point in drawn if all(map(le, point.values(costs), budget)))
        return min(found, key=lambda point: point.values(results.criteria), default=None)

    return [(p, rival_of(p)) for p in results.scored if p.baseline and not p.variant]


def ties(results: "Results", pick: Point) -> list[Point]:
    names, budget = results.cost_names, pick.values(results.cost_names)
    cheaper = (
        point
        for point in sorted(
            results.confirmed or results.front_points, key=lambda point: point.values(names)
        )
        if (point.repeats or point.counts)
        and (costs := point.values(names)) != budget
        and all(map(le, costs, budget))
    )
    gaps = ((point, point.minus(pick, results.decided_by)) for point in cheaper)
    return [point for point, gap in gaps if gap and gap.interval.low <= 0]

"""Finding slow starters: stopped trials that may yet reach the front, by other trials' curves."""

import math
from collections.abc import Sequence
from operator import le
from typing import NamedTuple

import numpy as np

from sweeps.results.points import Point
from sweeps.results.results import Results
from sweeps.strategies.surrogate import LOWEST_ERROR

_LEAST_FINISHED = 5
# A smaller sweep gains more from new draws than from near misses. Above this many trials, the
# tolerance grows by one standard deviation of the forecast with each doubling, up to the most.
_FEW_TRIALS, _MOST_DEVIATIONS = 16, 2


class _Line(NamedTuple):
    """A linear fit of the log final error to the log of the measure at a rung."""

    slope: float
    intercept: float
    spread: float


def _log(value: float) -> float:
    return math.log(max(value, LOWEST_ERROR))


def may_recover(results: Results) -> list[str]:
    """Return the stopped jobs that could beat all that cost no more, the likeliest first.

    Running trials count as they are forecast. Until a few have finished, there is no forecast.
    """
    early, error, costs = results.steering.early, results.decided_by, results.cost_names
    budgets = results.settings.budgets
    # A cut that is listed as a baseline is trained without a screening, and a parent not at all.
    finished = [p for p in results.searched if all(map(p.entry.has_reached, budgets))]

    def at(point: Point, rung: int) -> float:
        return _log(point.entry.errors_after(rung, early)[point.mode])

    trials = sum(entry.is_searched for entry in results.entries)
    if trials <= _FEW_TRIALS or len({point.job for point in finished}) < _LEAST_FINISHED:
        return []
    finals = np.array([_log(getattr(point, error)) for point in finished])
    if not np.ptp(finals):  # All are perfect, say, and nothing can be forecast.
        return []
    lines = {rung: _fit([at(p, rung) for p in finished], finals) for rung in budgets[:-1]}

    def forecast(point: Point) -> tuple[float, float] | None:
        if not (rungs := [rung for rung in lines if point.entry.has_reached(rung)]):
            return None
        line = lines[rungs[-1]]
        return line.intercept + line.slope * at(point, rungs[-1]), line.spread

    rivals = [(final, point.planned(costs)) for final, point in zip(finals, finished, strict=True)]
    stopped = []
    for point in (p for p in results.points if p.entry.is_searched and results.may_train(p.entry)):
        if point.entry.status == "running" and (guess := forecast(point)):
            rivals.append((guess[0], point.planned(costs)))
        elif point.entry.status == "stopped" and (guess := forecast(point)):
            stopped.append((point, *guess))
    tolerance = min(_MOST_DEVIATIONS, math.log2(trials / _FEW_TRIALS))
    leads: dict[str, float] = {}
    for point, mean, spread in stopped:
        own = point.planned(costs)
        best = min((one for one, cost in rivals if all(map(le, cost, own))), default=math.inf)
        if (lead := (best - mean) / spread) > -tolerance:
            leads[point.job] = max(lead, leads.get(point.job, lead))
    return sorted(leads, key=lambda job: -leads[job])


def _fit(early: Sequence[float], finals: np.ndarray) -> _Line:
    x = np.array(early) - np.mean(early)
    slope = max(0.0, float(x @ finals / max(x @ x, 1e-12)))
    residuals = finals - finals.mean() - slope * x
    spread = math.sqrt(residuals @ residuals / (len(x) - 2))
    return _Line(slope, float(finals.mean() - slope * np.mean(early)), max(spread, 1e-9))

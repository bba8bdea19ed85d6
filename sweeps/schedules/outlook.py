"""Estimating how much work a sweep has left, for the progress display."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from sweeps.config.search import DEFAULT_TRIALS, Confirm
from sweeps.results.results import Results
from sweeps.schedules.finalists import finalists
from sweeps.schedules.forecast import TimeForecast, work_of

_PROMOTED_SHARE = 0.55  # Of the trials at a rung, with its front, in a sweep of the usual size.


def usual_epochs(trials: int, budgets: Sequence[int]) -> float:
    """Estimate the total work of this many trials, with early stopping. See `work_of`."""
    stages = enumerate(pairwise([0, *(work_of(budget, budgets[-1]) for budget in budgets)]))
    return trials * sum((end - start) * _PROMOTED_SHARE**rung for rung, (start, end) in stages)


def usual_finalists(trials: int, confirm: Confirm) -> float:
    return min(trials, 1.3 * trials**0.5, confirm.max_models or math.inf)


def _unstarted(results: Results) -> int:
    """Count the trainings of listed variants that have yet to start."""
    seeds, started = results.config.replicate_seeds, Counter(e.model for e in results.entries)
    return sum(max(0, seeds - started[one.model]) for one in results.roster.variants)


def planned_trials(results: Results) -> int | None:
    """Count all trainings but the confirmation's. None if only time ends the search."""
    search, settings = results.config.search, results.settings
    if search.trials is None and search.max_time:
        return None
    asked = DEFAULT_TRIALS if search.trials is None else search.trials
    begun = sum(not entry.is_repeat for entry in results.entries)
    drawn = min(asked, settings.space.size) + len(settings.baselines) + len(search.include)
    return max(drawn, begun + _unstarted(results))


def seconds_left(results: Results) -> float:
    """Estimate the time to the sweep's end. It is 0 until there is a pace to go by."""
    allowed = (results.config.search.max_time or math.inf) - results.state.seconds
    if (planned := planned_trials(results)) is None:
        return max(0, allowed)
    forecast = TimeForecast.of(results)
    work = max(0, _epochs_left(results, planned)) * forecast.usual_pace + sum(forecast.running)
    return max(0, min(allowed, max([work / forecast.parallel, *forecast.running])))


def _epochs_left(results: Results, planned: int) -> float:
    budgets, confirm = results.settings.budgets, results.config.confirm
    trials = [entry for entry in results.entries if not entry.is_repeat]
    repeats = len(results.entries) - len(trials)
    if repeats and planned == len(trials):
        return (len(finalists(results, confirm)) * confirm.seeds - repeats) * budgets[-1]
    searching = usual_epochs(planned, budgets) - sum(work_of(e.budget, budgets[-1]) for e in trials)
    searching = max(searching, usual_epochs(planned - len(trials), budgets))
    return searching + usual_finalists(planned, confirm) * confirm.seeds * budgets[-1]

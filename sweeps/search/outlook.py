"""Roughly how much work a sweep has before it, for people who wait."""

import math
from collections.abc import Sequence
from itertools import pairwise

from sweeps.config.search import DEFAULT_TRIALS, Confirm
from sweeps.ledger.results import Results
from sweeps.search.finalists import finalists
from sweeps.search.forecast import Forecast

_PROMOTED_SHARE = 0.55  # Of the trials at a rung, with its front, in a sweep of the usual size.


def usual_epochs(trials: int, budgets: Sequence[int]) -> float:
    """What this many trials train for in all, with early stopping."""
    stages = enumerate(pairwise([0, *budgets]))
    return trials * sum((end - start) * _PROMOTED_SHARE**rung for rung, (start, end) in stages)


def usual_finalists(trials: int, confirm: Confirm) -> float:
    return min(trials, 1.3 * trials**0.5, confirm.max_models or math.inf)


def planned_trials(results: Results) -> int | None:
    """With the baselines. None if only time ends the search."""
    facts, search = results.facts, results.facts["config"]["search"]
    if search["trials"] is None and search["max_time"]:
        return None
    asked = DEFAULT_TRIALS if search["trials"] is None else search["trials"]
    begun = sum(not entry.is_repeat for entry in results.entries)
    return max(min(asked, facts["space"]["size"]) + len(facts["baselines"]), begun)


def seconds_left(results: Results) -> float:
    """0 until there is a pace to go by."""
    facts, entries = results.facts, results.entries
    allowed = (facts["config"]["search"]["max_time"] or math.inf) - facts["seconds"]
    if (planned := planned_trials(results)) is None:
        return max(0, allowed)
    confirm, full = Confirm(**facts["config"]["confirm"]), facts["budgets"][-1]
    forecast = Forecast(entries, facts["placement"]["parallel"])
    trials = [entry for entry in entries if not entry.is_repeat]
    repeats = len(entries) - len(trials)
    if repeats and planned == len(trials):
        epochs = (len(finalists(results, confirm)) * confirm.seeds - repeats) * full * 1.0
    else:
        searching = usual_epochs(planned, facts["budgets"]) - sum(e.job["epochs"] for e in trials)
        epochs = max(searching, usual_epochs(planned - len(trials), facts["budgets"]))
        epochs += usual_finalists(planned, confirm) * confirm.seeds * full
    work = max(0, epochs) * forecast.usual_pace + sum(forecast.running)
    return max(0, min(allowed, max([work / forecast.parallel, *forecast.running])))

"""Early stopping: which stopped trials have earned the next rung."""

from collections.abc import Callable, Iterator

from sweeps.results.results import Results
from sweeps.schedules.recovery import may_recover
from sweeps.schedules.schedule import Promotion
from sweeps.stats.fronts import nondominated_order

_KEEP_ONE_IN = 3


def promotions(
    results: Results,
    *,
    closing: bool,
    allows: Callable[[Promotion], bool] = lambda promotion: True,
) -> Iterator[Promotion]:
    """Yield trials with their next budget: the highest rung first, and within it the best.

    A trial is compared with all others as they were after as many epochs, by non-dominated rank
    and in its better mode. While the search goes on, a third of those at a rung may have passed it.
    When it is `closing`, the rest of the rung's front follows, so that no trial is ever dropped for
    losing to costlier ones, and then any slow starter that may yet reach the front.
    """
    trials = [entry for entry in results.entries if entry.is_searched and results.may_train(entry)]
    budgets = results.settings.budgets
    offered = set()
    for rung in sorted({e.budget for e in trials if e.status == "stopped"}, reverse=True):
        budget = min(budget for budget in budgets if budget > rung)
        waiting = [e for e in trials if e.status == "stopped" and e.budget == rung]
        if rung not in budgets:  # The rungs have been changed since these stopped.
            offered |= {entry.id for entry in waiting}
            yield from filter(allows, (Promotion(entry, budget) for entry in waiting))
            continue
        ranked = ranked_at(results, rung)
        places = len(ranked) // _KEEP_ONE_IN
        free = places - sum(entry.budget > rung for entry in trials)
        settled = closing and not any(
            entry.status == "running" and entry.budget <= rung for entry in trials
        )
        by_id = {entry.id: entry for entry in waiting}
        for place, (job, rank) in enumerate(ranked.items()):
            due = (place < places and free > 0) or (settled and rank == 0)
            if due and job in by_id and allows(Promotion(by_id[job], budget)):
                free -= 1
                offered.add(job)
                yield Promotion(by_id[job], budget)
    if closing and results.learning.binding and results.learned and budgets[-1]:
        by_id = {entry.id: entry for entry in trials}
        for entry in map(by_id.__getitem__, may_recover(results)):
            promotion = Promotion(entry, min(one for one in budgets if one > entry.budget))
            if entry.id not in offered and allows(promotion):
                yield promotion


def ranked_at(results: Results, rung: int) -> dict[str, int]:
    """Return the rank of each trial that has reached the rung, by job, from the best down."""
    measure, costs = results.steering.early, results.cost_names
    points = [
        point
        for point in results.points
        if point.entry.is_searched
        and point.entry.status not in ("failed", "shelved")
        and results.may_train(point.entry)
        and point.entry.has_reached(rung)
    ]
    rows = [
        [point.entry.errors_after(rung, measure)[point.mode], *point.planned(costs)]
        for point in points
    ]
    ranks: dict[str, int] = {}
    for index, rank in nondominated_order(rows):
        ranks.setdefault(points[index].job, rank)
    return ranks

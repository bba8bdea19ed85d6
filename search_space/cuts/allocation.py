"""Finding the cuts that lose the least for their cost."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import moocore
import numpy as np

from search_space.cuts.belief import Beliefs
from search_space.cuts.cut import Kept
from search_space.cuts.damage import FRAMES, Damage
from search_space.cuts.survey import CutSurvey, any_stays
from search_space.specs.tally import Tally

_PRICES = np.geomspace(1e-3, 1e2, 300)  # Of the parent's whole cost, in damage.
# With less damage a cut is as good as its parent. With more it has nearly twice its errors.
_LEAST_DAMAGE, _MOST_DAMAGE = 0.015, 0.14


class Allocator:
    """Puts a price on cost, and finds the cut whose damage and price are least together.

    Only neighbouring layers interact, so dynamic programming finds it exactly. `cost_of` must add
    up over parts, and be near 1 for the parent.
    """

    def __init__(
        self,
        survey: CutSurvey,
        damage: Damage,
        fits: Callable[[Tally], bool],
        cost_of: Callable[[Tally], float],
    ) -> None:
        self._damage, self._fits = damage, fits
        # For the stem, and then for each layer.
        self._options: list[list[tuple[Any, Tally]]] = [survey.stems]
        self._options += [list(slot.options) for slot in survey.slots]
        self._costs = [np.array([cost_of(tally) for _, tally in own]) for own in self._options]
        self._losses = [
            np.array([damage.of_part(place, option) for option, _ in own])
            for place, own in enumerate(self._options)
        ]
        self._factors = [np.ones(len(survey.stems))]
        self._factors += [np.array([one.downsample for one, _ in s.options]) for s in survey.slots]
        self._in_run = [1.0, *(layer.in_run for layer in damage.layers)]

    def _path(self, belief: Beliefs) -> np.ndarray:
        """Return the best options (prices, places). Their cost falls from row to row."""
        (weights,), (neighbours,) = belief.weights(len(self._options) - 1), belief.neighbours
        totals, steps = np.zeros((len(_PRICES), 1)), []
        before, factors_before = np.zeros(1), np.ones(1)
        for place, (losses, costs) in enumerate(zip(self._losses, self._costs, strict=True)):
            weighted, factors = losses * weights[place], self._factors[place]
            own = weighted[:, :FRAMES].sum(axis=1)
            # With the factor taken both ways, only options of one factor can beat each other.
            judged = np.column_stack([own, costs, factors, -factors])
            useful = np.flatnonzero(moocore.is_nondominated(judged))
            in_run = np.where(factors_before[:, None] == factors[useful], self._in_run[place], 1)
            shared = neighbours * np.sqrt(np.outer(before, own[useful]))
            reached = totals[:, :, None] + shared + in_run * weighted[useful, FRAMES]
            steps.append((useful, reached.argmin(axis=1)))
            totals = reached.min(axis=1) + own[useful] + _PRICES[:, None] * costs[useful]
            before, factors_before = own[useful] * (place > 0), factors[useful]
        chosen, path = totals.argmin(axis=1), []
        for useful, came_from in reversed(steps):
            path.append(useful[chosen])
            chosen = came_from[np.arange(len(_PRICES)), chosen]
        return np.column_stack(path[::-1])

    def _kept(self, row: np.ndarray) -> Kept:
        stem, *layers = (own[index][0] for own, index in zip(self._options, row, strict=True))
        return Kept(stem, tuple(layers))

    def _allowed(self, belief: Beliefs) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the path that are within the limits, and their costs."""

        def fits(row: np.ndarray) -> bool:
            tallies = (own[index][1] for own, index in zip(self._options, row, strict=True))
            return self._fits(sum(tallies, Tally()))

        rows = [row for row in self._path(belief) if any_stays(self._kept(row).layers)]
        path = np.array(rows[bisect_left(rows, True, key=fits) :], int).reshape(
            -1, len(self._costs)
        )
        return path, np.sum([own[picks] for own, picks in zip(self._costs, path.T, strict=True)], 0)

    def levels(self, count: int) -> list[float]:
        """Return costs that span the cuts worth trying, from the highest down, if there are any."""
        path, costs = self._allowed(Beliefs.usual())
        if not len(path):
            return []
        losses = np.array([self._damage.of_cut(self._kept(row)) for row in path])
        (damage,) = Beliefs.usual().damage(losses)
        # Under a limit that only badly damaged cuts meet, some range of costs is still wanted.
        bounds = max(_LEAST_DAMAGE, damage[0]), max(_MOST_DAMAGE, 2 * damage[0])
        highest, lowest = (costs[damage <= most].min() for most in bounds)
        return np.geomspace(highest, lowest, count).tolist()

    def best_at(self, level: float, belief: Beliefs) -> Kept | None:
        """Return the least damaged cut near this cost, or None if none is within the limits."""
        path, costs = self._allowed(belief)
        return self._kept(path[np.abs(costs - level).argmin()]) if len(path) else None

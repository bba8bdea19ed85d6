"""How much a factor moves the error once cost is allowed for."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from sweeps.stats.intervals import ALPHA, Interval

_FEWEST = 8


def effect_at_equal_cost(
    errors: Sequence[float], costs: Sequence[float], factor: Sequence[float], alpha: float = ALPHA
) -> Interval | None:
    """Estimate the change in log error per unit of `factor`, by regression beside log cost.

    The variance is HC3 (MacKinnon and White, 1985), since poor models scatter more. None if the
    trials are too few, or the estimate would rest on a single one.
    """
    count = len(errors)
    if count < _FEWEST:
        return None
    logs = np.log(np.maximum(errors, 1e-3))
    known = np.column_stack([np.ones(count), np.log(costs)])
    design = np.column_stack([known, factor])
    if (rank := int(np.linalg.matrix_rank(design))) == np.linalg.matrix_rank(known):
        return None
    inverse = np.linalg.pinv(design)
    leverage = (design * inverse.T).sum(axis=1)
    if leverage.max() > 0.99:
        return None
    weights = inverse @ logs
    error = np.linalg.norm(inverse[-1] * (logs - design @ weights) / (1 - leverage))
    margin = float(-stdtrit(count - rank, alpha / 2) * error)
    return Interval(float(weights[-1]), weights[-1] - margin, weights[-1] + margin)


def share_explained(
    errors: Sequence[float], costs: Sequence[float], columns: Sequence[Sequence[float]]
) -> float | None:
    """Return the share of the variance in log error, beyond log cost's, that columns explain.

    It is the partial R squared, adjusted for their number, so that noise gives about 0. None if
    the trials are too few, or the columns say nothing that cost does not.
    """
    logs, count = np.log(np.maximum(errors, 1e-3)), len(errors)
    known = np.column_stack([np.ones(count), np.log(costs)])
    variances, ranks = [], []
    for design in known, np.column_stack([known, *columns]):
        weights, _, rank, _ = np.linalg.lstsq(design, logs, rcond=None)
        variances.append(np.sum((logs - design @ weights) ** 2) / max(count - rank, 1))
        ranks.append(rank)
    if count < max(_FEWEST, 2 * ranks[1]) or ranks[0] == ranks[1] or variances[0] < 1e-12:
        return None
    return float(1 - variances[1] / variances[0])

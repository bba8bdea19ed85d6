"""95% intervals for error rates, which vary over training seeds and over speakers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_NO_ERRORS = -math.log(0.025)  # The highest Poisson mean under which none at all is plausible.


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def _quantile(freedom: int) -> float:
    from scipy.special import stdtrit  # Slow to import, and unconfirmed results have no need.

    return stdtrit(freedom, 0.975)


def _rate_and_margin(errors: np.ndarray, lengths: np.ndarray) -> tuple[float, float]:
    """Errors (seeds, speakers) and lengths (speakers,) as a crossed random-effects design.

    Each source of variance gets the t quantile of its own degrees of freedom (Banerjee, 1961).
    Pooling them, as Satterthwaite does, covers too little when three seeds happen to agree.
    """
    seeds, speakers = errors.shape
    rate = errors.mean(axis=0).sum() / lengths.sum()
    shares = (errors - rate * lengths) / lengths.mean()  # The linearised ratio; its mean is 0.
    by_seed, by_speaker = shares.mean(axis=1), shares.mean(axis=0)
    squared = _quantile(seeds - 1) ** 2 * by_seed.var(ddof=1) / seeds
    if speakers > 1:
        # Each of the two means holds the interaction, which must count only once.
        rest = (
            np.square(shares - by_seed[:, None] - by_speaker).sum() / (seeds - 1) / (speakers - 1)
        )
        own = by_speaker.var(ddof=1) / speakers
        twice = min(rest / seeds / speakers, own, by_seed.var(ddof=1) / seeds)
        squared += _quantile(speakers - 1) ** 2 * own - 1.96**2 * twice
    return float(rate), math.sqrt(squared)


def rate_interval(errors: ArrayLike, lengths: ArrayLike) -> Interval:
    """The pooled error rate, averaged over two or more seeds.

    The interval is symmetric in the rate's square root, since a few speakers hold most errors.
    """
    lengths = np.asarray(lengths, float)
    rate, margin = _rate_and_margin(np.asarray(errors, float), lengths)
    root = math.sqrt(rate)
    step = margin / (2 * root) if rate else 0
    high = max((root + step) ** 2, rate + _NO_ERRORS / lengths.sum())
    return Interval(rate, min(rate, max(0, root - step) ** 2), float(high))


def difference_interval(errors: ArrayLike, others: ArrayLike, lengths: ArrayLike) -> Interval:
    """One error rate less another, paired by seed and by speaker."""
    differences = np.subtract(errors, others, dtype=float)
    difference, margin = _rate_and_margin(differences, np.asarray(lengths, float))
    return Interval(difference, difference - margin, difference + margin)


def rank_agreement(first: Sequence[float], second: Sequence[float]) -> Interval | None:
    """Kendall's tau-b, or None if either side is constant.

    The interval is Fisher's, with the variance of Fieller, Hartley and Pearson (1957). Under five
    pairs, nothing can be ruled out.
    """
    from scipy.stats import kendalltau

    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    tau, count = float(kendalltau(first, second).statistic), len(first)
    if count < 5:
        return Interval(tau, -1.0, 1.0)
    most = 1 - 2 / math.comb(count, 2)  # With one pair swapped. Fisher's z is infinite at 1.
    z, margin = math.atanh(np.clip(tau, -most, most)), 1.96 * math.sqrt(0.437 / (count - 4))
    return Interval(tau, min(tau, math.tanh(z - margin)), max(tau, math.tanh(z + margin)))

"""Forecasting a time, or another measured cost, as a linear function of a model's tally."""

from collections.abc import Sequence

import numpy as np

from search_space.specs.tally import Tally

Weights = tuple[float, ...]  # Of the first so many terms.

# Each term's name in a profile, the part of a tally that it reads, and its unit.
TERMS = {
    "utterance": (None, 1),
    "gflops": ("flops", 1e9),
    "million_activations": ("activations", 1e6),
    "million_parameters": ("parameters", 1e6),
    "matrix_gflops": ("matrix_flops", 1e9),
    "convolution_gflops": ("convolution_flops", 1e9),
    "depthwise_gflops": ("depthwise_flops", 1e9),
    "attention_gflops": ("quadratic_flops", 1e9),
    "thousand_calls": ("calls", 1e3),
}
_COARSE_TERMS = 4  # As many as a few timings can fix.


def _terms(total: Tally) -> list[float]:
    return [getattr(total, part) / unit if part else 1.0 for part, unit in TERMS.values()]


def fit_weights(totals: Sequence[Tally], values: Sequence[float], *, fine: bool = False) -> Weights:
    """Fit weights of at least 0, by the values' relative error. `fine` uses every term."""
    from scipy.optimize import nnls  # Slow to import, and reading a sweep file has no need of it.

    terms = np.array(list(map(_terms, totals)))[:, : None if fine else _COARSE_TERMS]
    return tuple(nnls(terms / np.array(values)[:, None], np.ones(len(values)))[0].tolist())


def predict(weights: Weights, total: Tally) -> float:
    return sum(weight * term for weight, term in zip(weights, _terms(total), strict=False))

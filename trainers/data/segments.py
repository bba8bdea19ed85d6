"""Cutting training utterances into segments, between words.

Attention and CTC both take time by the square of the length, so short segments train much faster.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from trainers.data.dataset import Example

_SHORTEST_LAST_SHARE = 1 / 3  # Of the usual length. A shorter end stays with the segment before.


def cut(
    example: Example,
    gaps: Sequence[float],
    seconds: float,
    rng: np.random.Generator,
    fits: Callable[[Example], bool],
) -> list[Example]:
    """Return segments of about `seconds` that together are the example, each of which `fits`.

    `gaps` has the place of each space in its text, as a share of its duration.
    """
    words, length = example.utterance.text.split(" "), example.seconds
    edges = [(0, 0.0)]  # The words before each, and its place.
    wanted = rng.uniform(0.5, 1.2, len(gaps) + 1) * seconds
    for count, place in enumerate(gaps, start=1):
        is_long = (place - edges[-1][1]) * length >= wanted[len(edges) - 1]
        if is_long and (1 - place) * length > _SHORTEST_LAST_SHARE * seconds:
            edges.append((count, place))
    segments = [
        _segment(example, " ".join(words[first:last]), start, end)
        for (first, start), (last, end) in pairwise([*edges, (len(words), 1.0)])
    ]
    return segments if len(segments) > 1 and all(map(fits, segments)) else [example]


def _segment(example: Example, text: str, start: float, end: float) -> Example:
    features = {frontend: one.part(start, end) for frontend, one in example.features.items()}
    return Example(replace(example.utterance, text=text), features)

"""Grouping utterances of similar length, and padding them into tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from search_space.specs.frontend import Frontend
from trainers.data.dataset import Example

# Lengths are blurred by this share before sorting, so that batches differ between epochs.
_JITTER = 0.04


def make_batches(
    examples: Sequence[Example],
    batch_seconds: float,
    rng: np.random.Generator | None = None,
    frontend: Frontend | None = None,
) -> list[list[int]]:
    """Return lists of indices, each at most `batch_seconds` once padded, or else one utterance.

    Without `rng` they run from short to long. They depend on durations alone, so architectures
    that share a seed see the same batches in the same order, unless `frontend` pads the audio.
    """
    padded = frontend.input_seconds if frontend else float
    seconds = np.array([padded(example.seconds) for example in examples])
    blur = rng.uniform(1 - _JITTER, 1 + _JITTER, len(seconds)) if rng else 1
    batches: list[list[int]] = [[]]
    longest = 0.0
    for index in np.argsort(seconds * blur, kind="stable").tolist():
        longest = max(longest, seconds[index])
        if batches[-1] and longest * (len(batches[-1]) + 1) > batch_seconds:
            batches.append([])
            longest = seconds[index]
        batches[-1].append(index)
    if rng:
        rng.shuffle(batches)
    return batches


def pad_features(
    examples: Sequence[Example], frontend: Frontend, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return features (B, T, F) on the device, and lengths (B,) on the host."""
    lengths = [example.features[frontend].steps for example in examples]
    padded = np.zeros((len(examples), max(lengths), frontend.size), np.float32)
    for row, example, length in zip(padded, examples, lengths, strict=True):
        row[:length] = example.features[frontend].load()
    return torch.from_numpy(padded).to(device), torch.tensor(lengths)

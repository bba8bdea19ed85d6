"""Leaving a layer or a branch out of a training step at random."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from search_space.modules.context import Context


class Skippable:
    """A layer or a branch, the chance that a step skips it, and what then does not run."""

    def __init__(self, part: nn.Module, probability: float, idle: Sequence[nn.Module]) -> None:
        self.part, self.probability = part, probability
        self.modules = {module for one in idle for module in one.modules()}
        self.weights = {weight for one in idle for weight in one.parameters()}
        self.buffers = [buffer for one in idle for buffer in one.buffers()]


def draw_skips(parts: Sequence[Skippable]) -> list[Skippable]:
    """Choose the parts to skip ahead of a forward pass, with the very coins that it would toss."""
    skipped: list[Skippable] = []
    for one in parts:
        is_reached = not (skipped and one.part in skipped[-1].modules)
        if is_reached and happens(one.probability):
            skipped.append(one)
    return skipped


def happens(probability: float) -> bool:
    """Toss one coin for the whole batch, on the host so that a GPU need not be waited for."""
    return probability > 0 and torch.rand((), device="cpu").item() < probability


def maybe_skip(
    part: nn.Module,
    probability: float,
    context: Context,
    *,
    run: Callable[[], Tensor],
    skip: Callable[[], Tensor],
) -> Tensor:
    """Return `skip()` with this probability in training, and otherwise `run()`.

    A CUDA graph cannot branch. It computes both, and selects by the part's flag in `context.skips`.
    """
    if not (part.training and probability):
        return run()
    if context.skips is None:
        return skip() if happens(probability) else run()
    return torch.where(context.skips[part], skip(), run())

"""Running layers at a lower frame rate than the stem's."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from search_space.modules.context import Context, repeat_frames


def at_lower_rate(
    run: Callable[[Tensor, Context], Tensor], frames: Tensor, context: Context, factor: int
) -> Tensor:
    """Apply `run` to the means of `factor` frames, and add what it changes to each of those frames.

    So the differences within a group bypass `run`, and a `run` that changes nothing loses nothing.
    An utterance's last group may have fewer frames.
    """
    if factor == 1:
        return run(frames, context)
    shares = _group_means(context.valid[..., None].to(frames.dtype), factor)
    means = _group_means(context.zero_padding(frames), factor) / shares.clamp(min=1 / factor)
    changed = run(means, context.pooled(means, shares[..., 0] > 0, factor))
    return frames + repeat_frames(changed - means, factor, context.size)


def _group_means(frames: Tensor, factor: int) -> Tensor:
    """(B, T, D) -> (B, T / factor rounded up, D). Zeros fill the last group."""
    # A graph for any length cannot depend on whether there is just one group, so it gets a spare.
    zeros = factor - 1 + factor * isinstance(frames.shape[1], torch.SymInt)
    image = F.pad(frames, (0, 0, 0, zeros))[:, :, None].permute(0, 3, 1, 2)  # Channels last.
    return F.avg_pool2d(image, (factor, 1)).permute(0, 2, 3, 1).squeeze(2)

"""Time stretching and SpecAugment, for a whole batch at once."""

import torch
from torch import Tensor

from trainers.data.transfer import send
from trainers.training.recipe import SpecAugment


def stretch(features: Tensor, lengths: Tensor, size: int) -> Tensor:
    """Resample (B, T, F) to (B, size, F), so that a length of n becomes `n * size // T`."""
    steps, factor = torch.arange(size, device=features.device), size / features.shape[1]
    last = (lengths[:, None] - 1).clamp(min=0)
    sources = ((steps + 0.5) / factor - 0.5).clamp(min=0).minimum(last)  # (B, T')
    before, rows = sources.long(), torch.arange(len(features), device=features.device)[:, None]
    after = (before + 1).minimum(last)
    return features[rows, before].lerp(features[rows, after], (sources - before)[..., None])


def _spans(extents: Tensor, size: int, count: int, share: float, rng: torch.Generator) -> Tensor:
    """(B,) -> (B, size), true within `count` random spans that lie inside each extent."""
    draws = send(torch.rand(2, len(extents), count, 1, generator=rng), extents.device)
    extents = extents[:, None, None]
    widths = (draws[0] * (extents * share + 1)).floor().minimum(extents * share).floor()
    starts = (draws[1] * (extents - widths + 1)).floor()
    steps = torch.arange(size, device=extents.device)
    return ((steps >= starts) & (steps < starts + widths)).any(dim=1)


def spec_augment(
    features: Tensor,
    lengths: Tensor,
    *,
    spec: SpecAugment,
    rng: torch.Generator,
    rows: slice = slice(None),
) -> Tensor:
    """Zero random bands and stretches of normalised features (B, T, F), on their device.

    `rng` is the host's, so a seed gives the same masks on every device. `features` may hold
    only some `rows` of the batch that `lengths` describes, and they get the masks they had in it.
    """
    _, steps, bins = features.shape
    in_time = _spans(lengths, steps, spec.time_masks, spec.time_share, rng)
    all_bins = torch.full_like(lengths, bins)
    in_frequency = _spans(all_bins, bins, spec.frequency_masks, spec.frequency_share, rng)
    return features.masked_fill(in_time[rows, :, None] | in_frequency[rows, None], 0)

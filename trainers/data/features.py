"""From samples to what a front end describes, before any normalisation."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.transforms import MelSpectrogram

from search_space.specs.frontend import Frontend, LogMel


@cache
def _mel_spectrogram(spec: LogMel) -> MelSpectrogram:
    return MelSpectrogram(
        spec.sample_rate,
        n_fft=spec.fft_samples,
        win_length=spec.window_samples,
        hop_length=spec.hop_samples,
        f_min=spec.min_hz,
        f_max=spec.max_hz,
        n_mels=spec.bins,
        norm="slaney",
        mel_scale="slaney",
    )


def compute_features(samples: Tensor, frontend: Frontend) -> Tensor:
    """(samples,) -> (steps, frontend.size)"""
    if not isinstance(frontend, LogMel):
        return samples[:, None]
    steps = 1 + len(samples) // frontend.hop_samples
    # Reflecting half a window at each end needs more than half a window of audio.
    samples = F.pad(samples, (0, max(0, frontend.fft_samples // 2 + 1 - len(samples))))
    power = _mel_spectrogram(frontend)(samples)
    return torch.log(power.clamp(min=1e-10)).T[:steps].contiguous()

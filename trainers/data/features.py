"""Computing a front end's features from samples, before any normalisation."""

from functools import cache, partial, singledispatch

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.transforms import MelSpectrogram

from search_space.specs.frontend import (
    Frontend,
    KaldiFbank,
    LogMel,
    ParakeetLogMel,
    SherpaFbank,
    Spectrogram,
    Waveform,
    WhisperLogMel,
)


@cache
def _mel_spectrogram(spec: Spectrogram, periodic: bool, pad_mode: str) -> MelSpectrogram:
    return MelSpectrogram(
        spec.sample_rate,
        n_fft=spec.fft_samples,
        win_length=spec.window_samples,
        hop_length=spec.hop_samples,
        f_min=spec.min_hz,
        f_max=spec.max_hz,
        n_mels=spec.bins,
        window_fn=partial(torch.hann_window, periodic=periodic),
        pad_mode=pad_mode,
        norm="slaney",
        mel_scale="slaney",
    )


def _at_least(samples: Tensor, count: int) -> Tensor:
    return F.pad(samples, (0, max(0, count - len(samples))))


def _mel_power(
    samples: Tensor, spec: Spectrogram, *, periodic: bool = True, pad_mode: str = "reflect"
) -> Tensor:
    """(samples,) -> (1 + samples // hop, bins)"""
    # Reflecting half a window at each end needs more than half a window of audio.
    enough = _at_least(samples, spec.fft_samples // 2 + 1)
    power = _mel_spectrogram(spec, periodic, pad_mode)(enough)
    return power.T[: 1 + len(samples) // spec.hop_samples].contiguous()


def compute_features(samples: Tensor, frontend: Frontend) -> Tensor:
    """(samples,) -> (steps, frontend.size)"""
    return _features(frontend, samples)


@singledispatch
def _features(spec: Frontend, samples: Tensor) -> Tensor:
    raise NotImplementedError(f"no features are registered for front end '{spec.kind}'")


@_features.register
def _waveform(spec: Waveform, samples: Tensor) -> Tensor:
    return samples[:, None]


@_features.register
def _log_mel(spec: LogMel, samples: Tensor) -> Tensor:
    return _mel_power(samples, spec).clamp(min=1e-10).log()


@_features.register
def _whisper(spec: WhisperLogMel, samples: Tensor) -> Tensor:
    samples = _at_least(samples, round((spec.padded_seconds or 0) * spec.sample_rate))
    bels = _mel_power(samples, spec)[:-1].clamp(min=1e-10).log10()
    return bels.maximum(bels.max() - 8) / 4 + 1 if len(bels) else bels


@_features.register
def _parakeet(spec: ParakeetLogMel, samples: Tensor) -> Tensor:
    emphasised = samples - spec.preemphasis * F.pad(samples, (1, 0))[:-1]
    power = _mel_power(emphasised, spec, periodic=False, pad_mode="constant")
    return (power[:-1] + 2**-24).log()


@cache
def kaldi_matrices(spec: KaldiFbank) -> tuple[Tensor, Tensor]:
    """Return what Kaldi does to a frame (window, window), and its bands (frequencies, bins)."""
    size, eye = spec.window_samples, torch.eye(spec.window_samples, dtype=torch.float64)
    previous = eye[:, [0, *range(size - 1)]]  # The first sample is its own.
    povey = torch.hann_window(size, periodic=False, dtype=torch.float64) ** 0.85
    shaping = spec.full_scale * (eye - 1 / size) @ (eye - 0.97 * previous) * povey

    def mel(hz: Tensor) -> Tensor:
        return 1127 * torch.log1p(hz.double() / 700)

    low, high = mel(torch.tensor([spec.min_hz, spec.top_hz]))
    step = (high - low) / (spec.bins + 1)
    centres = low + step * torch.arange(1, spec.bins + 1)
    places = mel(torch.fft.rfftfreq(spec.fft_samples, 1 / spec.sample_rate))
    return shaping, (1 - (places[:, None] - centres).abs() / step).clamp(min=0).float()


@_features.register
def _kaldi(spec: KaldiFbank, samples: Tensor) -> Tensor:
    if len(samples) < spec.window_samples:
        return samples.new_zeros(0, spec.bins)
    shaping, bands = kaldi_matrices(spec)
    frames = samples.unfold(0, spec.window_samples, spec.hop_samples) @ shaping.float()
    power = torch.fft.rfft(frames, spec.fft_samples).abs().square()
    return (power @ bands).clamp(min=torch.finfo().eps).log()


@_features.register
def _sherpa(spec: SherpaFbank, samples: Tensor) -> Tensor:
    steps = (len(samples) + spec.hop_samples // 2) // spec.hop_samples
    if not steps:
        return samples.new_zeros(0, spec.bins)
    places = torch.arange((steps - 1) * spec.hop_samples + spec.window_samples) - spec.reach[0]
    return _kaldi(spec, samples[mirrored(places, torch.tensor(len(samples)))])


def mirrored(places: Tensor, lengths: Tensor) -> Tensor:
    """Map places beyond the audio's ends into it, as Kaldi does: the edge is repeated."""
    period = 2 * lengths.clamp(min=1)
    places = places % period
    return places.minimum(period - 1 - places)

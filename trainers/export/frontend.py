"""The front ends of `trainers.data.features`, on a padded batch and in operators any runtime has.

That module takes one utterance and an FFT. A test holds the two equal.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from search_space.modules.context import valid_mask
from search_space.specs.frontend import (
    Frontend,
    KaldiFbank,
    ParakeetLogMel,
    SherpaFbank,
    Spectrogram,
    WhisperLogMel,
)
from trainers.data.features import kaldi_matrices, mirrored


def _waves(size: int, window: Tensor) -> Tensor:
    """Return the windowed Fourier transform as kernels (2 * frequencies, len(window)).

    A graph computes them, which a runtime does once as it loads. Stored, they would take 1 MB.
    """
    rows, columns = (torch.arange(n, device=window.device) for n in (size // 2 + 1, len(window)))
    angles = (rows[:, None] * columns % size).float() * (2 * math.pi / size)
    return torch.cat([angles.cos(), angles.sin()]) * window


class _Samples(nn.Module):
    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return samples.masked_fill(~valid_mask(lengths, samples.shape[1]), 0)[..., None], lengths


class _LogMel(nn.Module):
    window: Tensor
    bands: Tensor

    def __init__(self, spec: Spectrogram, *, periodic: bool = True) -> None:
        super().__init__()
        self.size, self.hop = spec.fft_samples, spec.hop_samples
        self.half_fft = self.size // 2
        limits = spec.min_hz, spec.max_hz or float(spec.sample_rate // 2)
        bands = melscale_fbanks(
            self.half_fft + 1, *limits, spec.bins, spec.sample_rate, "slaney", "slaney"
        )
        window = torch.hann_window(spec.window_samples, periodic)
        spare = self.size - spec.window_samples
        window = F.pad(window, (spare // 2, spare - spare // 2))
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("bands", bands, persistent=False)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        power = self.power(self.reflect_pad(samples, lengths, samples.shape[1]))
        return power.clamp(min=1e-10).log(), self.steps(lengths)

    def steps(self, lengths: Tensor) -> Tensor:
        fitting = lengths.clamp(min=self.half_fft + 1) - self.size % 2
        return 1 + fitting.minimum(lengths) // self.hop

    def reflect_pad(
        self, samples: Tensor, lengths: Tensor, size: int, min_samples: int = 0
    ) -> Tensor:
        """Extend each utterance to `min_samples` with silence, and mirror it at its own ends."""
        indices = torch.arange(-self.half_fft, size + self.half_fft, device=samples.device).abs()
        last = lengths.clamp(min=max(min_samples, self.half_fft + 1))[:, None] - 1
        indices = (last - (last - indices).abs()).clamp(min=0)
        real = indices < lengths[:, None]
        return samples.gather(1, indices * real).masked_fill(~real, 0)

    def kernels(self) -> Tensor:
        return _waves(self.size, self.window)

    def power(self, padded: Tensor) -> Tensor:
        squares = F.conv1d(padded[:, None], self.kernels()[:, None], stride=self.hop).mT.square()
        return (squares[..., : self.half_fft + 1] + squares[..., self.half_fft + 1 :]) @ self.bands


class _Whisper(_LogMel):
    def __init__(self, spec: WhisperLogMel) -> None:
        super().__init__(spec)
        self.min_samples = round((spec.padded_seconds or 0) * spec.sample_rate)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        size = samples.shape[1]
        if not torch.compiler.is_exporting():  # A graph has padded its input already.
            size = max(size, self.min_samples)
        log_mel = self.power(self.reflect_pad(samples, lengths, size, self.min_samples))
        log_mel = log_mel.clamp(min=1e-10).log10()
        steps = self.steps(lengths.clamp(min=self.min_samples)) - 1
        real = valid_mask(steps, log_mel.shape[1])[..., None]
        peak = log_mel.masked_fill(~real, -10).amax(dim=(1, 2), keepdim=True)
        return log_mel.maximum(peak - 8) / 4 + 1, steps


class _Parakeet(_LogMel):
    def __init__(self, spec: ParakeetLogMel) -> None:
        super().__init__(spec, periodic=False)
        self.preemphasis = spec.preemphasis

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        emphasised = samples - self.preemphasis * F.pad(samples, (1, 0))[:, :-1]
        emphasised = emphasised.masked_fill(~valid_mask(lengths, samples.shape[1]), 0)
        power = self.power(F.pad(emphasised, (self.half_fft, self.half_fft)))
        return (power + 2**-24).log(), self.steps(lengths) - 1


class _Kaldi(_LogMel):
    def __init__(self, spec: KaldiFbank) -> None:
        super().__init__(spec)
        self.bands = kaldi_matrices(spec)[1]
        self.window = spec.full_scale * torch.hann_window(spec.window_samples, False) ** 0.85

    def kernels(self) -> Tensor:
        """Fold pre-emphasis, and the removal of a frame's mean, into the transform."""
        waves = super().kernels()
        as_previous = F.pad(waves[:, 1:], (0, 1)) + F.pad(waves[:, :1], (0, len(self.window) - 1))
        emphasised = waves - 0.97 * as_previous
        return emphasised - emphasised.mean(dim=1, keepdim=True)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        samples = samples.masked_fill(~valid_mask(lengths, samples.shape[1]), 0)
        steps = ((lengths - len(self.window) + self.hop).clamp(min=0)) // self.hop
        return self.log_power(F.pad(samples, (0, len(self.window)))), steps

    def log_power(self, padded: Tensor) -> Tensor:
        return self.power(padded).clamp(min=torch.finfo().eps).log()


class _Sherpa(_Kaldi):
    def __init__(self, spec: SherpaFbank) -> None:
        super().__init__(spec)
        self.before = spec.reach[0]

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        places = torch.arange(samples.shape[1] + len(self.window), device=samples.device)
        padded = samples.gather(1, mirrored(places - self.before, lengths[:, None]))
        return self.log_power(padded), (lengths + self.hop // 2) // self.hop


def build_frontend(spec: Frontend) -> nn.Module:
    """Build a module from samples (B, N) to unnormalised features (B, T, F), each with lengths."""
    match spec:
        case WhisperLogMel():
            return _Whisper(spec)
        case ParakeetLogMel():
            return _Parakeet(spec)
        case SherpaFbank():
            return _Sherpa(spec)
        case KaldiFbank():
            return _Kaldi(spec)
        case Spectrogram():
            return _LogMel(spec)
    return _Samples()

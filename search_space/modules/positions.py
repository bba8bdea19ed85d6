"""Modules that add a position signal to the frames."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from search_space.modules.context import Context, sinusoids
from search_space.specs import positions


class AddSinusoids(nn.Module):
    def forward(self, frames: Tensor, context: Context) -> Tensor:
        return frames + sinusoids(context.places, frames.shape[2]).to(frames.dtype)


def _whisper_sinusoids(rows: Tensor, width: int) -> Tensor:
    half = (width + 1) // 2
    channels = torch.arange(half, device=rows.device)
    angles = rows[..., None] * torch.exp(channels * (-math.log(10_000) / max(1, half - 1)))
    return torch.cat([angles.sin(), angles.cos()], dim=-1)[..., :width]


class AddTable(nn.Module):
    """Whisper's table of positions. Rows past its end come from the formula that filled it."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        table = _whisper_sinusoids(torch.arange(rows), width)
        self.table = nn.Parameter(table, requires_grad=False)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        rows, end, width = context.places, len(self.table), frames.shape[2]
        stored, beyond = self.table[rows.clamp(max=end - 1)], _whisper_sinusoids(rows, width)
        return frames + stored.where(rows[..., None] < end, beyond).to(frames.dtype)


class AddConvolution(nn.Module):
    def __init__(self, width: int, kernel: int, groups: int) -> None:
        super().__init__()
        conv = nn.Conv1d(width, width, kernel, groups=groups)
        self.conv = weight_norm(conv, dim=2)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        signal, zeros = context.convolution_input(self, frames, self.conv.kernel_size[0])
        mixed = self.conv(F.pad(signal.mT, (zeros, zeros)))[..., : frames.shape[1]]
        return frames + F.gelu(mixed).mT


def build_positions(spec: positions.Positions, width: int) -> nn.Module | None:
    match spec:
        case positions.SinusoidalPositions():
            return AddSinusoids()
        case positions.WhisperPositions():
            return AddTable(spec.frames, width)
        case positions.ConvolutionalPositions():
            return AddConvolution(width, spec.kernel, spec.groups)
    return None

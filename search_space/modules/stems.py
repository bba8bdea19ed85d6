"""The stems' modules. Each maps (input, lengths) to (frames, lengths)."""

from functools import singledispatch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_space.modules.context import valid_mask
from search_space.modules.primitives import masked_moments
from search_space.modules.wide_conv import WideConv2d
from search_space.specs import stems


def _output_lengths(lengths: Tensor, window: stems.Window) -> Tensor:
    return ((lengths + 2 * window.padding - window.kernel) // window.stride + 1).clamp(min=0)


def _zero_padding(signal: Tensor, lengths: Tensor, window: stems.Window) -> Tensor:
    """Clear (B, C, T, ...) past each length. Only a padded window ever reads there."""
    if not window.padding:
        return signal
    valid = valid_mask(lengths, signal.shape[2])
    return signal * valid.view(valid.shape[0], 1, -1, *[1] * (signal.dim() - 3))


class FrameConv(nn.Conv1d):
    """A convolution of (B, T, C) as one product: no transposes, and no compiling for each shape."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return super().forward(input.mT).mT
        (kernel,), (stride,), padding = self.kernel_size, self.stride, int(self.padding[0])
        padded = F.pad(input, (0, 0, padding, padding))
        reach = padded.shape[1] - kernel + 1
        taps = [padded[:, tap : tap + reach : stride] for tap in range(kernel)]
        return F.linear(torch.cat(taps, dim=-1), self.weight.mT.flatten(1), self.bias)


class ImageProjection(nn.Linear):
    """(B, C, T, F) -> (B, T, D). The weight's columns run over (C, F)."""

    def forward(self, input: Tensor) -> Tensor:
        # The columns are cheaper to reorder than the image.
        weight = self.weight.unflatten(1, (input.shape[1], -1)).mT.flatten(1)
        return F.linear(input.permute(0, 2, 3, 1).flatten(2), weight, self.bias)


class Conv1dSubsampler(nn.Module):
    def __init__(self, spec: stems.Conv1dStem, input_size: int, width: int) -> None:
        super().__init__()
        self.windows = spec.windows
        sizes = spec.sizes(input_size, width)
        self.convs = nn.ModuleList(
            FrameConv(inputs, outputs, *window)
            for window, inputs, outputs in zip(self.windows, sizes, sizes[1:], strict=False)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames = features
        for window, conv in zip(self.windows, self.convs, strict=True):
            if window.padding:
                frames = frames * valid_mask(lengths, frames.shape[1])[..., None]
            frames, lengths = F.gelu(conv(frames)), _output_lengths(lengths, window)
        return frames, lengths


class Conv1dReluSubsampler(nn.Module):
    def __init__(self, spec: stems.Conv1dReluStem, input_size: int, width: int) -> None:
        super().__init__()
        self.windows, channels = spec.windows, spec.channels or width
        sizes = zip(self.windows, (input_size, channels), strict=True)
        self.convs = nn.ModuleList(FrameConv(inputs, channels, *one) for one, inputs in sizes)
        self.output = nn.Linear(channels, width)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        for window, conv in zip(self.windows, self.convs, strict=True):
            features, lengths = F.relu(conv(features)), _output_lengths(lengths, window)
        return self.output(features), lengths


class Projection(nn.Module):
    def __init__(self, spec: stems.LinearStem, input_size: int, width: int) -> None:
        super().__init__()
        self.output, self.norm = nn.Linear(input_size, width), nn.LayerNorm(width)
        self.activation = nn.ReLU() if spec.activation == "relu" else nn.Identity()

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.activation(self.norm(self.output(features))), lengths


class ImageSubsampler(nn.Module):
    def __init__(self, spec: stems.ImageStem, input_size: int, width: int) -> None:
        super().__init__()
        self.windows = spec.windows
        channels = spec.channels or width

        def later_conv(window: stems.Window) -> nn.Module:
            if not spec.separable and window.padding:
                return nn.Conv2d(channels, channels, *window)
            if not spec.separable:
                return WideConv2d(channels, channels, window.kernel, window.stride)
            depthwise = nn.Conv2d(channels, channels, *window, groups=channels)
            return nn.Sequential(depthwise, nn.Conv2d(channels, channels, 1))

        first = nn.Conv2d(1, channels, *self.windows[0])
        self.convs = nn.ModuleList([first, *map(later_conv, self.windows[1:])])
        if spec.separable:
            # torch's default lets the biases drown the signal over this many convolutions.
            for name, weight in self.convs.named_parameters():
                if name.endswith("bias"):
                    nn.init.zeros_(weight)
                else:
                    depthwise = name.endswith(".0.weight")
                    nn.init.kaiming_normal_(weight, nonlinearity="linear" if depthwise else "relu")
        self.output = ImageProjection(channels * spec.output_length(input_size), width)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        image = features[..., None].permute(0, 3, 1, 2)  # (B, 1, T, F), channels last in memory
        for window, conv in zip(self.windows, self.convs, strict=True):
            image = F.relu(conv(_zero_padding(image, lengths, window)), inplace=True)
            lengths = _output_lengths(lengths, window)
        return self.output(image), lengths


class _NormOverTime(nn.Module):
    """`nn.GroupNorm` with a group per channel, whose statistics leave padding out."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, signal: Tensor, lengths: Tensor) -> Tensor:
        valid = valid_mask(lengths, signal.shape[2])[:, None]
        mean, variance = masked_moments(signal.float(), valid, (2,))
        scale = self.weight[:, None] * torch.rsqrt(variance + 1e-5)
        return torch.addcmul(self.bias[:, None] - mean * scale, signal, scale)


class _NormOverChannels(nn.LayerNorm):
    def forward(self, input: Tensor, lengths: Tensor | None = None) -> Tensor:
        return super().forward(input.mT).mT


class WaveformSubsampler(nn.Module):
    def __init__(self, spec: stems.Wav2vec2Stem, width: int, eps: float) -> None:
        super().__init__()
        self.windows = spec.windows
        sizes = spec.sizes(width)
        self.convs = nn.ModuleList()
        for inputs, outputs, window in zip((1, *sizes), sizes, self.windows, strict=False):
            conv = nn.Conv1d(inputs, outputs, *window, bias=spec.conv_bias)
            nn.init.kaiming_normal_(conv.weight)  # torch's default fades over this many layers.
            self.convs.append(conv)
        self.norms = nn.ModuleList(
            map(_NormOverChannels, sizes) if spec.norm == "layer" else [_NormOverTime(sizes[0])]
        )
        self.output_norm = nn.LayerNorm(sizes[-1], eps=eps)
        self.output = nn.Linear(sizes[-1], width)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        latents, lengths = self.latents(samples, lengths)
        return self.output(latents), lengths

    def latents(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frames before their projection to the width."""
        signal = samples.mT  # (B, 1, samples)
        for index, (window, conv) in enumerate(zip(self.windows, self.convs, strict=True)):
            signal, lengths = conv(signal), _output_lengths(lengths, window)
            if index < len(self.norms):
                signal = self.norms[index](signal, lengths)
            signal = F.gelu(signal)
        return self.output_norm(signal.mT), lengths


@singledispatch
def build_stem(spec: stems.Stem, input_size: int, width: int, eps: float) -> nn.Module:
    raise NotImplementedError(f"no module is registered for stem '{spec.kind}'")


@build_stem.register
def _conv1d(spec: stems.Conv1dStem, input_size: int, width: int, eps: float) -> nn.Module:
    return Conv1dSubsampler(spec, input_size, width)


@build_stem.register
def _conv1d_relu(spec: stems.Conv1dReluStem, input_size: int, width: int, eps: float) -> nn.Module:
    return Conv1dReluSubsampler(spec, input_size, width)


@build_stem.register
def _linear(spec: stems.LinearStem, input_size: int, width: int, eps: float) -> nn.Module:
    return Projection(spec, input_size, width)


@build_stem.register
def _image(spec: stems.ImageStem, input_size: int, width: int, eps: float) -> nn.Module:
    return ImageSubsampler(spec, input_size, width)


@build_stem.register
def _waveform(spec: stems.Wav2vec2Stem, input_size: int, width: int, eps: float) -> nn.Module:
    return WaveformSubsampler(spec, width, eps)

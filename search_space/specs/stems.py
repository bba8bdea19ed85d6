"""Stems: the convolutions that take the input down to the encoder's frame rate and width."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from branchsweep_base.errors import FieldError
from branchsweep_base.records import Count, Record, one_of, pick_variant
from search_space.specs import tally
from search_space.specs.tally import Tally

_Rate = Literal[2, 4, 6, 8]
_FineRate = Literal[1, 2, 4, 6, 8]
_LowRate = Literal[1, 2, 3]
_Activation = Literal["none", "relu"]
_WaveformNorm = Literal["group", "layer"]


class Window(NamedTuple):
    """The geometry of one convolution along one axis."""

    kernel: int
    stride: int
    padding: int = 0

    def output_length(self, length: int) -> int:
        return max(0, (length + 2 * self.padding - self.kernel) // self.stride + 1)


def _windows(strides: Sequence[int], *, padded: bool) -> tuple[Window, ...]:
    """Give each stride a kernel of 3, or of 5 at stride 3, so that neighbouring windows overlap."""
    kernels = [max(3, 2 * stride - 1) for stride in strides]
    return tuple(Window(k, s, k // 2 * padded) for k, s in zip(kernels, strides, strict=True))


class Stem(Record):
    """A stem subsamples the input in time, and projects it to the encoder's width.

    A key that belongs to another kind gives a warning.
    """

    takes_waveform: ClassVar[bool] = False

    kind: str = Field(description="The kind of stem. A mapping without it is a `conv1d`.")
    rate: Annotated[_Rate, one_of("rate", _Rate)] = Field(
        4,
        description="The subsampling rate: 2, 4, 6 or 8 steps of 10 ms for each frame. `conv2d` "
        "also has 1, `conv1d_relu` has 1, 2 or 3, and `linear` only 1.",
    )
    channels: Count | None = Field(
        None,
        description="The number of channels in the stem's convolutions. The default is the "
        "encoder's width. With that many, `conv2d` can cost more than a small model's layers, so "
        "it is worth searching.",
    )

    @property
    def windows(self) -> tuple[Window, ...]:
        raise NotImplementedError

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        raise NotImplementedError

    @property
    def min_input_size(self) -> int:
        return 1

    @property
    def min_length(self) -> int:
        """The shortest input that gives one frame."""
        length = 1
        for window in reversed(self.windows):
            length = (length - 1) * window.stride + window.kernel - 2 * window.padding
        return length

    @property
    def stride(self) -> int:
        """The number of input steps for each frame."""
        return math.prod(window.stride for window in self.windows)

    @property
    def reach(self) -> tuple[int, int]:
        """How many steps before and after step `t * stride` frame t reads."""
        before = after = 0
        for window in reversed(self.windows):
            before = before * window.stride + window.padding
            after = after * window.stride + window.kernel - 1 - window.padding
        return before, after

    def output_length(self, length: int) -> int:
        for window in self.windows:
            length = window.output_length(length)
        return length

    def canonical(self, width: int) -> dict[str, Any]:
        idle = {"channels"} if self.channels == width else set()
        return self.model_dump(exclude_defaults=True, exclude=idle) | {"kind": self.kind}


class Conv1dStem(Stem):
    """Padded convolutions over time, with GELU. At rate 2 this is Whisper's stem."""

    kind: Literal["conv1d"] = "conv1d"

    @property
    def windows(self) -> tuple[Window, ...]:
        return _windows({2: (1, 2), 4: (2, 2), 6: (2, 3), 8: (2, 2, 2)}[self.rate], padded=True)

    def sizes(self, input_size: int, width: int) -> list[int]:
        """Return the number of channels before, between and after the convolutions."""
        return [input_size, *[self.channels or width] * (len(self.windows) - 1), width]

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        total, sizes = Tally(), self.sizes(input_size, width)
        for window, inputs, outputs in zip(self.windows, sizes, sizes[1:], strict=False):
            total += tally.kept(length * inputs)
            length = window.output_length(length)
            total += tally.weights(
                window.kernel * inputs * outputs, uses=length, biases=outputs, kind="convolution"
            )
            total += tally.kept(length * outputs)
        return total


class Conv1dReluStem(Stem):
    """Two unpadded convolutions over time, with ReLU, and a projection: ESPnet's `conv1d2`."""

    kind: Literal["conv1d_relu"] = "conv1d_relu"
    rate: Annotated[_LowRate, one_of("rate", _LowRate)] = 2  # type: ignore[assignment]

    @property
    def windows(self) -> tuple[Window, ...]:
        return _windows((1, self.rate), padded=False)

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        channels, total = self.channels or width, tally.kept(length * input_size)
        for window, inputs in zip(self.windows, (input_size, channels), strict=True):
            total += tally.kept(length * inputs * (window.kernel - 1))
            length = window.output_length(length)
            total += tally.weights(
                window.kernel * inputs * channels, uses=length, biases=channels, kind="convolution"
            )
            total += tally.kept(length * channels)
        return total + tally.linear(length, channels, width)


class LinearStem(Stem):
    """A projection of each step and a norm, with no subsampling: ESPnet's `linear`."""

    kind: Literal["linear"] = "linear"
    rate: Annotated[Literal[1], one_of("rate", Literal[1])] = 1  # type: ignore[assignment]
    activation: Annotated[_Activation, one_of("activation", _Activation)] = Field(
        "none", description="What follows the norm: `none`, or `relu` as in ESPnet's Transformer."
    )

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if self.channels:
            raise FieldError(("channels",), "the linear stem has none. Remove this key.")
        return self

    @property
    def windows(self) -> tuple[Window, ...]:
        return (Window(1, 1),)

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        return tally.linear(length, input_size, width) + tally.norm(length, width)


class ImageStem(Stem):
    """Square convolutions over time and frequency, with ReLU, then a projection to the width."""

    separable: ClassVar[bool]

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        channels, bins = self.channels or width, input_size
        total = tally.kept(length * bins)
        for index, window in enumerate(self.windows):
            length, bins = window.output_length(length), window.output_length(bins)
            pixels, area = length * bins, window.kernel**2
            fan_in = area if index == 0 or self.separable else area * channels
            kind: tally.Kind = "depthwise" if fan_in == area else "convolution"
            total += tally.weights(fan_in * channels, uses=pixels, biases=channels, kind=kind)
            total += tally.kept(pixels * channels)
            if index > 0 and self.separable:
                total += tally.weights(
                    channels**2, uses=pixels, biases=channels, kind="convolution"
                )
                total += tally.kept(pixels * channels)
        return total + tally.linear(length, bins * channels, width)


class Conv2dStem(ImageStem):
    """Unpadded convolutions over time and frequency, with ReLU.

    At each rate this is ESPnet's Conv2dSubsampling.
    """

    separable: ClassVar[bool] = False

    kind: Literal["conv2d"] = "conv2d"
    rate: Annotated[_FineRate, one_of("rate", _FineRate)] = 4  # type: ignore[assignment]
    padded: bool = Field(
        False,
        exclude_if=lambda padded: not padded,
        description="Whether the convolutions are padded, as in NeMo's `striding`. At rate 2 there "
        "is then only one.",
    )

    @property
    def windows(self) -> tuple[Window, ...]:
        strides = {
            1: (1, 1),
            2: (2,) if self.padded else (2, 1),
            4: (2, 2),
            6: (2, 3),
            8: (2, 2, 2),
        }
        return _windows(strides[self.rate], padded=self.padded)

    @property
    def min_input_size(self) -> int:
        return max(1, self.min_length)


class SeparableStem(ImageStem):
    """Like `conv2d`, but padded, and depthwise-separable after the first convolution.

    At rate 8 this is FastConformer's stem.
    """

    separable: ClassVar[bool] = True

    kind: Literal["separable"] = "separable"

    @property
    def windows(self) -> tuple[Window, ...]:
        return _windows({2: (2,), 4: (2, 2), 6: (2, 3), 8: (2, 2, 2)}[self.rate], padded=True)


class Wav2vec2Stem(Stem):
    """Convolutions on the waveform. At rate 2 this is wav2vec 2.0's (Baevski et al., 2020)."""

    takes_waveform: ClassVar[bool] = True

    kind: Literal["wav2vec2"] = "wav2vec2"
    norm: Annotated[_WaveformNorm, one_of("norm", _WaveformNorm)] = Field(
        "group",
        description="`group` puts a group norm after the first convolution, and `layer` a layer "
        "norm after each.",
    )
    conv_bias: bool = Field(False, description="Whether the convolutions have biases.")
    inner_channels: tuple[Count, ...] | None = Field(
        None,
        exclude_if=lambda channels: channels is None,
        description="The channels of each convolution but the last, which has `channels`. By "
        "default all have as many. The first ones run at the highest rates, and so cost most.",
    )

    @model_validator(mode="after")
    def _check_inner_channels(self) -> Self:
        count = len(self.windows) - 1
        if self.inner_channels is not None and len(self.inner_channels) != count:
            message = f"expected {count} numbers at rate {self.rate}"
            raise FieldError(
                ("inner_channels",), f"{message}, one for each convolution but the last"
            )
        return self

    def sizes(self, width: int) -> tuple[int, ...]:
        """Return each convolution's number of output channels."""
        last = self.channels or width
        return *(self.inner_channels or [last] * (len(self.windows) - 1)), last

    def canonical(self, width: int) -> dict[str, Any]:
        fields = super().canonical(width)
        if len(set(self.sizes(width))) == 1:
            fields.pop("inner_channels", None)
        return fields

    @property
    def windows(self) -> tuple[Window, ...]:
        published = (Window(10, 5), *[Window(3, 2)] * 4, *[Window(2, 2)] * 2)
        coarser = {2: (), 4: (2,), 6: (3,), 8: (2, 2)}[self.rate]
        return (*published, *(Window(stride, stride) for stride in coarser))

    def cost(self, length: int, input_size: int, width: int) -> Tally:
        inputs, total = input_size, Tally()
        for index, (window, channels) in enumerate(
            zip(self.windows, self.sizes(width), strict=True)
        ):
            total += tally.kept(length * inputs)
            length = window.output_length(length)
            biases = channels * self.conv_bias
            total += tally.weights(
                window.kernel * inputs * channels, uses=length, biases=biases, kind="convolution"
            )
            total += tally.kept(length * channels)
            if index == 0 or self.norm == "layer":
                total += tally.norm(length, channels)
            inputs = channels
        return total + tally.norm(length, channels) + tally.linear(length, channels, width)


STEMS: dict[str, type[Stem]] = {
    "conv1d": Conv1dStem,
    "conv2d": Conv2dStem,
    "separable": SeparableStem,
    "wav2vec2": Wav2vec2Stem,
    "conv1d_relu": Conv1dReluStem,
    "linear": LinearStem,
}


def _pick(data: Any) -> Stem:
    named = {"kind": "conv1d"} | data if isinstance(data, dict) else data
    return pick_variant(named, STEMS, "kind")


AnyStem = Annotated[SerializeAsAny[Stem], BeforeValidator(_pick)]

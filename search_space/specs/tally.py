"""The arithmetic that cost formulas are written in.

One multiply-add is 2 FLOPs. Matrix products and convolutions count; biases, norms, activations,
softmax and other element-wise work do not.
"""

from dataclasses import dataclass, field, fields
from operator import add, attrgetter
from typing import Literal

Kind = Literal["matrix", "convolution", "depthwise"]


@dataclass(frozen=True, slots=True)
class Tally:
    """What a part costs on one utterance."""

    parameters: int = 0
    flops: int = 0
    quadratic_flops: int = 0  # The share of `flops` that grows with the square of the length.
    activations: int = 0  # Numbers that a training step keeps for the backward pass.
    latency_ms: float = 0  # How long it waits for audio, however quickly it computes.
    # The rest forecast a runtime's time and a file's size. They play no part in equality, since a
    # plugin's formula may leave them out.
    matrix_flops: int = field(default=0, compare=False)  # These three are shares of `flops`.
    convolution_flops: int = field(default=0, compare=False)
    depthwise_flops: int = field(default=0, compare=False)
    float_parameters: int = field(default=0, compare=False)  # Those that an int8 file leaves.
    operators: int = field(default=0, compare=False)  # Projections, convolutions and norms.
    calls: int = field(default=0, compare=False)  # Of operators, over all chunks and tokens.

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, parts_of(self), parts_of(other)))

    def __mul__(self, times: int) -> "Tally":
        return Tally(*(part * times for part in parts_of(self)))


parts_of = attrgetter(*(one.name for one in fields(Tally)))


def weights(count: int, *, uses: int, biases: int, kind: Kind = "matrix") -> Tally:
    """Count a matrix or a convolution kernel of `count` weights, applied at `uses` positions."""
    flops, floats = 2 * count * uses, biases + count * (kind == "depthwise")
    share = {f"{kind}_flops": flops}
    return Tally(count + biases, flops, float_parameters=floats, operators=1, calls=1, **share)


def table(count: int) -> Tally:
    """Count parameters that are looked up or added, and so never quantised."""
    return Tally(parameters=count, float_parameters=count)


def kept(count: int) -> Tally:
    """Count activations that a training step keeps for the backward pass."""
    return Tally(activations=count)


def linear(frames: int, inputs: int, outputs: int, *, bias: bool = True) -> Tally:
    """Count a projection of each frame. Its input is kept for the backward pass."""
    return weights(inputs * outputs, uses=frames, biases=outputs * bias) + kept(frames * inputs)


def depthwise(frames: int, channels: int, kernel: int, *, bias: bool = True) -> Tally:
    kernels = weights(channels * kernel, uses=frames, biases=channels * bias, kind="depthwise")
    return kernels + kept(frames * channels)


def norm(frames: int, channels: int) -> Tally:
    return table(2 * channels) + Tally(operators=1, calls=1) + kept(frames * channels)

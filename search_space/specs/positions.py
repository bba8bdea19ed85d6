"""Position signals added once, after the stem. Relative positions belong to attention instead."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny

from branchsweep_base.records import Count, Record, pick_variant
from search_space.specs import tally
from search_space.specs.tally import Tally


class Positions(Record):
    """A position signal is added to the frames once, after the stem.

    Relative positions are not among these, since they belong to a layer's `attention`. A key that
    belongs to another kind gives a warning.
    """

    kind: str = Field(description="The kind of position signal.")

    @property
    def width_divisor(self) -> int:
        return 1

    def cost(self, frames: int, width: int, *, causal: bool) -> Tally:
        return Tally()


class NoPositions(Positions):
    """No position signal."""

    kind: Literal["none"] = "none"


class SinusoidalPositions(Positions):
    """Interleaved sines and cosines (Vaswani et al., 2017)."""

    kind: Literal["sinusoidal"] = "sinusoidal"


class WhisperPositions(Positions):
    """Whisper's frozen table of sines and then cosines.

    It is stored with the weights, and counts as parameters. Longer input continues the table by its
    formula, though published weights never saw those positions.
    """

    kind: Literal["whisper"] = "whisper"
    frames: Count = Field(1500, description="The number of rows in the stored table.")

    def cost(self, frames: int, width: int, *, causal: bool) -> Tally:
        return tally.table(self.frames * width)


class ConvolutionalPositions(Positions):
    """wav2vec 2.0's grouped, weight-normalised convolution."""

    kind: Literal["convolutional"] = "convolutional"
    kernel: Count = Field(128, description="The kernel size of the convolution.")
    groups: Count = Field(
        16, description="The number of groups in the convolution. It must divide the width."
    )

    @property
    def width_divisor(self) -> int:
        return self.groups

    def cost(self, frames: int, width: int, *, causal: bool) -> Tally:
        # Centred, an even kernel yields a frame that is dropped.
        computed = frames if causal else frames + 1 - self.kernel % 2
        count = self.kernel * width * width // self.groups
        gains = Tally(parameters=self.kernel)
        convolution = tally.weights(count, uses=computed, biases=width, kind="convolution")
        return convolution + gains + tally.kept(2 * frames * width)


POSITIONS: dict[str, type[Positions]] = {
    "none": NoPositions,
    "sinusoidal": SinusoidalPositions,
    "whisper": WhisperPositions,
    "convolutional": ConvolutionalPositions,
}

AnyPositions = Annotated[
    SerializeAsAny[Positions], BeforeValidator(lambda data: pick_variant(data, POSITIONS, "kind"))
]

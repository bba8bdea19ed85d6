"""The output layer, as far as cost is concerned."""

from typing import Annotated, Literal

from search_space.inputs.schema import Count, Record, one_of
from search_space.specs import tally
from search_space.specs.tally import Tally

_HeadKind = Literal["ctc"]
HeadKind = Annotated[_HeadKind, one_of("head", _HeadKind)]


class Head(Record):
    """A CTC projection to `tokens` classes, the blank among them.

    CTC needs an output for every token. Emitting several per frame lets a coarse stem train on
    the same tokens as a fine one.
    """

    kind: HeadKind = "ctc"
    tokens: Count
    outputs_per_frame: Count = 1

    def cost(self, frames: int, width: int) -> Tally:
        return tally.linear(frames, width, self.tokens * self.outputs_per_frame)

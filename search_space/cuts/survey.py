"""Facts about a whole space of cuts: its size, its cost range, and its members within limits."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from search_space.cost import DEFAULT_SECONDS, cost, layer_cost
from search_space.cuts.cut import Kept, cut_of
from search_space.cuts.layers import REMOVED, KeptLayer, cut_layer
from search_space.cuts.space import CutSpace
from search_space.cuts.stems import cut_stem
from search_space.spaces.slots import Slot, fitting_choices, in_order
from search_space.spaces.survey import SpaceSurvey
from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from search_space.specs.tally import Tally


class CutSurvey(SpaceSurvey):
    space: CutSpace

    def __init__(
        self,
        space: CutSpace,
        head_for: Callable[[Architecture], Head],
        seconds: float = DEFAULT_SECONDS,
    ) -> None:
        self.space, self.head_for, self.seconds = space, head_for, seconds

    @cached_property
    def stems(self) -> list[tuple[float, Tally]]:
        """Each choice of stem, with the cost of all but the layers."""
        parent, found = self.with_head(self.space.parent), []
        for share in self.space.stems:
            probe = cost(parent.replace(stem=cut_stem(self.space.parent, share)), self.seconds)
            found.append((share, probe.stem + probe.other + (probe.head or Tally())))
        return found

    @cached_property
    def slots(self) -> list[Slot[KeptLayer]]:
        """Each layer's choices, with their costs."""
        parent = self.space.parent
        frames = cost(parent, self.seconds).frames

        def tally(index: int, kept: KeptLayer) -> Tally:
            if kept == REMOVED:
                return Tally()
            layer = cut_layer(parent.layers[index], parent.width, kept)
            return layer_cost(layer, frames, parent.width, parent.chunking)

        return [
            Slot.of([(kept, tally(index, kept)) for kept in self.space.all_kept(index)])
            for index in range(len(parent.layers))
        ]

    @property
    def _can_all_go(self) -> bool:
        return all("none" in options.keep for options in self.space.layers)

    def size(self) -> int:
        choices = math.prod(len(slot.options) for slot in self.slots) - self._can_all_go
        return len(self.stems) * choices

    def min_cost(self, measure: Callable[[Tally], float]) -> float:
        layers = [sum((slot.least for slot in self.slots), Tally())]
        if self._can_all_go:  # Then the least is any one layer alone.
            layers = [one for slot in self.slots for kept, one in slot.options if kept != REMOVED]
        return min(measure(fixed + one) for _, fixed in self.stems for one in set(layers))

    def max_cost(self, measure: Callable[[Tally], float]) -> float:
        layers = sum((slot.most for slot in self.slots), Tally())
        return max(measure(fixed + layers) for _, fixed in self.stems)

    def walk(
        self, fits: Callable[[Tally], bool], rng: random.Random | None = None
    ) -> Iterator[Architecture]:
        for share, fixed in in_order(self.stems, rng):
            for layers in fitting_choices(self.slots, fixed, fits, rng):
                if any_stays(layers):
                    yield cut_of(self.space.parent, Kept(share, layers))


def any_stays(layers: Sequence[KeptLayer]) -> bool:
    return any(one != REMOVED for one in layers)

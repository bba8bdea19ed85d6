"""The size, cost range and members of a space in stages.

Neighbouring stages can draw equal layers, so several draws may give one architecture.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from search_space.cost import DEFAULT_SECONDS
from search_space.spaces.layer_options import Places, count_by_places
from search_space.spaces.slots import Fits, Slot, fitting_choices, in_order
from search_space.spaces.space import Space
from search_space.spaces.stages import StagedSpace
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from search_space.specs.head import Head
from search_space.specs.layers import Layer
from search_space.specs.tally import Tally


class StageSurvey(Survey):
    space: StagedSpace

    def size(self) -> int:
        widths = self.space.widths
        return sum(len(self._distinct_model_fields(one)) * self._stacks(one) for one in widths)

    def _stacks(self, width: int) -> int:
        """Count the distinct lists of layers, each as its runs of equal layers."""
        stages = self.space.stages
        # Layers that the same stages can draw are alike for this count.
        kinds = count_by_places([self._options(one, width) for one in self.space.all_factors()])

        @cache
        def ends(start: int, kind: Places, length: int) -> Places:
            """Return the stages that can come next, after a run that begins at stage `start`."""
            found = {start} if length == 0 else set()
            for depth in stages[start].depths if start < len(stages) else ():
                if depth == 0 or (start in kind and depth <= length):
                    found |= ends(start + 1, kind, length - depth)
            return frozenset(found)

        @cache
        def endings(starts: Places, last: Places | None) -> int:
            total = int(len(stages) in starts)
            for kind, layers in kinds.items():
                for length in range(1, max(self.space.depths) + 1):
                    if after := frozenset().union(*(ends(one, kind, length) for one in starts)):
                        total += (layers - (kind == last)) * endings(after, kind)
            return total

        return endings(frozenset([0]), None)

    def _shapes(
        self, width: int, fields: dict[str, Any]
    ) -> Iterator[tuple[Tally, list[Slot[Any]]]]:
        yield self._runs(width, fields)

    def _runs(
        self, width: int, fields: dict[str, Any]
    ) -> tuple[Tally, list[Slot[tuple[Layer, ...]]]]:
        """Return the cost of all but the layers, and each stage's options with their costs."""
        options = [self._options(factors, width) for factors in self.space.all_factors()]
        fixed, slots = self._with_costs(options, width, fields)
        depths = (stage.depths for stage in self.space.stages)
        return fixed, list(map(_repeated, slots, depths))

    def walk(
        self, fits: Callable[[Tally], bool], rng: random.Random | None = None
    ) -> Iterator[Architecture]:
        for width in in_order(self.space.widths, rng):
            for fields in in_order(self._distinct_model_fields(width), rng):
                (fixed, slots), seen = self._runs(width, fields), set()
                for runs in fitting_choices(slots, fixed, fits, rng):
                    spec = Architecture(width=width, layers=tuple(chain(*runs)), **fields)
                    if spec.id not in seen:
                        seen.add(spec.id)
                        yield spec


def _repeated(slot: Slot[Layer], depths: Sequence[int]) -> Slot[tuple[Layer, ...]]:
    """Return a stage's options: each of a layer's, at each depth."""

    def at(depth: int, fits: Fits, rng: random.Random | None) -> Iterator[tuple[Any, Tally]]:
        layers = slot.fitting(lambda own: fits(own * depth), rng)
        return (((one,) * depth, own * depth) for one, own in islice(layers, None if depth else 1))

    def fitting(fits: Fits, rng: random.Random | None) -> Iterator[tuple[Any, Tally]]:
        return (run for depth in in_order(depths, rng) for run in at(depth, fits, rng))

    if slot.options:
        return Slot.of(list(fitting(lambda own: True, None)))
    return Slot(fitting, slot.least * min(depths), slot.most * max(depths))


def survey_of(
    space: Space, head_for: Callable[[Architecture], Head], seconds: float = DEFAULT_SECONDS
) -> Survey:
    return (StageSurvey if isinstance(space, StagedSpace) else Survey)(space, head_for, seconds)

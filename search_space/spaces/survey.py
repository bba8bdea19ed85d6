"""Facts about a whole space: its size, its cost range, and its members within limits.

Given the width, the depth and the stem, layers are chosen independently and their costs add up.
So none of this needs to visit every architecture.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, Protocol

from branchsweep_base.errors import FieldError
from search_space.cost import DEFAULT_SECONDS, cost
from search_space.spaces.choices import Choose, Options, all_draws
from search_space.spaces.layer_options import LayerOptions
from search_space.spaces.slots import Slot, fitting_choices, in_order
from search_space.spaces.space import Factors, Space, draw_layer_from
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Frontend
from search_space.specs.head import Head
from search_space.specs.layers import BLOCKS, Layer, ResidualLayer
from search_space.specs.stems import Stem
from search_space.specs.tally import Tally


def inputs_of(space: Space) -> list[tuple[Frontend, Stem]]:
    """Return the distinct pairs of front end and stem among the space's models."""
    pairs = ((fields["frontend"], fields["stem"]) for fields in _model_fields(space))
    return list({(pair[0], pair[1].kind, pair[1].rate): pair for pair in pairs}.values())


def check_buildable(space: Space) -> None:
    """Raise ValidationError if some stem, front end or positions cannot go with some width."""
    if space.streams:
        for name in space.blocks:
            if not issubclass(BLOCKS[name], ResidualLayer):
                raise FieldError(("chunk_frames",), f"your own block '{name}' cannot stream")
    distinct = {
        repr(fields | {"stem": fields["stem"].model_dump(exclude={"channels"})}): fields
        for fields in _model_fields(space)
    }
    for width, fields in product(space.widths, distinct.values()):
        layer = draw_layer_from(lambda name, options: options[0], "", space.all_factors()[0], width)
        Architecture(width=width, layers=(layer,), **fields)


def _model_fields(space: Space) -> list[dict[str, Any]]:
    return list(all_draws(space.draw_model_fields))


class Drawable(Protocol):
    """A space of any kind, as a strategy draws from it."""

    def sample(self, choose: Choose) -> Architecture: ...

    def choices_of(self, architecture: Architecture) -> list[tuple[str, Options, Any]]: ...


class SpaceSurvey(ABC):
    """The size, cost range and members of a space of any kind.

    Costs are totals, in full mode, with the head that `head_for` gives each model.
    """

    space: Drawable
    head_for: Callable[[Architecture], Head]
    seconds: float

    def with_head(self, architecture: Architecture) -> Architecture:
        return architecture.replace(head=self.head_for(architecture))

    @abstractmethod
    def size(self) -> int:
        """Return the number of distinct architectures."""

    @abstractmethod
    def min_cost(self, measure: Callable[[Tally], float]) -> float: ...

    @abstractmethod
    def max_cost(self, measure: Callable[[Tally], float]) -> float: ...

    @abstractmethod
    def walk(
        self, fits: Callable[[Tally], bool], rng: random.Random | None = None
    ) -> Iterator[Architecture]:
        """Yield every architecture that fits, once, in the order written or else shuffled."""


class Survey(SpaceSurvey):
    space: Space

    def __init__(
        self,
        space: Space,
        head_for: Callable[[Architecture], Head],
        seconds: float = DEFAULT_SECONDS,
    ) -> None:
        self.space, self.head_for, self.seconds = space, head_for, seconds
        self._all_model_fields = _model_fields(space)
        self._channels = space.stem.get("channels", (None,))
        self._fields: dict[int | None, list[dict[str, Any]]] = {}
        self._slots: dict[object, LayerOptions] = {}

    def size(self) -> int:
        return sum(
            len(self._distinct_model_fields(width))
            * sum(
                math.prod(self._slot(index, depth, width).count for index in range(depth))
                for depth in self.space.depths
            )
            for width in self.space.widths
        )

    def min_cost(self, measure: Callable[[Tally], float]) -> float:
        shapes = self._shapes_at_end(min)
        return min(measure(sum((one.least for one in slots), fixed)) for fixed, slots in shapes)

    def max_cost(self, measure: Callable[[Tally], float]) -> float:
        shapes = self._shapes_at_end(max)
        return max(measure(sum((one.most for one in slots), fixed)) for fixed, slots in shapes)

    def _shapes_at_end(self, pick: Callable[..., Any]) -> Iterator[tuple[Tally, list[Slot[Any]]]]:
        """Yield the cheapest or the dearest shapes, as costs grow with the width and channels."""
        width = pick(self.space.widths)
        for fields in self._fields_at_end(width, pick):
            yield from self._shapes(width, fields)

    def _fields_at_end(self, width: int, pick: Callable[..., Any]) -> list[dict[str, Any]]:
        end = pick(channels or width for channels in self._channels)
        return [
            one
            for one in self._distinct_model_fields(width)
            if (one["stem"].channels or width) == end
        ]

    def _shapes(
        self, width: int, fields: dict[str, Any]
    ) -> Iterator[tuple[Tally, list[Slot[Any]]]]:
        return (self._costs_of(width, depth, fields) for depth in self.space.depths)

    def walk(
        self, fits: Callable[[Tally], bool], rng: random.Random | None = None
    ) -> Iterator[Architecture]:
        for width, depth in in_order(list(product(self.space.widths, self.space.depths)), rng):
            shuffled = in_order(self._distinct_model_fields(width), rng)
            cheapest = (
                self._costs_of(width, depth, one) for one in self._fields_at_end(width, min)
            )
            if not any(fits(sum((one.least for one in own), spent)) for spent, own in cheapest):
                continue
            for fields in shuffled:
                fixed, slots = self._costs_of(width, depth, fields)
                for layers in fitting_choices(slots, fixed, fits, rng):
                    yield Architecture(width=width, layers=layers, **fields)

    def _distinct_model_fields(self, width: int) -> list[dict[str, Any]]:
        # The width matters only where it makes the default channels equal to some given ones.
        key = width if {None, width} <= set(self._channels) else None
        if key not in self._fields:
            keyed = {
                repr(fields | {"stem": fields["stem"].canonical(width)}): fields
                for fields in self._all_model_fields
            }
            self._fields[key] = list(keyed.values())
        return self._fields[key]

    def _slot(self, index: int, depth: int, width: int) -> LayerOptions:
        return self._options(self.space.factors_at(index, depth), width)

    def _options(self, factors: Factors, width: int) -> LayerOptions:
        if (key := (width, tuple(factors.items()))) not in self._slots:
            self._slots[key] = LayerOptions(factors, width)
        return self._slots[key]

    def _costs_of(
        self, width: int, depth: int, fields: dict[str, Any]
    ) -> tuple[Tally, list[Slot[Layer]]]:
        """Return the cost of all but the layers, and each layer's options with their costs."""
        slots = [self._slot(index, depth, width) for index in range(depth)]
        return self._with_costs(slots, width, fields)

    def _with_costs(
        self, slots: Sequence[LayerOptions], width: int, fields: dict[str, Any]
    ) -> tuple[Tally, list[Slot[Layer]]]:
        shortest = Architecture(width=width, layers=(slots[0].example,), **fields)
        probe = cost(self.with_head(shortest), self.seconds)
        fixed = probe.stem + probe.other + (probe.head or Tally())
        return fixed, [slot.slot(probe.frames, shortest.chunking) for slot in slots]

"""Facts about a whole space: its size, its cost range, and its members within limits.

Given the width, the depth and the stem, layers are chosen independently and their costs add up.
So none of this needs to visit every architecture.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, TypeVar

from search_space.cost import cost
from search_space.spaces.choices import every
from search_space.spaces.space import Space
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Frontend
from search_space.specs.head import Head
from search_space.specs.layers import Layer
from search_space.specs.stems import Stem
from search_space.specs.tally import Tally

Item = TypeVar("Item")
Priced = list[tuple[Layer, Tally]]


def inputs_of(space: Space) -> list[tuple[Frontend, Stem]]:
    """Each distinct way in which the space's models turn audio into frames."""
    pairs = ((shell["frontend"], shell["stem"]) for shell in every(space.draw_shell))
    return list({(pair[0], pair[1].kind, pair[1].rate): pair for pair in pairs}.values())


def check_buildable(space: Space) -> None:
    """Raise ValidationError if some stem, front end or positions cannot go with some width."""
    shells = {repr(shell | {"stem": shell["stem"].windows}): shell for shell in _shells(space)}
    for width, shell in product(space.widths, shells.values()):
        layer = space.draw_layer(lambda name, options: options[0], 0, space.depths[0], width)
        Architecture(width=width, layers=(layer,), **shell)


def _shells(space: Space) -> list[dict[str, Any]]:
    return list(every(space.draw_shell))


class Survey:
    """Costs here are totals, in full mode, with the head that `head_for` gives each stem."""

    def __init__(self, space: Space, head_for: Callable[[Stem], Head]) -> None:
        self.space, self.head_for = space, head_for
        self._all_shells = _shells(space)
        self._layers: dict[object, list[Layer]] = {}
        self._priced: dict[object, Priced] = {}

    def with_head(self, architecture: Architecture) -> Architecture:
        return architecture.replace(head=self.head_for(architecture.stem))

    def size(self) -> int:
        """The number of distinct architectures."""
        return sum(
            len(self._distinct_shells(width))
            * sum(
                math.prod(len(self._layer_options(index, depth, width)) for index in range(depth))
                for depth in self.space.depths
            )
            for width in self.space.widths
        )

    def cheapest(self, measure: Callable[[Tally], int]) -> int:
        return self._extreme(min, measure)

    def dearest(self, measure: Callable[[Tally], int]) -> int:
        return self._extreme(max, measure)

    def _extreme(self, pick: Any, measure: Callable[[Tally], int]) -> int:
        width = pick(self.space.widths)  # Every cost grows with the width.
        return pick(
            measure(fixed) + sum(pick(measure(tally) for _, tally in slot) for slot in slots)
            for depth, shell in product(self.space.depths, self._distinct_shells(width))
            for fixed, slots in [self._price(width, depth, shell)]
        )

    def walk(
        self, fits: Callable[[Tally], bool], rng: random.Random | None = None
    ) -> Iterator[Architecture]:
        """Yield every architecture that fits, once, in the order written or else shuffled."""

        def order(items: Sequence[Item]) -> Sequence[Item]:
            return rng.sample(items, len(items)) if rng else items

        def fill(slots: Sequence[Priced], spent: Tally) -> Iterator[tuple[Layer, ...]]:
            if not fits(sum(map(_least, slots), spent)):
                return
            if not slots:
                yield ()
                return
            for layer, tally in order(slots[0]):
                yield from ((layer, *rest) for rest in fill(slots[1:], spent + tally))

        for width, depth in order(list(product(self.space.widths, self.space.depths))):
            for shell in order(self._distinct_shells(width)):
                fixed, slots = self._price(width, depth, shell)
                for layers in fill(slots, fixed):
                    yield Architecture(width=width, layers=layers, **shell)

    def _distinct_shells(self, width: int) -> list[dict[str, Any]]:
        keyed = {repr(s | {"stem": s["stem"].canonical(width)}): s for s in self._all_shells}
        return list(keyed.values())

    def _layer_options(self, index: int, depth: int, width: int) -> list[Layer]:
        key = (width, tuple(self.space.factors_at(index, depth).items()))
        if key not in self._layers:
            drawn = every(lambda choose: self.space.draw_layer(choose, index, depth, width))
            self._layers[key] = list({repr(one.canonical(width)): one for one in drawn}.values())
        return self._layers[key]

    def _price(self, width: int, depth: int, shell: dict[str, Any]) -> tuple[Tally, list[Priced]]:
        """The cost of all but the layers, and each layer's options with their costs."""
        options = [self._layer_options(index, depth, width) for index in range(depth)]
        head = self.head_for(shell["stem"])
        probe = cost(Architecture(width=width, layers=(options[0][0],), head=head, **shell))
        for layers in options:
            if (key := (id(layers), probe.frames)) not in self._priced:
                self._priced[key] = [(layer, layer.cost(probe.frames, width)) for layer in layers]
        fixed = probe.stem + probe.other + head.cost(probe.frames, width)
        return fixed, [self._priced[id(layers), probe.frames] for layers in options]


def _least(slot: Priced) -> Tally:
    """A lower bound on the cost of whichever layer is chosen."""
    return Tally(min(t.parameters for _, t in slot), min(t.flops for _, t in slot))

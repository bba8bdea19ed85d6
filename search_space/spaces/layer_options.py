"""The distinct options for one layer, counted and bounded without building each of them.

Ranges of sizes make a hundred thousand options at each width. But a built-in block's sizes and
rates are independent of its other keys and of each other, and no cost falls as one of them grows.
So the options are a few families, each the product of some axes.
"""

import math
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from search_space.cost import layer_cost
from search_space.spaces.choices import Options, all_draws
from search_space.spaces.slots import Fits, Slot, bound, in_order
from search_space.spaces.space import Factors, draw_layer_from
from search_space.specs.chunks import Chunking
from search_space.specs.layers import BLOCKS, DEFAULT_EXPANSION, Layer, ResidualLayer, hidden_size
from search_space.specs.tally import Tally

_PLAIN_KEYS = (
    *("kernel", "merge_kernel", "layer_drop", "stochastic_depth", "branch_dropout", "cgmlp_weight"),
)
_MOST_LISTED = 2000  # Up to so many options are listed, in the order in which they are written.
Axis = dict[
    float, dict[str, Any]
]  # Each distinct value, in rising order, with fields that give it.
Places = frozenset[int]


class _Family(NamedTuple):
    core: Layer  # With its axes' keys at their defaults.
    axes: dict[str, Axis]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))


@lru_cache(maxsize=256)
def _plain_axis(key: str, options: Options) -> Axis:
    return {value: {key: value} for value in sorted(options)}


def _size_axis(pair: tuple[str, str], factors: Factors, width: int) -> Axis:
    """Return the hidden sizes, each given as a multiple of the width or else outright."""
    expansion, units = pair
    outright = factors.get(units, (None,))
    if None not in outright:
        return _plain_axis(units, outright)
    ratios = factors.get(expansion, (DEFAULT_EXPANSION,))
    axis = {hidden_size(None, one, width): {expansion: one} for one in reversed(ratios)}
    sizes = {size: {units: size} for size in outright if size} | axis
    return {size: sizes[size] for size in sorted(sizes)}


def _families(factors: Factors, width: int) -> dict[str, _Family]:
    """Return the families by their cores' identity. A user's block has no axes."""
    found: dict[str, _Family] = {}
    for name in factors["block"]:
        block = BLOCKS[name]
        pairs = block.size_fields if issubclass(block, ResidualLayer) else ()
        plain = [
            key
            for key in _PLAIN_KEYS
            if issubclass(block, ResidualLayer) and key in block.model_fields
        ]
        axes = {pair[1]: _size_axis(pair, factors, width) for pair in pairs}
        for key in plain:
            axes[key] = _plain_axis(key, factors.get(key, (block.model_fields[key].default,)))
        taken = {*plain, *(key for pair in pairs for key in pair)}
        rest = {key: one for key, one in factors.items() if key not in taken} | {"block": (name,)}
        for core in _draws(rest, width, factors["block"]):
            live = {key: axis for key, axis in axes.items() if key not in core.idle_fields}
            found[repr(core.canonical(width))] = _Family(core, live)
    return found


def _draws(factors: Factors, width: int, blocks: Options) -> Iterator[Layer]:
    """Yield each layer of `factors`. It is drawn among `blocks`, which limit `heads`."""

    def draw(choose: Callable[[str, Options], Any]) -> Layer:
        def own(name: str, options: Options) -> Any:
            return choose(name, factors["block"] if name == ".block" else options)

        return draw_layer_from(own, "", {**factors, "block": blocks}, width)

    return all_draws(draw)


class LayerOptions:
    """The distinct options for one layer at one width."""

    def __init__(self, factors: Factors, width: int) -> None:
        self._factors, self._width = factors, width
        self.families = _families(factors, width)
        self.count = sum(family.size for family in self.families.values())
        self._slots: dict[object, Slot[Layer]] = {}

    @property
    def example(self) -> Layer:
        return next(iter(self.families.values())).core

    @cached_property
    def _listed(self) -> list[Layer]:
        drawn = _draws(self._factors, self._width, self._factors["block"])
        return list({repr(one.canonical(self._width)): one for one in drawn}.values())

    def slot(self, frames: int, chunking: Chunking | None) -> Slot[Layer]:
        """Return the options with their costs on so many frames."""
        if (key := (frames, chunking)) not in self._slots:

            def cost(layer: Layer) -> Tally:
                return layer_cost(layer.unregularized(), frames, self._width, chunking)

            self._slots[key] = (
                self._listed_slot(cost) if self.count <= _MOST_LISTED else self._wide_slot(cost)
            )
        return self._slots[key]

    def _listed_slot(self, cost: Callable[[Layer], Tally]) -> Slot[Layer]:
        plain = [layer.unregularized() for layer in self._listed]
        costs = {layer: cost(layer) for layer in set(plain)}
        return Slot.of([(one, costs[own]) for one, own in zip(self._listed, plain, strict=True)])

    def _wide_slot(self, cost: Callable[[Layer], Tally]) -> Slot[Layer]:
        families = list(self.families.values())

        def fitting(fits: Fits, rng: random.Random | None) -> Iterator[tuple[Layer, Tally]]:
            for core, axes in in_order(families, rng):
                for layer in _along(core, list(axes.values()), lambda one: fits(cost(one)), rng):
                    yield layer, cost(layer)

        least, most = (
            bound(pick, [cost(_at_end(core, list(axes.values()), pick)) for core, axes in families])
            for pick in (min, max)
        )
        return Slot(fitting, least, most)


def _at_end(layer: Layer, axes: Sequence[Axis], pick: Callable[..., Any]) -> Layer:
    fields = {key: value for axis in axes for key, value in axis[pick(axis)].items()}
    return layer.model_copy(update=fields)


def _along(
    layer: Layer, axes: Sequence[Axis], fits: Callable[[Layer], bool], rng: random.Random | None
) -> Iterator[Layer]:
    """Yield each point of the axes that fits. Those that can are the start of each axis."""
    if not axes:
        yield from filter(fits, [layer])
        return
    values, least = list(axes[0].values()), _at_end(layer, axes[1:], min)
    end = bisect_left(values, True, key=lambda fields: not fits(least.model_copy(update=fields)))
    for fields in in_order(values[:end], rng):
        yield from _along(layer.model_copy(update=fields), axes[1:], fits, rng)


def count_by_places(places: Sequence[LayerOptions]) -> Counter[Places]:
    """Count the distinct layers by the set of places that can draw them."""
    total: Counter[Places] = Counter()
    for identity in {identity for options in places for identity in options.families}:
        own = {
            i: one.families[identity] for i, one in enumerate(places) if identity in one.families
        }
        counts = Counter({frozenset(own): 1})
        for key in next(iter(own.values())).axes:
            sharers = defaultdict(set)
            for index, family in own.items():
                for value in family.axes[key]:
                    sharers[value].add(index)
            earlier, counts = counts, Counter()
            for able, values in Counter(map(frozenset, sharers.values())).items():
                for before, layers in earlier.items():
                    counts[before & able] += layers * values
        total.update({able: layers for able, layers in counts.items() if able})
    return total

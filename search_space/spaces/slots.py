"""Choosing one option for each part of a model, within a bound on their summed cost."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from search_space.specs.tally import Tally, parts_of

Item = TypeVar("Item")
Fits = Callable[[Tally], bool]


def in_order(items: Sequence[Item], rng: random.Random | None) -> Sequence[Item]:
    return rng.sample(items, len(items)) if rng else items


def bound(pick: Callable[..., Any], tallies: Collection[Tally]) -> Tally:
    """Return the `min` or the `max` of each part of some costs."""
    return Tally(*map(pick, zip(*map(parts_of, tallies), strict=True)))


class Slot(NamedTuple, Generic[Item]):
    """The options for one part, and bounds on the cost of whichever is chosen."""

    # Yields the options whose costs fit, with those costs, in order or else shuffled.
    fitting: Callable[[Fits, random.Random | None], Iterator[tuple[Item, Tally]]]
    least: Tally
    most: Tally
    options: Sequence[tuple[Item, Tally]] = ()  # Unless they are too many to list.

    @staticmethod
    def of(options: list[tuple[Item, Tally]]) -> "Slot[Item]":
        def fitting(fits: Fits, rng: random.Random | None) -> Iterator[tuple[Item, Tally]]:
            return (option for option in in_order(options, rng) if fits(option[1]))

        tallies = [tally for _, tally in options]
        return Slot(fitting, bound(min, tallies), bound(max, tallies), options)


def fitting_choices(
    slots: Sequence[Slot[Item]], spent: Tally, fits: Fits, rng: random.Random | None
) -> Iterator[tuple[Item, ...]]:
    """Yield each choice of one option from every slot whose cost, with `spent`, fits."""
    if not fits(sum((slot.least for slot in slots), spent)):
        return
    if not slots:
        yield ()
        return
    others = sum((slot.least for slot in slots[1:]), spent)
    for option, tally in slots[0].fitting(lambda own: fits(others + own), rng):
        yield from (
            (option, *rest) for rest in fitting_choices(slots[1:], spent + tally, fits, rng)
        )

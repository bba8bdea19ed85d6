"""A model's layers as a strip of coloured letters, and the key to those letters."""

from collections.abc import Iterable
from typing import NamedTuple

from dashboards.cuts import kept_layers
from dashboards.figures.style import block_color
from dashboards.phrases import describe_layer
from sweeps.results.points import Point
from sweeps.results.results import Results


class Cell(NamedTuple):
    sign: str
    factor: str  # Its `downsample`, unless that is 1.
    background: str  # In CSS.
    title: str


def strip_of(point: Point, results: Results) -> list[Cell]:
    """Return a cell for each layer or, for a cut, for each of the parent's."""
    signs, cells = point.name.split()[0], []
    if parent := results.config.parent:
        rows = zip(
            signs, kept_layers(point.entry, results), parent.architecture["layers"], strict=False
        )
        for index, (sign, kept, layer) in enumerate(rows):
            filled = 0 if sign == "-" else 10 * int(sign) if sign.isdigit() else 100
            fill = f"linear-gradient(0deg, {block_color(layer['block'])} {filled}%, #eee 0)"
            cells.append(Cell(sign, "", fill, f"{index}: {kept}"))
        return cells
    for letter, layer in zip(filter(str.isalpha, signs), point.spec["layers"], strict=False):
        factor = str(layer.get("downsample", 1)).removeprefix("1")
        cells.append(Cell(letter, factor, block_color(layer["block"]), describe_layer(layer)))
    return cells


def key_to(points: Iterable[Point]) -> list[Cell]:
    """Return a cell for each block that these models have. Cuts have signs of their own."""
    letters = {
        layer["block"]: letter
        for point in points
        if not point.entry.is_cut
        for letter, layer in zip(
            filter(str.isalpha, point.name), point.spec["layers"], strict=False
        )
    }
    return [Cell(letters[block], "", block_color(block), block) for block in sorted(letters)]

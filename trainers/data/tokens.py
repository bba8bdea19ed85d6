"""Text to token ids and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from trainers.data.text import tidy_spaces

BLANK = 0


@dataclass(frozen=True)
class Tokens:
    """Characters. Id 0 is CTC's blank, whose symbol is empty."""

    symbols: tuple[str, ...]

    @classmethod
    def learn(cls, texts: Iterable[str]) -> "Tokens":
        return cls(("", *sorted({char for text in texts for char in text})))

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    def encode(self, text: str) -> list[int]:
        return [self._ids[char] for char in text]

    def decode(self, ids: Iterable[int]) -> str:
        return tidy_spaces("".join(self.symbols[index] for index in ids))


def outputs_needed(ids: Sequence[int]) -> int:
    """CTC takes an output for each token, and a blank between equal neighbours."""
    return max(1, len(ids) + sum(left == right for left, right in pairwise(ids)))

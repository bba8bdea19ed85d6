"""What every importer provides: a model of another toolkit, described in our terms."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from search_space.importers.names import Names
from search_space.specs.architecture import Architecture


class HeadNotReproducible(Exception):
    """The encoder can be imported but its CTC head cannot. The message says why."""


def from_pieces(pieces: Sequence[str]) -> list[str]:
    """Return the text of SentencePiece tokens, which mark the start of a word with U+2581."""
    if any(re.fullmatch(r"<0x[0-9A-F]{2}>", piece) for piece in pieces):
        raise HeadNotReproducible("some of its tokens are single bytes of a character")
    return [piece.replace("\u2581", " ") for piece in pieces]


class ForeignModel(ABC):
    """Another toolkit's validated config. `notes` tell the user what was assumed in reading it."""

    prefixes: ClassVar[tuple[str, ...]] = ()  # Where the encoder may lie in a larger checkpoint.
    rebuilt: ClassVar[tuple[str, ...]] = ()  # Prefixes of the front end's tensors.
    ctc_projection: ClassVar[str | None] = None
    # Parts of tensor names, and how other releases of the toolkit spell them.
    spellings: ClassVar[Mapping[str, str]] = {}

    def __init__(self, document: Document) -> None:
        self.document = document
        self.notes: list[str] = []
        self.read_options()
        translated = Document(f"{document.source}, as an architecture", self.describe())
        self.architecture = translated.validate(Architecture)

    @abstractmethod
    def read_options(self) -> None:
        """Validate the document, and keep what the other methods need of it."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the model as the keys and values of an architecture file."""

    def weight_names(self) -> Names:
        """Map our names of weights to the toolkit's. Both are relative to the encoder."""
        raise InputError(
            f"{self.document.source}: only this toolkit's configs are imported, and not its "
            "weights. Leave them out, or write to a .yaml file."
        )

    def vocabulary(self, size: int) -> tuple[list[str], int]:
        """Return the text of each of the CTC head's `size` outputs, and the blank's index."""
        raise HeadNotReproducible("this kind of model has no CTC head")

    def statistics(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return each bin's `mean` and `std`, if the model normalises by global statistics."""
        return {}

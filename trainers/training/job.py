"""A unit of training, and what comes of it. No torch, so the ledger can read these."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from search_space.inputs.schema import Count, Record, Seed
from search_space.specs.architecture import Architecture, Mode
from search_space.storage import digest, write_text
from trainers.training.recipe import Recipe

Purpose = Literal["search", "baseline", "train"]


class Job(Record):
    """`epochs` is the budget. The learning rate follows the recipe's own, perhaps longer, plan."""

    architecture: Architecture
    recipe: Recipe
    seed: Seed
    epochs: Count
    purpose: Purpose

    @property
    def id(self) -> str:
        usage = self.architecture.model_dump(include={"mode", "head"})
        return digest(
            [self.architecture.id, usage, self.model_dump(mode="json", exclude={"architecture"})]
        )


class Score(Record):
    """Corpus error rates, as fractions."""

    wer: float
    cer: float


class Epoch(Record):
    """`seconds` counts all training and scoring up to this epoch's end."""

    loss: float  # Per token.
    dev: dict[Mode, Score]
    seconds: float


class Outcome(Record):
    """How a job ended. `error` is set if it failed; otherwise the last epoch holds its result."""

    curve: tuple[Epoch, ...] = ()
    tests: dict[str, Score] = Field(default_factory=dict)
    error: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Outcome | None":
        path = folder / "outcome.json"
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None

    def publish(self, folder: Path) -> None:
        write_text(folder / "outcome.json", self.model_dump_json())

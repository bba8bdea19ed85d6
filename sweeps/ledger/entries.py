"""A job as the ledger records it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from search_space.specs.architecture import Architecture
from trainers.jobs.job import SCREENING, Purpose
from trainers.jobs.outcome import Outcome
from trainers.jobs.recipe import CUT

# `stopped` is at a rung. `shelved` is unfinished, and over a limit that was set later.
Status = Literal["running", "stopped", "completed", "failed", "shelved"]


def join_model_key(
    architecture_id: str,
    recipe_values: Mapping[str, float | str],
    parent_layers: Sequence[int] | None,
) -> str:
    sources = [parent_layers] if parent_layers else []
    return json.dumps([architecture_id, recipe_values, *sources], sort_keys=True)


def model_key(architecture: Architecture) -> str:
    """Return a key that all trainings of one model share, whatever their seeds."""
    return join_model_key(architecture.id, dict(architecture.train), architecture.parent_layers)


@dataclass(frozen=True, slots=True)
class Entry:
    """A recorded job and its outcome so far.

    `job` is the stored JSON, since a `Job` would need the plugins of its blocks. Read it through
    the properties.
    """

    number: int
    id: str
    architecture_id: str
    name: str
    job: dict[str, Any]
    costs: dict[str, dict[str, float]]  # As known before training: by mode, then by name.
    status: Status
    outcome: Outcome
    started: float
    ended: float | None
    model: str  # See `model_key`.

    @property
    def purpose(self) -> Purpose:
        return self.job["purpose"]

    @property
    def seed(self) -> int:
        return self.job["seed"]

    @property
    def budget(self) -> int:
        """The number of epochs that the job may run so far, or `SCREENING`."""
        return self.job["epochs"]

    @property
    def full_budget(self) -> int:
        return self.recipe["epochs"]

    @property
    def spec(self) -> dict[str, Any]:
        """The fields of its architecture file."""
        return self.job["architecture"]

    @property
    def recipe(self) -> dict[str, Any]:
        return self.job["recipe"]

    @property
    def is_searched(self) -> bool:
        """Whether it was drawn from the space, and so counts towards `search.trials`."""
        return self.purpose == "search"

    @property
    def is_repeat(self) -> bool:
        """Whether it retrains a finalist."""
        return self.purpose == "confirmation"

    @property
    def is_replicate(self) -> bool:
        """Whether its seed played no part in selection, so that it counts towards an interval."""
        return self.purpose in ("confirmation", "ablation")

    @property
    def is_cut(self) -> bool:
        return self.recipe.get("trial") == CUT

    @property
    def least_seeds(self) -> int:
        """How many seeds an interval needs. A cut's can be that of one set of weights."""
        return 1 if self.is_cut else 2

    @property
    def is_untrained_cut(self) -> bool:
        """Whether it is a cut without epochs, which has no weights of its own and needs no seed."""
        return self.is_cut and not self.full_budget

    @property
    def has_result(self) -> bool:
        return self.status in ("completed", "stopped")

    @property
    def failure(self) -> Literal["model", "machine"] | None:
        """What caused its failure, or None if it has not failed."""
        if self.status != "failed":
            return None
        return "machine" if self.outcome.machine_failed else "model"

    def has_reached(self, epochs: int) -> bool:
        """Whether it has scores after so many epochs."""
        if epochs == SCREENING:
            return self.outcome.screening is not None
        return len(self.outcome.curve) >= epochs if epochs else self.status == "completed"

    def errors_after(self, epochs: int, measure: str) -> dict[str, float]:
        """Return an error rate or a loss, by mode. At the full budget it is the final score."""
        if epochs == SCREENING and self.outcome.screening:
            # It has no training loss.
            return self.outcome.screening.measure(measure.replace("train_", "dev_"))
        is_final = epochs == self.full_budget and measure != "train_loss"
        return (self.outcome.scores if is_final else self.outcome.curve[epochs - 1]).measure(
            measure
        )

"""The record of one unit of training, of whatever kind."""

from typing import Literal

from pydantic import Field

from branchsweep_base.records import Record, Seed
from branchsweep_base.storage import digest
from search_space.specs.architecture import Architecture
from trainers.jobs.pretraining import Pretraining
from trainers.jobs.recipe import Recipe

Purpose = Literal["search", "baseline", "included", "confirmation", "ablation", "train"]

# The recipe's keys in the first release. Any later key counts towards an id only if it differs
# from its default, so that adding one never changes a stored id.
_ALWAYS_HASHED = frozenset(
    """epochs head decoder outputs_per_second batch_seconds precision optimizer lr schedule warmup
    decay weight_decay max_grad_norm dropout branch_init_scale stretch spec_augment
    init""".split()  # noqa: SIM905
)

SCREENING = -1  # The budget of a cut that is scored, without training, on a part of dev.


class Job(Record):
    """A training, or with `pretrain` a pretraining.

    `epochs` is the budget so far. The learning rate follows the recipe's own, perhaps longer, plan.
    So a job that goes on with a higher budget ends exactly as if it had had that from the start.
    """

    architecture: Architecture
    recipe: Recipe
    seed: Seed
    epochs: int = Field(ge=SCREENING)
    purpose: Purpose
    analyzed: bool = False  # Whether it leaves an analysis.
    pretrain: Pretraining | None = Field(None, exclude_if=lambda value: value is None)

    @property
    def id(self) -> str:
        """A hash of everything that decides the result, except the data and the budget."""
        usage = self.architecture.model_dump(include={"mode", "head", "parent_layers"})
        rest = self.model_dump(mode="json", include={"seed", "purpose", "pretrain"})
        recipe = self.recipe.model_dump(mode="json")
        if recipe["teacher"]:  # The data's fingerprint says which, wherever its folder is.
            recipe["teacher"] = True
        rest["recipe"] = {
            key: value
            for key, value in recipe.items()
            if key in _ALWAYS_HASHED
            or getattr(self.recipe, key) != Recipe.model_fields[key].default
        }
        return digest([self.architecture.id, usage, rest])

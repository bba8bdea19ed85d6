"""The `target` of a sweep file."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationInfo, model_validator

from branchsweep_base.errors import FieldError, InputError
from branchsweep_base.records import resolve_path
from search_space.cuts.space import CutSpace
from search_space.spaces.space import Space
from sweeps.costs.profile import Profile, read_profile
from trainers.jobs.recipe import Recipe
from trainers.machine.target import Target


class TargetSection(Target):
    """A target names where the model will be served. `rtf` and `file_mb` are then its own.

    `rtf` is timed from audio to tokens, with the front end and greedy decoding, and chunk by chunk
    for a model that streams. With another target, costs are found again and every result stays.
    """

    profile: Profile | None = Field(
        None,
        description="A file that `branchsweep profile` wrote on the target machine, for this "
        "sweep's `space`, head and `audio_seconds`. `rtf` is then forecast from it, and nothing is "
        "timed here. It gives the other keys their values. A stored sweep holds its content.",
    )

    @model_validator(mode="before")
    @classmethod
    def _follow_profile(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, Mapping) or (given := data.get("profile")) is None:
            return data
        if isinstance(given, Mapping | Profile):
            profile = Profile.model_validate(given)
        else:
            try:
                profile = read_profile(resolve_path(given, info))
            except InputError as error:
                raise FieldError(("profile",), str(error)) from None
        for key, value in profile.target:
            if str(data.get(key, value)) != str(value):
                raise FieldError((key,), f"the profile is of {value}. Remove this key.")
        return {**data, **dict(profile.target), "profile": profile}

    def source(self, processor: str) -> str:
        """Say where the figures of `rtf` come from, given the processor that would time it."""
        return self.profile.source if self.profile else f"measured on {self.describe(processor)}"


def profile_scope(space: Space | CutSpace, recipe: Recipe, seconds: float) -> dict[str, Any]:
    """Return the settings on which a profile depends, as JSON."""
    train = recipe.model_dump(mode="json", include={"head", "decoder"})
    parent = {"parent": space.parent.id} if isinstance(space, CutSpace) else {}
    scope = {"space": space.dump(), "train": train, "audio_seconds": seconds} | parent
    return json.loads(json.dumps(scope))

"""A device's profile: what each kind of work in a space costs there."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import Kind
from branchsweep_base.records import Frozen
from sweeps.costs.linear import TERMS, Weights
from trainers.machine.target import Target

FORMAT = 1
PROFILE_FILE = Kind("a profile", (b'"processor"', b'"rtf_per"'))


class Profile(Frozen):
    """A forecast of `rtf`. It holds only for the models that `scope` describes."""

    format: int = FORMAT
    processor: str
    target: Target
    scope: dict[str, Any]
    rtf_per: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]  # By term.
    models: int  # How many were timed.
    median_error: float  # Of each one's forecast from the others, as a share of its time.

    @property
    def weights(self) -> Weights:
        return tuple(self.rtf_per.get(name, 0.0) for name in TERMS)

    @property
    def source(self) -> str:
        return f"forecast for {self.target.describe(self.processor)}"


def read_profile(path: Path) -> Profile:
    try:
        profile = Profile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValidationError, UnicodeError) as error:
        raise InputError(
            f"{path}: damaged, or not a profile. `branchsweep profile` writes one."
        ) from error
    if profile.format > FORMAT or profile.rtf_per.keys() - TERMS.keys():
        raise InputError(f"{path}: written by a newer release. Upgrade Branchsweep.")
    return profile

"""The `objectives` and `limits` of a sweep file."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, create_model

from branchsweep_base.errors import unknown
from branchsweep_base.records import Count, Positive, Record
from sweeps.costs.metrics import COSTS

ERROR_RATES = ("wer", "cer")


class HasObjectives:
    """Names the parts of a validated `objectives`, in which the error rate comes first."""

    if TYPE_CHECKING:

        @property
        def objectives(self) -> Sequence[str]: ...

    @property
    def error_rate(self) -> str:
        """The error rate that is reported: `wer` or `cer`."""
        return self.objectives[0]

    @property
    def cost_names(self) -> list[str]:
        """The one or two costs that are traded against the error."""
        return list(self.objectives[1:])

    @property
    def main_cost(self) -> str:
        """The cost on a figure's axis, and in a comparison of two models."""
        return self.objectives[1]


def put_in_order(names: tuple[str, ...]) -> tuple[str, ...]:
    errors = [name for name in names if name in ERROR_RATES]
    costs = [name for name in dict.fromkeys(names) if name not in ERROR_RATES]
    if len(errors) != 1 or not 1 <= len(costs) <= 2:
        raise ValueError(f"expected wer or cer, together with one or two of {', '.join(COSTS)}")
    return (*errors, *costs)


def _check_name(name: Any) -> str:
    if str(name) not in (known := [*ERROR_RATES, *COSTS]):
        raise ValueError(unknown("objective", name, known))
    return str(name)


ObjectiveNames = Annotated[
    tuple[Annotated[str, BeforeValidator(_check_name)], ...],
    AfterValidator(put_in_order),
]


def limit_key(cost: str) -> str:
    return f"max_{cost}"


@cache
def limits_record(names: tuple[str, ...]) -> type[Record]:
    """Make the record that has a limit for each of these costs."""
    fields: dict[str, Any] = {
        limit_key(name): (
            (Count if COSTS[name].is_whole else Positive) | None,
            Field(None, description=f"The highest `{name}` that a model may have."),
        )
        for name in names
    }
    return create_model("Limits", __base__=Record, **fields)


def read_limits(section: Any = None) -> dict[str, float | None]:
    """Validate `limits`. The result has every built-in cost, and a plugin's only if it is set."""
    limits = limits_record(tuple(COSTS)).model_validate(section).model_dump()
    return {k: v for k, v in limits.items() if v or k.removeprefix("max_") in COSTS.built_in}


Limits = Annotated[dict[str, float | None], PlainValidator(read_limits)]


def limits_by_cost(limits: Mapping[str, float | None]) -> dict[str, float]:
    """Return the limits that are set, by the name of their cost."""
    return {key.removeprefix("max_"): limit for key, limit in limits.items() if limit}

"""The values that a key of a space can take: one, a list, or a range."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from branchsweep_base.document import list_problems
from branchsweep_base.errors import FieldError, KeyPath, unknown, warn
from branchsweep_base.records import Positive, Record, as_list

Options = tuple[Any, ...]
Choose = Callable[[str, Options], Any]  # Given a key's dotted name and its options, picks one.
Drawn = TypeVar("Drawn")

MAX_OPTIONS = 4096
_REAL_STEPS = 10
_WIDE_RATIO = 30


class Range(Record):
    """A range stands for a list of numbers, in a space, a recipe or an ablation's grid.

    It is written as `{min: 2, max: 6}`, and may hold up to 4,096 values. In a space, a range of
    whole numbers holds only those that the key allows, such as the odd ones for `kernel`.
    """

    min: float = Field(description="The first value.")
    max: float = Field(description="The upper end, which is included.")
    step: Positive | None = Field(
        None,
        description="The distance between values. The default is 1 for whole numbers. For real "
        "numbers it is a tenth of the range, which gives 11 values. With `log` it is their ratio.",
    )
    log: bool = Field(
        False,
        description="Whether the values grow by a constant ratio, by default in ten steps, as "
        "suits a learning rate. They are rounded to three digits, or whole numbers to round ones "
        "such as 64, 80 and 96. A range of real numbers that spans a factor of 30 without it gives "
        "a warning.",
    )

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        if self.log and self.min <= 0:
            raise FieldError(("min",), "with log, it must be above 0")
        if self.log and self.step and self.step <= 1:
            raise FieldError(("step",), "with log, it is a ratio and must be above 1")
        return self

    def values(self, *, whole: bool) -> list[float]:
        if self.log:
            return self._log_values(whole=whole)
        step = self.step or (1 if whole else (self.max - self.min) / _REAL_STEPS) or 1
        if not (whole or self.step) and 0 < _WIDE_RATIO * self.min <= self.max:
            warn(
                f"the range from {self.min:g} to {self.max:g} has no value between {self.min:g} "
                f"and {self.min + step:.2g}. Add `log: true` to spread its values by ratio."
            )
        steps = (self.max - self.min) / step
        if steps >= MAX_OPTIONS:
            raise ValueError(f"this range holds over {MAX_OPTIONS} values. Give it a larger step.")
        exact = (self.min + index * step for index in range(math.floor(steps + 1e-9) + 1))
        values = [float(f"{value:.12g}") for value in exact]
        return [int(value) if value == int(value) else value for value in values]

    def _log_values(self, *, whole: bool) -> list[float]:
        span = math.log(self.max / self.min)
        step = math.log(self.step) if self.step else span / _REAL_STEPS or 1
        if span / step >= MAX_OPTIONS:
            raise ValueError(f"this range holds over {MAX_OPTIONS} values. Give it a larger step.")
        values = []
        for index in range(math.floor(span / step + 1e-9) + 1):
            exact = float(f"{self.min * math.exp(index * step):.12g}")
            unit = 2 ** max(0, int(math.log2(exact)) - 3)
            rounded = unit * round(exact / unit) if whole else float(f"{exact:.3g}")
            is_kept = exact in (self.min, self.max) or (self.step and exact.is_integer())
            values.append(exact if is_kept else min(max(rounded, self.min), self.max))
        return list(dict.fromkeys(int(one) if one == int(one) else one for one in values))


def is_range(raw: Any) -> bool:
    return isinstance(raw, Mapping) and bool({"min", "max"} & set(raw))


@cache
def field_type(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    """Return a validator for one field's values, with the field's own bounds and checks."""
    field = model.model_fields[name]
    annotated: Any = Annotated[field.annotation, Field(), *field.metadata]
    return TypeAdapter(annotated)


def read_options(raw: Any, kind: TypeAdapter[Any], path: KeyPath) -> Options:
    """Validate a scalar, a list or a range as distinct values of one type.

    A range of whole numbers holds those that the type allows, such as the odd ones for a kernel.
    """
    try:
        if is_range(raw):
            span = Range.model_validate(raw)
            ends = [_validate(kind, end) for end in (span.min, span.max)]
            whole = not any(isinstance(end, float) for end in ends)
            values = span.values(whole=whole)
            if whole and span.log:  # Its few values move to allowed ones, rather than go.
                values = [
                    v if _validate(kind, v) is not None else min(v + 1, values[-1]) for v in values
                ]
            allowed = [value for value in values if _validate(kind, value) is not None]
            raw = allowed if whole and allowed else values
        options = tuple(dict.fromkeys(kind.validate_python(value) for value in as_list(raw)))
    except ValidationError as error:
        below, message = list_problems(error)[0]
        raise FieldError((*path, *below), message) from None
    except ValueError as error:
        raise FieldError(path, str(error)) from None
    if not options:
        raise FieldError(path, "expected at least one value")
    return options


def _validate(kind: TypeAdapter[Any], value: Any) -> Any:
    try:
        return kind.validate_python(value)
    except ValidationError as error:
        if error.errors()[0]["type"] != "value_error":  # Out of bounds, not a gap within them.
            raise
        return None


def read_factors(
    raw: Any, family: Mapping[str, type[BaseModel]], tag: str, path: KeyPath
) -> dict[str, Options]:
    """Read options for `tag`, which names a member of `family`, and for the members' fields."""
    if not isinstance(raw, Mapping):
        raw = {} if raw is None else {tag: raw}
    factors: dict[str, Options] = {}
    if tag in raw:
        factors[tag] = read_options(raw[tag], TypeAdapter(str), (*path, tag))
        for name in factors[tag]:
            if name not in family:
                raise FieldError((*path, tag), unknown(tag, name, family))
    # Members may give one key different types, so look first at those that can be drawn.
    members = [family[name] for name in (*factors.get(tag, ()), *family)]
    for key in raw.keys() - {tag}:
        owner = next((member for member in members if key in member.model_fields), None)
        if owner is None:
            raise FieldError((*path, key), unknown("key", key, field_names(family)))
        factors[key] = read_options(raw[key], field_type(owner, key), (*path, key))
    return dict(sorted(factors.items()))


def field_names(family: Mapping[str, type[BaseModel]]) -> list[str]:
    return list(dict.fromkeys(key for member in family.values() for key in member.model_fields))


def all_draws(draw: Callable[[Choose], Drawn]) -> Iterator[Drawn]:
    """Yield what `draw` returns for each sequence of choices that it could make."""
    picks: list[int] = []
    sizes: list[int] = []

    def choose(name: str, options: Sequence[Any]) -> Any:
        sizes.append(len(options))
        if len(picks) < len(sizes):
            picks.append(0)
        return options[picks[len(sizes) - 1]]

    while True:
        sizes.clear()
        yield draw(choose)
        while picks and picks[-1] + 1 == sizes[len(picks) - 1]:
            picks.pop()
        if not picks:
            return
        picks[-1] += 1

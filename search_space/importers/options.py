"""Other toolkits' options: each is translated, known to be without effect, or refused."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from branchsweep_base.document import Document, list_problems
from branchsweep_base.errors import InputError, KeyPath, unknown


class Options(BaseModel):
    """A section of another toolkit's config, with that toolkit's names and defaults.

    Defaults are checked like given values.

    `idle` holds patterns for the options that cannot change what a trained encoder computes.
    """

    model_config = ConfigDict(
        frozen=True, validate_default=True, allow_inf_nan=False, defer_build=True
    )

    idle: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def is_idle(cls, key: str) -> bool:
        return any(fnmatchcase(key, pattern) for pattern in cls.idle)

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, data: Any, validate: Any) -> Self:
        """Report the unknown options together with every other fault."""
        data, problems = {} if data is None else data, list[tuple[KeyPath, str]]()
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields and not cls.is_idle(str(key)):
                problems.append(((str(key),), unknown("option", key, cls.model_fields)))
        try:
            options = validate(data)
        except ValidationError as error:
            problems += list_problems(error)
        if not problems:
            return options
        details = [
            InitErrorDetails(
                type="value_error", loc=path, input=data, ctx={"error": ValueError(text)}
            )
            for path, text in problems
        ]
        raise ValidationError.from_exception_data(cls.__name__, details)


def all_of(*steps: Callable[[], object]) -> None:
    """Take every step, and then raise one InputError with all of theirs."""
    messages = []
    for step in steps:
        try:
            step()
        except InputError as error:
            messages += str(error).splitlines()
    if messages:
        raise InputError("\n".join(dict.fromkeys(messages)))


Section = TypeVar("Section", bound=Options)


def section(document: Document, key: str, options: type[Section]) -> Section:
    """Validate the value at a dotted key, whose schema depends on another."""
    keys = key.split(".")
    data: Any = document.data
    for name in keys:
        data = data.get(name) if isinstance(data, Mapping) else None
    try:
        return options.model_validate(data, context={"folder": document.folder})
    except ValidationError as error:
        lines = (document.locate((*keys, *path), text) for path, text in list_problems(error))
        raise InputError("\n".join(lines)) from None


def _as_yaml(value: object) -> str:
    if value is None:
        return "null"
    return str(value).lower() if type(value) is bool else repr(value)


def refusal(value: object, *supported: object) -> str:
    choices = ", ".join(map(_as_yaml, supported))
    return f"Branchsweep cannot reproduce {_as_yaml(value)}. It imports only: {choices}."


def only(*supported: object) -> AfterValidator:
    """Refuse the values of an option that we cannot reproduce."""

    def check(value: object) -> object:
        if value not in supported:
            raise ValueError(refusal(value, *supported))
        return value

    return AfterValidator(check)


On = Annotated[bool, only(True)]
Off = Annotated[bool, only(False)]
Unset = Annotated[Any, only(None)]

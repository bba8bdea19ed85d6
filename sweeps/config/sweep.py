"""The sweep file's schema, and reading it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from search_space.cost import DEFAULT_SECONDS
from search_space.inputs.document import Document
from search_space.inputs.errors import FieldError
from search_space.inputs.schema import Count, Record, Seed, UserPath, as_list, one_of
from search_space.plugins.loading import load_plugin
from search_space.spaces.space import DEFAULT_SPACE, Space
from search_space.spaces.survey import check_buildable, inputs_of
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Frontend
from search_space.specs.stems import Stem
from sweeps.config.baselines import Baselines
from sweeps.config.costs import COSTS, Limits
from sweeps.config.search import Confirm, Search
from sweeps.config.tracking import Tracking
from trainers.data.config import DataConfig
from trainers.training.choices import RecipeChoices
from trainers.training.job import Job, Purpose

Objective = Literal["wer", "cer", "gflops", "params", "memory", "rtf"]
ERROR_RATES = ("wer", "cer")


def _check_name(name: str) -> str:
    if name.strip(" .") == "" or {"/", "\\"} & set(name) or not name.isprintable():
        raise ValueError(
            f"{name!r} cannot name a folder. Leave out slashes and unprintable characters."
        )
    return name


def _check_objectives(objectives: tuple[str, ...]) -> tuple[str, ...]:
    errors = [name for name in objectives if name in ERROR_RATES]
    costs = [name for name in dict.fromkeys(objectives) if name not in ERROR_RATES]
    if len(errors) != 1 or not 1 <= len(costs) <= 2:
        raise ValueError(f"expected wer or cer, together with one or two of {', '.join(COSTS)}")
    return (*errors, *costs)


def _read_space(raw: Any) -> Space:
    space = Space.parse(raw)
    check_buildable(space)
    return space


def _load(path: Path) -> Path:
    load_plugin(path)
    return path


Plugins = Annotated[
    tuple[Annotated[UserPath, AfterValidator(_load)], ...],
    BeforeValidator(lambda value: as_list(value or ())),
]


class Resources(Record):
    parallel: Count | None = None
    cpus_per_trial: Count | None = None
    gpus_per_trial: Annotated[float, Field(ge=0, le=1)] | None = None


class SweepConfig(Record):
    name: Annotated[str, Field(max_length=200), AfterValidator(_check_name)] = "sweep"
    seed: Seed = 0
    plugins: Plugins = ()  # Before the keys that may name their blocks.
    data: DataConfig
    space: Annotated[Space, PlainValidator(_read_space), PlainSerializer(Space.dump)] = Field(
        default_factory=lambda: Space.parse(None)
    )
    objectives: Annotated[
        tuple[Annotated[Objective, one_of("objective", Objective)], ...],
        AfterValidator(_check_objectives),
    ] = ("wer", "gflops")
    audio_seconds: Annotated[float, Field(ge=0.5, le=3600)] = DEFAULT_SECONDS
    baselines: Baselines = ()
    limits: Limits = Limits()
    search: Search = Search()
    confirm: Confirm = Confirm()
    train: RecipeChoices = RecipeChoices()
    resources: Resources = Resources()
    tracking: Tracking = Tracking()

    @model_validator(mode="after")
    def _check_rungs(self) -> Self:
        if max(self.search.rungs, default=0) >= self.train.epochs:
            message = f"expected epochs below train.epochs ({self.train.epochs})"
            raise FieldError(("search", "rungs"), message)
        return self

    @property
    def measures_time(self) -> bool:
        return "rtf" in self.objectives or self.limits.max_rtf is not None

    def baseline_architectures(self) -> list[Architecture]:
        """Each records the searched recipe values that it trains with."""
        specs = (baseline.architecture for baseline in self.baselines)
        return [spec.replace(train=self.train.middles | dict(spec.train)) for spec in specs]

    def inputs(self) -> list[tuple[Frontend, Stem]]:
        """The front ends and stems that the training set must suit."""
        extra = [(one.architecture.frontend, one.architecture.stem) for one in self.baselines]
        return [*inputs_of(self.space), *extra]

    def job(self, architecture: Architecture, purpose: Purpose) -> Job:
        """All trials share one seed, and so one data order, which makes them easier to compare."""
        return Job(
            architecture=architecture,
            recipe=self.train.settle(self.train.middles | dict(architecture.train)),
            seed=self.seed,
            epochs=self.train.epochs,
            purpose=purpose,
        )


SweepSource = SweepConfig | Mapping[str, Any] | str | os.PathLike[str]


def load_sweep(source: SweepSource, overrides: Sequence[str] = ()) -> SweepConfig:
    """Read a sweep from a file or a mapping, and apply `KEY=VALUE` overrides."""
    if isinstance(source, SweepConfig):
        if not overrides:
            return source
        source = source.model_dump(mode="json")
    if isinstance(source, Mapping):
        document = Document("sweep", dict(source))
    else:
        document = Document.read(Path(source))
        document.data.setdefault("name", Path(source).stem)
    for assignment in overrides:
        if assignment.startswith("space.") and not document.data.get("space"):
            document.data["space"] = DEFAULT_SPACE  # Or else one key would stand for all of it.
        document.override(assignment)
    return document.validate(SweepConfig)

"""The sweep file's schema, and reading it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from search_space.inputs.document import Document
from search_space.inputs.schema import Count, Positive, Record, Seed, UserPath, as_list, one_of
from search_space.plugins.loading import load_plugin
from search_space.spaces.space import DEFAULT_SPACE, Space
from search_space.spaces.survey import check_buildable, inputs_of
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Frontend
from search_space.specs.stems import Stem
from search_space.specs.tally import Tally
from sweeps.config.baselines import Baselines
from sweeps.config.tracking import Tracking
from trainers.data.config import DataConfig
from trainers.training.job import Job, Purpose
from trainers.training.recipe import Recipe

Strategy = Literal["auto", "random", "grid", "tpe", "nsga2"]
Objective = Literal["wer", "cer", "gflops", "params"]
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
    if len(errors) != 1 or not costs:
        raise ValueError("expected wer or cer, together with gflops, params or both")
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


class Limits(Record):
    """Bounds on a model's total cost with all its branches, since that is what gets trained."""

    max_gflops: Positive | None = None
    max_params: Count | None = None

    def admit(self, total: Tally) -> bool:
        return (self.max_gflops is None or total.flops / 1e9 <= self.max_gflops) and (
            self.max_params is None or total.parameters <= self.max_params
        )


class Search(Record):
    strategy: Annotated[Strategy, one_of("strategy", Strategy)] = "auto"
    trials: Count = 24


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
    baselines: Baselines = ()
    limits: Limits = Limits()
    search: Search = Search()
    train: Recipe = Recipe()
    resources: Resources = Resources()
    tracking: Tracking = Tracking()

    def inputs(self) -> list[tuple[Frontend, Stem]]:
        """The front ends and stems that the training set must suit."""
        extra = [(one.architecture.frontend, one.architecture.stem) for one in self.baselines]
        return [*inputs_of(self.space), *extra]

    def job(self, architecture: Architecture, purpose: Purpose) -> Job:
        """All trials share one seed, and so one data order, which makes them easier to compare."""
        return Job(
            architecture=architecture,
            recipe=self.train,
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

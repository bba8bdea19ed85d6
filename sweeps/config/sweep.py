"""The sweep file's schema, and reading it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from branchsweep_base.document import Document
from branchsweep_base.errors import FieldError, InputWarning, KeyPath, warn
from branchsweep_base.plugins import load_plugin
from branchsweep_base.records import Record, Seed, UserPath, as_list
from search_space.cost import DEFAULT_SECONDS
from search_space.cuts.cut import check_is_cut
from search_space.cuts.names import name_of_cut
from search_space.cuts.space import CutSpace
from search_space.spaces.space import DEFAULT_SPACE
from search_space.spaces.survey import inputs_of
from search_space.specs.architecture import Architecture
from search_space.specs.frontend import Frontend
from search_space.specs.head import Head, check_head_streams
from search_space.specs.stems import Stem
from sweeps.config.ablation import Ablation, Variant
from sweeps.config.baselines import Baseline, Baselines
from sweeps.config.cuts import ablation_for_cuts, confirm_for_cuts, recipe_for_cuts
from sweeps.config.objectives import (
    HasObjectives,
    Limits,
    ObjectiveNames,
    limits_by_cost,
    read_limits,
)
from sweeps.config.resources import Resources
from sweeps.config.search import Confirm, Search
from sweeps.config.space import SPACE_DESCRIPTION, SpaceSection
from sweeps.config.target import TargetSection, profile_scope
from sweeps.config.tracking import Tracking
from sweeps.costs.model import CostModel
from trainers.data.config import DataConfig, TokenConfig
from trainers.jobs.choices import RecipeChoices
from trainers.jobs.job import SCREENING, Job, Purpose
from trainers.jobs.parent import PARENT, Parent
from trainers.jobs.pretraining import Pretraining
from trainers.machine.device_names import DeviceName

_SEARCH_KEYS = ("space", "search", "baselines", "confirm")


def _check_name(name: str) -> str:
    if name.strip(" .") == "" or {"/", "\\"} & set(name) or not name.isprintable():
        raise ValueError(
            f"{name!r} cannot name a folder. Leave out slashes and unprintable characters."
        )
    return name


def _load(path: Path) -> Path:
    load_plugin(path)
    return path


Plugins = Annotated[
    tuple[Annotated[UserPath, AfterValidator(_load)], ...],
    BeforeValidator(lambda value: as_list(value or ())),
]


class SweepConfig(Record, HasObjectives):
    """A sweep file describes a search or an ablation. Only `data.train` is required.

    Paths are relative to the file. `--set KEY=VALUE` changes any key from the command line, where
    paths are relative to the working folder.

    Once a trial has started, `seed`, `train` and the content of any parent and of the training and
    dev data are fixed, because results would not compare. So is the content of a test set that has
    been scored. A change is refused and shown. Data may move, and all other keys may change between
    runs. The exception is a new stem for which some training utterances are too short.
    """

    name: Annotated[str, Field(max_length=200), AfterValidator(_check_name)] = Field(
        "sweep",
        description="Names the folder `runs/NAME` and the MLflow experiment. A sweep that is read "
        "from a file takes the file's name by default.",
    )
    seed: Seed = Field(
        0,
        description="The seed of the search and of every trial. Trials therefore share one data "
        "order.",
    )
    # Fields are validated in order, so this comes before those that may name what it registers.
    plugins: Plugins = Field(
        (),
        description="Python files that register blocks, costs, strategies or kinds of trial, with "
        "`register_block`, `register_cost`, `register_strategy` and `register_trial`.\n\n"
        "They run when the sweep file is passed to `check`, `run`, `validate`, `train` or "
        "`pretrain`. `show`, `best`, `ui` and `load_model` never run one. Editing a plugin between "
        "the runs of one sweep gives a warning, since earlier trials used the old code.",
    )
    data: DataConfig = Field(description="The corpora to train and score on.")
    parent: Parent | None = Field(
        None,
        description="A trained model whose cuts are searched or ablated. It is always a baseline, "
        "even when it is over a limit.\n\n"
        "It changes the defaults of `train` to ones for trained weights: no epochs, `adamw` with "
        "an `lr` of 2e-5 that falls from the end of the warm-up, and no dropout, weight decay or "
        "augmentation. The head and the tokens are the parent's. A parent without a head gets 4 "
        "epochs at 3e-4, in which every cut and the parent itself learn one. `confirm` is off by "
        "default.",
    )
    space: SpaceSection = Field(
        default_factory=lambda: None, validate_default=True, description=SPACE_DESCRIPTION
    )
    objectives: ObjectiveNames = Field(
        ("wer", "gflops"),
        description="`wer` or `cer`, with the one or two costs that it is traded against.\n\n"
        "Each cost is that of the encoder with its head, on one utterance of `audio_seconds`. A "
        "model with branch dropout gives two points, each with its own costs. A plugin can add a "
        "cost with `register_cost`.\n\n"
        "CER decides in place of `wer` if some model has learned and the median WER of the full "
        "trainings is 75% or more. The front, the finalists, `best`, and an ablation's verdicts "
        "and margin are then in CER. WER is still reported, and `best --max-wer` still limits it. "
        "`decided_by` names the rate that decides. A classifier keeps to its objective.",
    )
    audio_seconds: Annotated[float, Field(ge=0.5, le=3600)] = Field(
        DEFAULT_SECONDS, description="The length of audio at which costs are stated."
    )
    rtf_device: DeviceName = Field(
        "auto",
        description="Where `rtf` is timed if there is no `target`: `cpu`, `cuda`, "
        "one GPU such as `cuda:1`, or `auto` for "
        "the training device. Choose the kind of device that will serve the model. `init` writes "
        "`cpu`.\n\n"
        "Nothing is timed while a trial runs. Before the first trial, 16 random architectures are "
        "timed, and a linear forecast is fitted to them. The search and `limits.max_rtf` go by "
        "that forecast. When the search has ended, every fully trained model is timed, and those "
        "times choose the finalists. A model that then proves slower than `max_rtf` is left off "
        "the front.\n\n"
        "`cuda` is the GPU with the most free memory, and other people's work on it disturbs the "
        "times. With `auto`, a sweep that is resumed on another kind of device warns, keeps its "
        "first forecast, and times all models afresh once it has trained another. After a trial "
        "has started, an edit that would move the timing between a CPU and a GPU is refused.",
    )
    target: TargetSection | None = Field(
        None, description="The runtime, precision and device that will serve the model."
    )
    baselines: Baselines = Field(
        (), description="Presets or architecture files to compare the search with."
    )
    limits: Limits = Field(
        default_factory=read_limits,
        description="The highest costs that a model may have.\n\n"
        "Nothing over a limit is trained. A limit applies to the whole model, with its head and "
        "all its branches. A cost can have a limit without being an objective, and a plugin's cost "
        "`NAME` has the limit `max_NAME`. An ablation is timed only when it ends, so it cannot "
        "limit a measured cost such as `rtf`.",
    )
    search: Search = Field(Search(), description="The search's strategy and budget.")
    confirm: Annotated[Confirm, BeforeValidator(confirm_for_cuts)] = Field(
        Confirm(),
        validate_default=True,
        description="The retraining of the finalists with fresh seeds. `confirm: false` turns it "
        "off.",
    )
    ablation: Annotated[Ablation | None, BeforeValidator(ablation_for_cuts)] = Field(
        None, description="Makes the file an ablation instead of a search."
    )
    train: Annotated[RecipeChoices, BeforeValidator(recipe_for_cuts)] = Field(
        RecipeChoices(), validate_default=True, description="The training recipe."
    )
    pretrain: Pretraining = Field(
        Pretraining(), description="The settings that only `branchsweep pretrain` reads."
    )
    resources: Resources = Field(Resources(), description="The devices and cores to use.")
    tracking: Tracking = Field(Tracking(), description="The MLflow store to log to.")

    @model_validator(mode="after")
    def _check_parent(self) -> Self:
        if not (parent := self.parent):
            if self.train.is_cut:
                raise FieldError(("train", "trial"), "a cut needs a `parent`")
            return self
        try:
            parent.check_recipe(self.train)
        except FieldError as error:
            raise FieldError(("train", *error.path), str(error)) from None
        if parent.has_head and self.data.tokens != TokenConfig():
            raise FieldError(
                ("data", "tokens"), "a cut has its parent's tokens. Remove this section."
            )
        for path, one in self.listed:
            check_is_cut(
                parent.uncut, one.architecture, f"{'.'.join(map(str, path[:-1]))}: {one.name}"
            )
        if not self.train.epochs:
            idle = "has no effect, since train.epochs is 0"
            if self.train.options:
                raise FieldError(("train", next(iter(self.train.options))), f"searching it {idle}")
            if self.confirm.seeds:
                raise FieldError(("confirm",), f"retraining {idle}")
        return self

    @model_validator(mode="after")
    def _check_epochs(self) -> Self:
        if self.search.steer_by == "train_loss" and not self.train.epochs:
            raise FieldError(("search", "steer_by"), "trials without epochs have no training loss")
        if max(self.search.rungs, default=-1) >= self.train.epochs:
            message = f"expected epochs below train.epochs ({self.train.epochs})"
            raise FieldError(("search", "rungs"), message)
        for path, one in self.listed:
            if dict(one.architecture.train).get("epochs", self.train.epochs) != self.train.epochs:
                message = "it records other epochs than train.epochs. Remove them from its file."
                raise FieldError(path, message)
        return self

    @model_validator(mode="after")
    def _check_ablation(self) -> Self:
        if "ablation" in self.model_fields_set and self.ablation is None:
            raise FieldError(("ablation",), "this section is empty. Fill it in, or remove it.")
        if self.ablation:
            if search_keys := self.model_fields_set.intersection(_SEARCH_KEYS):
                message = "this is for a search, and an ablation has none"
                raise FieldError((min(search_keys),), message)
            if self.train.options:
                key = next(iter(self.train.options))
                message = f"expected one value. To compare several, put train.{key} in the `grid`."
                raise FieldError(("train", *key.split(".")), message)
            cost_model = self.cost_model()
            if late := [name for name in cost_model.measured if name in cost_model.limits]:
                message = "an ablation is timed only when it ends"
                raise FieldError(("limits", f"max_{late[0]}"), message)
            if self.ablation.seeds == 1 and not self.parent:
                raise FieldError(("ablation", "seeds"), "an interval needs at least 2")
            if not self.heals and self.parent and self.ablation.seeds > 1:
                raise FieldError(("ablation", "seeds"), "cuts that are not trained need only 1")
            self.variants()
        return self

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        if self.space.streams or any(spec.chunk_frames for spec in self._fixed_architectures()):
            check_head_streams(self.train.head, "train", "head")
        if self.train.head == "classifier" and self.data.tokens.kind == "sentencepiece":
            message = "a classifier's classes are whole words. Remove this section."
            raise FieldError(("data", "tokens"), message)
        specs = [self.ablation.baseline] if self.ablation else []
        specs += [one.architecture for _, one in self.listed]
        for kind in sorted({spec.head.kind for spec in specs if spec.head} - {self.train.head}):
            warn(f"a baseline's {kind} head gives way to train.head, which is {self.train.head}")
        return self

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if not (target := self.target):
            return self
        if self.rtf_device not in ("auto", target.device):
            message = f"the target's device is {target.device}. Remove this key."
            raise FieldError(("rtf_device",), message)
        if target.profile:
            scope = profile_scope(self.space, self.train, self.audio_seconds)
            ignored = {"space"} if self.ablation else set()  # Its models are listed, not drawn.
            was = target.profile.scope
            if differing := sorted(
                k for k in {*scope, *was} - ignored if scope.get(k) != was.get(k)
            ):
                raise FieldError(
                    ("target", "profile"),
                    f"it was made for another {' and '.join(differing)}. Run `branchsweep profile` "
                    "with this sweep file on the target machine.",
                )
        return self

    @model_serializer(mode="wrap")
    def _omit_unused_sections(self, serialize: Any) -> dict[str, Any]:
        """Leave out a search's keys from an ablation, `ablation` from a search, and unset parts."""
        unused: tuple[str, ...] = _SEARCH_KEYS if self.ablation else ("ablation",)
        unused += tuple(key for key in ("parent", "target") if not getattr(self, key))
        return {key: value for key, value in serialize(self).items() if key not in unused}

    def as_stored(self) -> dict[str, Any]:
        """Return every key but `tracking`, whose URI may hold a password."""
        return self.model_dump(mode="json", exclude={"tracking"})

    def variants(self) -> list[Variant]:
        """Return an ablation's baseline and variants, or nothing for a search."""
        try:
            return (
                self.ablation.expand(self.train, self.parent.uncut if self.parent else None)
                if self.ablation
                else []
            )
        except FieldError as error:
            raise FieldError(("ablation", *error.path), str(error)) from None

    def cost_model(self) -> CostModel:
        """Return a model of the objectives and the limits, with only a profile's forecast."""
        limits = limits_by_cost(self.limits)
        names = tuple(dict.fromkeys([*self.cost_names, *limits]))
        profile = self.target.profile if self.target and "rtf" in names else None
        known = {"rtf": profile.weights} if profile else {}
        return CostModel(limits, self.audio_seconds, names, known, self.target, tuple(known))

    @property
    def timing_device(self) -> str:
        return self.target.device if self.target else self.rtf_device

    @property
    def heals(self) -> bool:
        """Whether it has a parent, some cut of which is trained."""
        epochs = (dict(one.architecture.train).get("epochs", 0) for one in self.variants())
        return bool(self.parent) and bool(self.train.epochs or any(map(float, epochs)))

    @property
    def listed(self) -> list[tuple[KeyPath, Baseline]]:
        """The baselines and the included models, each with its place in the file."""
        lists = {("baselines",): self.baselines, ("search", "include"): self.search.include}
        return [((*key, i), one) for key, models in lists.items() for i, one in enumerate(models)]

    @property
    def all_baselines(self) -> list[Baseline]:
        """The baselines, after any parent. A parent that has a head is never trained."""
        if not self.parent or self.ablation:
            return list(self.baselines)
        spec = self.parent.uncut.replace(train={"epochs": 0} if self.parent.has_head else {})
        return [Baseline(name=PARENT, architecture=spec), *self.baselines]

    @property
    def budgets(self) -> list[int]:
        """The budgets after which a trial can be stopped, and then the full one."""
        screens = self.parent and self.parent.has_head and self.search.stops_early
        return [SCREENING] * bool(screens) + self.search.budgets(self.train.epochs)

    def baseline_architectures(self) -> list[Architecture]:
        """Return the baselines, each recording the searched recipe values that it trains with."""
        return [self.as_trained(baseline.architecture) for baseline in self.all_baselines]

    def as_trained(self, listed: Architecture) -> Architecture:
        """Return a listed model without its head, and with the recipe values it trains with."""
        values = self.train.median_values | dict(listed.train)
        return listed.replace(head=None).replace(train=self.train.distinguishing_values(values))

    def _fixed_architectures(self) -> list[Architecture]:
        listed = (one.architecture for _, one in self.listed)
        return [*listed, *(variant.architecture for variant in self.variants())]

    def inputs(self) -> list[tuple[Frontend, Stem]]:
        """Return the front ends and stems that the training set must suit."""
        if isinstance(self.space, CutSpace):  # Every cut has its parent's frames.
            return [(self.space.parent.frontend, self.space.parent.stem)]
        drawn = [] if self.ablation else inputs_of(self.space)
        return [*drawn, *((spec.frontend, spec.stem) for spec in self._fixed_architectures())]

    def name_of(self, architecture: Architecture) -> str:
        """Return a model's short name. A cut's says what it keeps of the parent."""
        return name_of_cut(self.parent.uncut, architecture) if self.parent else architecture.name

    def job(self, architecture: Architecture, purpose: Purpose) -> Job:
        """Return the job that trains this architecture.

        All trials share one seed, and so one data order, which makes them easier to compare.
        """
        recipe = self.train.with_values(self.train.median_values | dict(architecture.train))
        return Job(
            architecture=architecture,
            recipe=recipe,
            seed=self.seed,
            epochs=recipe.epochs,
            purpose=purpose,
        )


SweepSource = SweepConfig | Mapping[str, Any] | str | os.PathLike[str]


def _inherit(train: Any, head: Head) -> Any:
    if not isinstance(train, Mapping) or train.get("head", head.kind) != head.kind:
        return train
    decoder = train.get("decoder") or {}
    if head.decoder and isinstance(decoder, Mapping):
        decoder = {**head.decoder.model_dump(exclude_defaults=True), **decoder}
    return {**train, "head": head.kind, "decoder": decoder}


def _default_space(document: Document) -> Any:
    if not document.data.get("parent"):
        return DEFAULT_SPACE
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # They come again.
        return document.validate(SweepConfig).space.dump()


def load_sweep(
    source: SweepSource | Document, overrides: Sequence[str] = (), *, head: Head | None = None
) -> SweepConfig:
    """Read a sweep from a file or a mapping, and apply `KEY=VALUE` overrides.

    `head` supplies the defaults of `train.head` and `train.decoder`, unless the recipe names
    another kind of head.
    """
    if isinstance(source, SweepConfig):
        if not overrides and not head:
            return source
        unset = {"head", "decoder"} - source.train.model_fields_set
        source = source.model_dump(mode="json", exclude={"train": unset})
    if isinstance(source, Document):
        document = source
    elif isinstance(source, Mapping):
        document = Document("sweep", dict(source))
    else:
        document = Document.read(Path(source))
        document.data.setdefault("name", Path(source).stem)
    for assignment in overrides:
        if assignment.startswith("space.") and not document.data.get("space"):
            # Start from the default space, or the one key would be the whole space.
            document.data["space"] = _default_space(document)
        document.override(assignment)
    if head:
        document.data["train"] = _inherit(document.data.get("train") or {}, head)
    return document.validate(SweepConfig)

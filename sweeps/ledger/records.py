"""What a ledger holds beside its jobs, as five typed records.

They share one table of keys, the ledger's `facts`. Each record reads its own keys, and writes those
that have been set. They hold plain data, so reading them runs no plugin and imports no torch.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import ConfigDict, Field, PrivateAttr, model_serializer, model_validator

from branchsweep_base.records import Frozen
from sweeps.config.objectives import HasObjectives, limits_by_cost
from sweeps.config.search import Confirm
from sweeps.costs.linear import Weights
from sweeps.costs.metrics import COSTS, CostLabel, labels_of
from sweeps.stats.chance import Chance
from trainers.jobs.outcome import Counts, Score

Facts = dict[str, Any]


class Stored(Frozen):
    """A record that is read from, and written to, some of a ledger's keys."""

    model_config = ConfigDict(extra="ignore")

    @classmethod
    def read(cls, facts: Mapping[str, Any]) -> Self:
        return cls.model_validate(facts)

    def as_facts(self) -> Facts:
        return self.model_dump(mode="json", exclude_unset=True)


class _View(Frozen):
    """A typed view of some keys of a stored mapping. It keeps the whole mapping."""

    model_config = ConfigDict(extra="ignore")
    _stored: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep(cls, data: Any, validate: Any) -> Self:
        view = validate(data)
        if isinstance(data, dict):
            view._stored = data
        return view

    @model_serializer
    def as_stored(self) -> dict[str, Any]:
        return self._stored


class StoredSearch(_View):
    """The stored `search` section. The defaults are for a file without one, which draws nothing."""

    strategy: str | None = None
    steer_by: str = "auto"
    trials: int | None = 0
    max_time: float | None = None
    include: list[dict[str, Any]] = Field(default_factory=list)


class StoredAblation(_View):
    seeds: int
    margin: float | None


class StoredParent(_View):
    architecture: dict[str, Any]


class StoredConfig(_View, HasObjectives):
    """The sweep file as it last ran."""

    name: str
    objectives: list[str]
    audio_seconds: float
    limits: dict[str, Any]
    train: dict[str, Any]
    space: dict[str, Any] = Field(default_factory=dict)
    search: StoredSearch = StoredSearch()
    confirm: Confirm = Confirm(seeds=0)
    ablation: StoredAblation | None = None
    parent: StoredParent | None = None
    target: dict[str, Any] | None = None

    def as_sweep(self) -> dict[str, Any]:
        """Return the keys of a sweep file, with any that a release implied and did not store."""
        stored = self.as_stored()
        return stored | {"data": {"text": {"normalizer": "v1"}} | stored["data"]}

    @cached_property
    def bounds(self) -> dict[str, float]:
        return limits_by_cost(self.limits)

    @property
    def margin(self) -> float | None:
        """The difference within which two models count as equivalent, if one is set."""
        return self.ablation.margin if self.ablation else None

    @property
    def replicate_seeds(self) -> int:
        """How many seeds are asked for each model whose figures get an interval."""
        return (self.ablation or self.confirm).seeds


class StoredData(_View):
    tests: dict[str, Any]


class StoredPlacement(_View):
    parallel: int
    gpus: float = 0


class StoredSpace(_View):
    size: int


class Settings(Stored):
    """A sweep's configuration, data and resources. Each start writes it anew."""

    sweep_id: str
    created: float
    config: StoredConfig
    data: StoredData
    placement: StoredPlacement
    space: StoredSpace
    budgets: list[int]  # The epochs at each rung, and then in full. See also `SCREENING`.
    baselines: dict[str, str]  # Names, by architecture id.
    fingerprint: dict[str, str] = Field(default_factory=dict)  # Of train, dev and tokens.
    tests: dict[str, str] = Field(default_factory=dict)  # Each test set's fingerprint.
    # The front ends and stems of all runs, which the training set must go on suiting.
    inputs: list[tuple[dict[str, Any], dict[str, Any]]] = Field(default_factory=list)
    plugins: list[str] = Field(default_factory=list)  # Each file's hash.
    plugin_costs: dict[str, CostLabel] = Field(default_factory=dict)
    trial_kinds: list[str] = Field(default_factory=list)
    rtf_device: str | None = None
    target: str | None = None  # The source of `rtf`, if the sweep has a target.
    tracking_uri: str | None = None
    # The rest of the plan's summary, which is kept for users' scripts.
    name: str | None = None
    max_trial_seconds: float | None = None
    ablation: dict[str, Any] | None = None
    teacher: dict[str, Any] | None = None
    parent: dict[str, Any] | None = None

    @property
    def cost_labels(self) -> dict[str, CostLabel]:
        return labels_of(COSTS.built_in) | self.plugin_costs

    @property
    def measured_costs(self) -> list[str]:
        """The costs among the objectives and the limits that are measured, here or in a profile."""
        used = dict.fromkeys([*self.config.cost_names, *self.config.bounds])
        labels = self.cost_labels
        return [name for name in used if labels[name].is_measured]

    @property
    def profiled(self) -> dict[str, str]:
        """The sources of the costs that come from a profile, and so stay forecasts."""
        has_profile = self.target and (self.config.target or {}).get("profile")
        return {"rtf": str(self.target)} if has_profile else {}

    def source_of(self, cost: str) -> str:
        """Say where a measured cost's final figures come from."""
        return (cost == "rtf" and self.target) or f"measured on {self.measuring_device}"

    @property
    def measuring_device(self) -> str:
        """Where costs are measured. A ledger without `rtf_device` measured where it trained."""
        return self.rtf_device or ("cuda" if self.placement.gpus else "cpu")


class ListedVariant(Frozen):
    name: str
    model: str  # See `model_key`.
    changes: str
    modes: list[str]
    own_architecture: bool = False


class Design(Frozen):
    """The parts of an ablation whose change, after a look at results, biases its verdicts."""

    variants: list[str]
    seeds: int
    margin: float | None


class Roster(Stored):
    """The models that are listed by name, and not drawn."""

    baseline_models: dict[str, str] = Field(default_factory=dict)  # Names, by `model_key`.
    variants: list[ListedVariant] = Field(default_factory=list)  # The baseline is the first.
    design: Design | None = None
    earlier_designs: list[Design] = Field(default_factory=list)

    @cached_property
    def variant_names(self) -> dict[str, str]:
        """Names, by `model_key`. A variant that the ablation no longer has is not among them."""
        return {one.model: one.name for one in self.variants}


class Incident(Frozen):
    """A fault that cost a trial time, but did not end it."""

    time: float
    trial: int
    job: str
    text: str
    device: str | None = None


class State(Stored):
    """How far a sweep has got."""

    ending: str | None = None  # Why it finished. None while it runs, or if it was interrupted.
    gave_up: bool = False
    seconds: float = 0.0  # Over all its runs.
    runs: list[dict[str, Any]] = Field(default_factory=list)  # The host and libraries of each.
    incidents: list[Incident] = Field(default_factory=list)


class Change(Frozen):
    """An edit of the sweep file between two runs, after a trial had started."""

    time: float
    run: int  # The index, in `State.runs`, of the first run with it.
    edits: list[str]  # Such as `audio_seconds: was 10.0, is now 30.0`.
    kept: int  # The trainings that had ended by then.


class History(Stored):
    """How a sweep's settings have changed."""

    changes: list[Change] = Field(default_factory=list)
    late_tests: list[str] = Field(default_factory=list)  # Added after models had been chosen.
    # The fingerprints of test sets that were scored and then removed. Their names stay taken.
    removed_tests: dict[str, str] = Field(default_factory=dict)


class AddedCost(Frozen):
    """Values of one cost that were added after their jobs were recorded, all from one source."""

    source: str
    values: dict[str, dict[str, float]]  # By architecture id, then by mode.


class Measurements(Stored):
    """What was measured outside the trainings: chance level, costs and some test scores."""

    # None in a ledger of a release that did not record it, whose rules then stay as they were.
    chance: Chance | None = None
    forecasts: dict[str, Weights] = Field(default_factory=dict)  # By cost.
    costs: dict[str, AddedCost] = Field(default_factory=dict)
    # Test scores of a front that was not retrained: by job, mode and test set.
    tested: dict[str, dict[str, dict[str, Score]]] = Field(default_factory=dict)
    test_counts: dict[str, dict[str, Counts]] = Field(
        default_factory=dict
    )  # Of cuts: by job and set.

    @classmethod
    def read(cls, facts: Mapping[str, Any]) -> Self:
        forecasts, costs = {}, {}
        for name in (*COSTS.built_in, *facts.get("plugin_costs", ())):
            key = _key_of(name)
            if weights := facts.get(f"{key}_weights"):
                forecasts[name] = weights
            if key in facts:
                source = facts.get(f"{key}_source")
                source = source or f"measured on {Settings.read(facts).measuring_device}"
                costs[name] = {"source": source, "values": facts[key]}
        return cls.model_validate({**facts, "forecasts": forecasts, "costs": costs})

    def as_facts(self) -> Facts:
        facts = self.model_dump(mode="json", exclude_unset=True, include={"tested", "test_counts"})
        if self.chance:
            facts["chance"] = self.chance._asdict()
        if "forecasts" in self.model_fields_set:
            for name, weights in ({"rtf": ()} | self.forecasts).items():
                facts[f"{_key_of(name)}_weights"] = list(weights)
        for name, added in self.costs.items():
            facts |= {_key_of(name): added.values, f"{_key_of(name)}_source": added.source}
        return facts

    def of_costs(self, names: Collection[str]) -> Self:
        """Return the measurements with the forecasts and values of these costs alone."""
        kept = {
            field: {name: one for name, one in getattr(self, field).items() if name in names}
            for field in ("forecasts", "costs")
        }
        return self.model_copy(update=kept)


def _key_of(cost: str) -> str:
    """Return the key of a cost's values. A plugin's is prefixed, so that it can clash with none."""
    return cost if cost in COSTS.built_in else f"cost.{cost}"

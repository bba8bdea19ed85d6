"""A sweep's costs as they are known before training: counted, or forecast from measurements."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from branchsweep_base.errors import InputError
from search_space.cost import DEFAULT_SECONDS, cost
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.costs.linear import Weights, fit_weights, predict
from sweeps.costs.metrics import COSTS, CostLabel, CostMetric, describe_costs, labels_of
from trainers.machine.target import Target

if TYPE_CHECKING:
    import torch

Costs = Mapping[str, float]
Meter = Callable[[str, Sequence[Architecture]], Sequence[float]]  # Measures the named cost.


@dataclass(frozen=True)
class CostModel:
    """Computes the built-in counted costs and those in `names`, on `seconds` of audio.

    A measured cost is left out, and its limit is not applied, until `forecasts` has its weights.
    """

    limits: Costs = field(default_factory=dict)
    seconds: float = DEFAULT_SECONDS
    names: tuple[str, ...] = ()
    forecasts: Mapping[str, Weights] = field(default_factory=dict)
    target: Target | None = None
    profiled: tuple[str, ...] = ()  # The costs that keep their forecast, and are never measured.

    @cached_property
    def metrics(self) -> dict[str, CostMetric]:
        """Its costs, as they are on the target."""
        plain = {name: COSTS[name] for name in (*COSTS.built_in, *self.names)}
        return {
            name: one.on_target(one, self.target) if one.on_target and self.target else one
            for name, one in plain.items()
        }

    @property
    def measured(self) -> list[str]:
        return [name for name in self.names if COSTS[name].measure and name not in self.profiled]

    @property
    def plugin_labels(self) -> dict[str, CostLabel]:
        return labels_of([name for name in self.names if name not in COSTS.built_in])

    @property
    def known(self) -> list[str]:
        """The names of the costs that it can count or forecast."""
        names = dict.fromkeys([*COSTS.built_in, *self.names])
        return [name for name in names if COSTS[name].count or name in self.forecasts]

    def calibrated(self, architectures: Sequence[Architecture], meter: Meter) -> Self:
        """Fit a forecast of each measured cost to its values on these architectures."""
        totals = [cost(spec, self.seconds).total for spec in architectures]
        fit = partial(fit_weights, totals, fine=bool(self.target))
        lacking = (name for name in self.measured if name not in self.forecasts)
        fitted = {name: fit(meter(name, architectures)) for name in lacking}
        return replace(self, forecasts={**self.forecasts, **fitted})

    def of_total(self, total: Tally) -> Costs:
        """Return costs that grow with every part of the tally, so a survey can prune by bounds."""
        counted = {name: one.count(total) for name, one in self.metrics.items() if one.count}
        return counted | {name: predict(weights, total) for name, weights in self.forecasts.items()}

    def of(self, architecture: Architecture) -> Costs:
        counted = cost(architecture, self.seconds)
        costs = self.of_total(counted.total)
        for name in self.names:
            _check_positive(name, [costs.get(name, 1)])
        return {**costs, "head_gflops": (counted.total_flops - counted.flops) / 1e9}

    def by_mode(self, architecture: Architecture) -> dict[str, Costs]:
        return {mode: self.of(architecture.replace(mode=mode)) for mode in architecture.modes}

    def exceeded(self, costs: Costs) -> Costs:
        """Return those of the costs that are over their limits."""
        return {k: costs[k] for k, limit in self.limits.items() if costs.get(k, 0) > limit}

    def admit(self, total: Tally) -> bool:
        return not self.limits or not self.exceeded(self.of_total(total))

    def check_within_limits(self, label: str, architecture: Architecture) -> None:
        if over := self.exceeded(self.of(architecture)):
            raise InputError(
                f"{label} is over the limits, at {describe_costs(over, labels_of([*over]))}. "
                "Raise them, or choose a smaller model."
            )

    def measure(
        self, name: str, architectures: Sequence[Architecture], device: "torch.device"
    ) -> list[float]:
        measure = self.metrics[name].measure
        assert measure, "a counted cost"
        values = list(map(float, measure(architectures, self.seconds, device)))
        if len(values) != len(architectures):
            raise InputError(f"cost '{name}': gave {len(values)} values for {len(architectures)}")
        _check_positive(name, values)
        return values


def _check_positive(name: str, values: Sequence[float]) -> None:
    """Refuse what has no logarithm, since fronts are compared in log cost."""
    for value in values:
        if not 0 < value < math.inf:
            raise InputError(f"cost '{name}': expected a positive number, got {value!r}")

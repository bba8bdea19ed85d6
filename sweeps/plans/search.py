"""The plan of a search."""

import math
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.optimize import nnls

from search_space.cost import cost
from search_space.inputs.errors import InputError
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from sweeps.config.costs import Prices, describe_costs, time_terms
from sweeps.config.sweep import SweepConfig
from sweeps.plans.plan import Plan, check_within_limits, prepare
from sweeps.search.domain import Candidate, Observation
from sweeps.search.observations import earlier_observations
from sweeps.search.outlook import usual_epochs, usual_finalists
from sweeps.search.schedule import Schedule
from trainers.data.parallel import Progress

_TIMED_ARCHITECTURES = 5
_CALIBRATION_ARCHITECTURES = 16


@dataclass(frozen=True)
class SearchPlan(Plan):
    survey: Survey
    earlier: Sequence[Observation[Candidate]]

    def summary(self) -> dict[str, Any]:
        ends = self.survey.cheapest, self.survey.dearest
        return super().summary() | {
            "space": {
                "size": self.survey.size() * self._recipes,
                "gflops": [end(attrgetter("flops")) / 1e9 for end in ends],
                "params": [end(attrgetter("parameters")) for end in ends],
            },
            "budgets": self.config.search.budgets(self.config.train.epochs),
            "baselines": {one.architecture.id: one.name for one in self.config.baselines},
        }

    @property
    def _recipes(self) -> int:
        return math.prod(map(len, self.config.train.options.values()))

    def estimate(self) -> dict[str, Any]:
        config, most = self.config, self.config.search.max_trials
        report: dict[str, Any] = {"trials": None, "epochs": config.train.epochs}
        report |= {"confirmation_seeds": config.confirm.seeds}
        if most is None:
            return report | {"estimated_seconds": config.search.max_time}
        found = sum(1 for _ in islice(self.survey.walk(self.prices.admit), most))
        trials = min(most, found * self._recipes)
        typical = _typical(self.survey, self.prices, min(trials, _TIMED_ARCHITECTURES))
        mean = statistics.mean(map(self.training_seconds, typical))
        baselines = [
            self.training_seconds(self.survey.with_head(b.architecture)) for b in config.baselines
        ]
        budgets = config.search.budgets(config.train.epochs)
        trainings = usual_epochs(trials, budgets) / budgets[-1]
        work = mean * (trainings + config.confirm.seeds * usual_finalists(trials, config.confirm))
        work += sum(baselines) * (1 + config.confirm.seeds)
        seconds = max(work / self.placement.parallel, mean, *baselines)
        seconds = min(seconds, config.search.max_time or math.inf)
        return report | {"trials": trials, "estimated_seconds": seconds}

    def schedule(self, prices: Prices) -> Schedule:
        return Schedule(self.config, self.survey, prices, self.earlier, threaded=True)


def _typical(survey: Survey, prices: Prices, count: int) -> list[Architecture]:
    """Random architectures within the limits, with their heads."""

    def draw(rng: random.Random) -> Architecture:
        drawn = survey.with_head(survey.space.sample(lambda name, options: rng.choice(options)))
        if prices.admit(cost(drawn, prices.seconds).total):
            return drawn
        return survey.with_head(next(survey.walk(prices.admit, rng)))

    return [draw(random.Random(seed)) for seed in range(count)]


def _check_limits(config: SweepConfig, survey: Survey, prices: Prices) -> None:
    def least(name: str) -> float:
        return survey.cheapest(lambda total: prices.of_total(total)[name])

    lowest = {name: least(name) for name in prices.limits.bounds}
    if prices.limits.exceeded(lowest) or not any(survey.walk(prices.admit)):
        raise InputError(
            f"limits: no architecture in the space fits. The cheapest costs "
            f"{describe_costs(lowest)}. Raise the limits, or add smaller models to the space."
        )
    for baseline in config.baselines:
        spec = survey.with_head(baseline.architecture)
        check_within_limits(f"baselines: {baseline.name}", spec, prices)


def _with_time_forecast(plan: SearchPlan) -> Prices:
    """Fit real-time factors, by their relative error, to timings of typical architectures."""
    specs = _typical(plan.survey, plan.prices, _CALIBRATION_ARCHITECTURES)
    terms = np.array([time_terms(cost(spec, plan.prices.seconds).total) for spec in specs])
    weights, _ = nnls(terms / np.array(plan.measure_times(specs))[:, None], np.ones(len(specs)))
    return replace(plan.prices, limits=plan.config.limits, rtf_weights=tuple(weights.tolist()))


def plan_search(config: SweepConfig, progress: Progress) -> SearchPlan:
    earlier = earlier_observations(config.search.warm_start, config.objectives[0])
    trials = config.search.max_trials if config.search.max_trials is not None else sys.maxsize
    jobs = max(trials + len(config.baselines), config.confirm.seeds)
    machine, data = prepare(config, jobs, progress)
    head_for = partial(config.train.head_for, tokens=len(data.tokens))
    survey = Survey(config.space, head_for, config.audio_seconds)
    prices = Prices(config.limits.model_copy(update={"max_rtf": None}), config.audio_seconds)
    _check_limits(config, survey, prices)

    def typical() -> list[Architecture]:
        baselines = map(survey.with_head, config.baseline_architectures())
        return [*_typical(survey, prices, _CALIBRATION_ARCHITECTURES), *baselines]

    placement = machine.place(data, typical)
    plan = SearchPlan(config, data, prices, placement, machine.timer, survey, earlier)
    if config.measures_time:
        plan = replace(plan, prices=_with_time_forecast(plan))
        _check_limits(config, survey, plan.prices)
    return plan

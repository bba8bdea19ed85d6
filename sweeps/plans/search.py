"""Everything that is settled, and can be refused, before a sweep's first trial."""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import joblib
import numpy as np
import torch
from scipy.optimize import nnls

from search_space.cost import cost
from search_space.inputs.errors import InputError
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.costs import COSTS, Prices, time_terms
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement, place, trials_per_gpu
from sweeps.search.domain import Candidate, Observation
from sweeps.search.observations import earlier_observations
from sweeps.search.outlook import usual_epochs, usual_finalists
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.models.speed import real_time_factors
from trainers.training.memory import resident_bytes, training_bytes
from trainers.training.timing import estimate_seconds

_TIMED_ARCHITECTURES = 5
_CALIBRATION_ARCHITECTURES = 16


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    data: Dataset
    survey: Survey
    prices: Prices
    placement: Placement
    earlier: Sequence[Observation[Candidate]]

    def summary(self) -> dict[str, Any]:
        ends = self.survey.cheapest, self.survey.dearest
        return {
            "name": self.config.name,
            "data": self.data.summary(),
            "space": {
                "size": self.survey.size() * self._recipes,
                "gflops": [end(attrgetter("flops")) / 1e9 for end in ends],
                "params": [end(attrgetter("parameters")) for end in ends],
            },
            "budgets": self.config.search.budgets(self.config.train.epochs),
            "baselines": {one.architecture.id: one.name for one in self.config.baselines},
            "placement": vars(self.placement),
        }

    @property
    def _recipes(self) -> int:
        return math.prod(map(len, self.config.train.options.values()))

    def estimate(self) -> dict[str, Any]:
        """Count the trials that will run, and time a few steps of some typical ones."""
        config, most = self.config, self.config.search.max_trials
        report: dict[str, Any] = {"trials": None, "epochs": config.train.epochs}
        report |= {"confirmation_seeds": config.confirm.seeds}
        if most is None:
            return report | {"estimated_seconds": config.search.max_time}
        found = sum(1 for _ in islice(self.survey.walk(self.prices.admit), most))
        trials = min(most, found * self._recipes)
        typical = _typical(self.survey, self.prices, min(trials, _TIMED_ARCHITECTURES))
        mean = statistics.mean(map(self._time, typical))
        baselines = [self._time(self.survey.with_head(b.architecture)) for b in config.baselines]
        budgets = config.search.budgets(config.train.epochs)
        trainings = usual_epochs(trials, budgets) / budgets[-1]
        work = mean * (trainings + config.confirm.seeds * usual_finalists(trials, config.confirm))
        work += sum(baselines) * (1 + config.confirm.seeds)
        seconds = max(work / self.placement.parallel, mean, *baselines)
        seconds = min(seconds, config.search.max_time or math.inf)
        return report | {"trials": trials, "estimated_seconds": seconds}

    def _time(self, architecture: Architecture) -> float:
        job, threads = self.config.job(architecture, "search"), torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            return estimate_seconds(job, self.data, torch.device(self.placement.device))
        finally:
            torch.set_num_threads(threads)

    def measure_times(self, architectures: Sequence[Architecture]) -> list[float]:
        device = torch.device(self.placement.device)
        return real_time_factors(architectures, self.prices.seconds, device)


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

    def describe(costs: dict[str, Any]) -> str:
        shown = {name: f"{v:,}" if name == "params" else f"{v:.4g}" for name, v in costs.items()}
        return ", ".join(f"{text} {COSTS[name]}" for name, text in shown.items())

    bounds = prices.limits.bounds
    lowest = {name: least(name) for name in bounds}
    if any(lowest[name] > bounds[name] for name in bounds) or not any(survey.walk(prices.admit)):
        raise InputError(
            f"limits: no architecture in the space fits. The cheapest costs {describe(lowest)}. "
            "Raise the limits, or add smaller models to the space."
        )
    for baseline in config.baselines:
        costs = prices.of(survey.with_head(baseline.architecture))
        if over := {name: costs[name] for name in bounds if costs[name] > bounds[name]}:
            raise InputError(
                f"baselines: {baseline.name} is over the limits, at {describe(over)}. Raise them, "
                "or choose a smaller baseline."
            )


def _trials_per_gpu(config: SweepConfig, data: Dataset, survey: Survey, prices: Prices) -> int:
    """By the largest of some typical trials. A larger one splits its batches if it has to."""
    baselines = [survey.with_head(one.architecture) for one in config.baselines]
    recipe, longest = config.train, max(example.seconds for example in data.train)
    batch_seconds = max(recipe.options.get("batch_seconds", [recipe.batch_seconds]))

    def needs(spec: Architecture) -> int:
        one, count = cost(spec, longest).total, max(1, batch_seconds / longest)
        batch = Tally(one.parameters, activations=round(count * one.activations))
        return training_bytes(batch) + resident_bytes(data.train, spec.frontend)

    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    largest = max(map(needs, [*_typical(survey, prices, _CALIBRATION_ARCHITECTURES), *baselines]))
    return trials_per_gpu(min(device.total_memory for device in devices), largest)


def _with_time_forecast(plan: Plan) -> Prices:
    """Fit real-time factors, by their relative error, to timings of typical architectures."""
    specs = _typical(plan.survey, plan.prices, _CALIBRATION_ARCHITECTURES)
    terms = np.array([time_terms(cost(spec, plan.prices.seconds).total) for spec in specs])
    weights, _ = nnls(terms / np.array(plan.measure_times(specs))[:, None], np.ones(len(specs)))
    return replace(plan.prices, limits=plan.config.limits, rtf_weights=tuple(weights.tolist()))


def plan_sweep(config: SweepConfig, progress: Progress) -> Plan:
    if config.train.init:
        raise InputError(
            "train.init: a sweep's trials start afresh. It is for `branchsweep train`."
        )
    earlier = earlier_observations(config.search.warm_start, config.objectives[0])
    cores, gpus = joblib.cpu_count(), torch.cuda.device_count()
    most = config.search.max_trials
    jobs = max((cores if most is None else most) + len(config.baselines), config.confirm.seeds)
    placement = place(config.resources, jobs, cores, gpus)  # It can refuse before the data is read.
    data = prepare_data(config.data, config.train, config.inputs(), progress)
    head_for = partial(config.train.head_for, tokens=len(data.tokens))
    survey = Survey(config.space, head_for, config.audio_seconds)
    prices = Prices(config.limits.model_copy(update={"max_rtf": None}), config.audio_seconds)
    _check_limits(config, survey, prices)
    if placement.gpus and not (config.resources.parallel or config.resources.gpus_per_trial):
        per_gpu = _trials_per_gpu(config, data, survey, prices)
        placement = place(config.resources, jobs, cores, gpus, per_gpu)
    plan = Plan(config, data, survey, prices, placement, earlier)
    if config.measures_time:
        plan = replace(plan, prices=_with_time_forecast(plan))
        _check_limits(config, survey, plan.prices)
    return plan

"""Everything that is settled, and can be refused, before a sweep's first trial."""

import random
import statistics
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import joblib
import torch

from search_space.cost import cost
from search_space.inputs.errors import InputError
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement, place
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.training.timing import estimate_seconds

_FLOPS, _PARAMETERS = attrgetter("flops"), attrgetter("parameters")
_TIMED_ARCHITECTURES = 5


@dataclass(frozen=True)
class Plan:
    config: SweepConfig
    data: Dataset
    survey: Survey
    placement: Placement

    def summary(self) -> dict[str, Any]:
        ends = self.survey.cheapest, self.survey.dearest
        return {
            "name": self.config.name,
            "data": self.data.summary(),
            "space": {
                "size": self.survey.size(),
                "gflops": [end(_FLOPS) / 1e9 for end in ends],
                "params": [end(_PARAMETERS) for end in ends],
            },
            "baselines": {one.architecture.id: one.name for one in self.config.baselines},
            "placement": vars(self.placement),
        }

    def estimate(self) -> dict[str, Any]:
        """Count the trials that will run, and time a few steps of some typical ones."""
        config = self.config
        trials = sum(1 for _ in islice(self.survey.walk(config.limits.admit), config.search.trials))
        typical = map(self._typical, range(min(trials, _TIMED_ARCHITECTURES)))
        mean = statistics.mean(map(self._time, typical))
        baselines = [self._time(baseline.architecture) for baseline in config.baselines]
        shared = (mean * trials + sum(baselines)) / self.placement.parallel
        seconds = max(shared, mean, *baselines)
        return {"trials": trials, "epochs": config.train.epochs, "estimated_seconds": seconds}

    def _time(self, architecture: Architecture) -> float:
        job = self.config.job(self.survey.with_head(architecture), "search")
        threads = torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            return estimate_seconds(job, self.data, torch.device(self.placement.device))
        finally:
            torch.set_num_threads(threads)

    def _typical(self, seed: int) -> Architecture:
        rng, admit = random.Random(seed), self.config.limits.admit
        drawn = self.config.space.sample(lambda name, options: rng.choice(options))
        return drawn if admit(cost(drawn).total) else next(self.survey.walk(admit, rng))


def plan_sweep(config: SweepConfig, progress: Progress) -> Plan:
    if config.train.init:
        raise InputError(
            "train.init: a sweep's trials start afresh. It is for `branchsweep train`."
        )
    gpus, jobs = torch.cuda.device_count(), config.search.trials + len(config.baselines)
    placement = place(config.resources, jobs, joblib.cpu_count(), gpus)
    data = prepare_data(config.data, config.train, config.inputs(), progress)
    survey = Survey(config.space, partial(config.train.head_for, tokens=len(data.tokens)))
    limits = config.limits
    flops, parameters = survey.cheapest(_FLOPS), survey.cheapest(_PARAMETERS)
    if not limits.admit(Tally(parameters, flops)) or not any(survey.walk(limits.admit)):
        raise InputError(
            f"limits: no architecture in the space fits. The cheapest costs {flops / 1e9:.4g} "
            f"GFLOPs, and the smallest has {parameters:,} parameters. Raise the limits, or add "
            "smaller models to the space."
        )
    for baseline in config.baselines:
        if not limits.admit(total := cost(survey.with_head(baseline.architecture)).total):
            raise InputError(
                f"baselines: {baseline.name} is over the limits, at {total.flops / 1e9:.4g} GFLOPs "
                f"and {total.parameters:,} parameters. Raise them, or choose a smaller baseline."
            )
    return Plan(config, data, survey, placement)

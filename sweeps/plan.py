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
from search_space.spaces.survey import Survey, inputs_of
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement, place
from trainers.data.cache import Progress
from trainers.data.dataset import Dataset, prepare_data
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
            "placement": vars(self.placement),
        }

    def estimate(self) -> dict[str, Any]:
        """Count the trials that will run, and time a few steps of some typical ones."""
        config, recipe = self.config, self.config.train
        trials = sum(1 for _ in islice(self.survey.walk(config.limits.admit), config.search.trials))
        device = torch.device("cuda" if self.placement.gpus else "cpu")
        threads = torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            seconds = statistics.mean(
                estimate_seconds(config.job(one, "search"), self.data, device)
                for one in map(self._typical, range(min(trials, _TIMED_ARCHITECTURES)))
            )
        finally:
            torch.set_num_threads(threads)
        rounds = max(1, trials / self.placement.parallel)
        return {"trials": trials, "epochs": recipe.epochs, "estimated_seconds": seconds * rounds}

    def _typical(self, seed: int) -> Architecture:
        rng, admit = random.Random(seed), self.config.limits.admit
        drawn = self.config.space.sample(lambda name, options: rng.choice(options))
        if not admit(cost(drawn).total):
            drawn = next(self.survey.walk(admit, rng))
        return drawn.replace(head=self.survey.head_for(drawn.stem))


def plan_sweep(config: SweepConfig, progress: Progress) -> Plan:
    gpus = torch.cuda.device_count()
    placement = place(config.resources, config.search.trials, joblib.cpu_count(), gpus)
    data = prepare_data(config.data, config.train, inputs_of(config.space), progress)
    survey = Survey(config.space, partial(config.train.head_for, tokens=len(data.tokens)))
    limits = config.limits
    flops, parameters = survey.cheapest(_FLOPS), survey.cheapest(_PARAMETERS)
    if not limits.admit(Tally(parameters, flops)) or not any(survey.walk(limits.admit)):
        raise InputError(
            f"limits: no architecture in the space fits. The cheapest costs {flops / 1e9:.4g} "
            f"GFLOPs, and the smallest has {parameters:,} parameters. Raise the limits, or add "
            "smaller models to the space."
        )
    return Plan(config, data, survey, placement)

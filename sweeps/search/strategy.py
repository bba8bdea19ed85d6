"""Proposing architectures with Optuna.

A study is rebuilt in memory for each proposal, from the ledger and a seed derived from the trial's
number. So a resumed sweep needs no sampler state, and does not replay its first draws.
"""

import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from search_space.cost import cost
from search_space.spaces.choices import Options
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from search_space.storage import digest
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.points import points_of
from sweeps.ledger.store import Entry

# Optuna's 50 would spend a whole small sweep on the first, random, generation.
POPULATION = 10
# How often the sampler, and then chance, may offer something tried or over a limit.
_ASKS = 5
_DRAWS = 1000


def _is_ordered(options: Options) -> bool:
    return all(type(option) in (int, float) for option in options)


def _parameter(name: str, options: Options) -> tuple[str, Sequence[Any], BaseDistribution]:
    """Optuna picks an index. The name includes the options, which may not vary under one name."""
    key = f"{name} of {digest(repr(options), 6)}"
    if _is_ordered(options):
        return key, sorted(options), IntDistribution(0, len(options) - 1)
    return key, options, CategoricalDistribution(range(len(options)))


def _suggest(trial: optuna.Trial, name: str, options: Options) -> Any:
    key, values, _ = _parameter(name, options)
    if _is_ordered(options):
        return values[trial.suggest_int(key, 0, len(values) - 1)]
    return values[trial.suggest_categorical(key, range(len(values)))]


class Strategy:
    def __init__(self, config: SweepConfig, survey: Survey) -> None:
        self.config, self.survey, self.space = config, survey, config.space
        self._parameters: dict[str, tuple[dict[str, int], dict[str, BaseDistribution]]] = {}
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def propose(self, entries: Sequence[Entry]) -> Architecture | None:
        """Return an untried architecture within the limits, with its head, or None if none is."""
        tried = {entry.architecture_id for entry in entries}
        for candidate in self._candidates(entries):
            if candidate.id not in tried:
                candidate = self.survey.with_head(candidate)
                if self.config.limits.admit(cost(candidate).total):
                    return candidate
        return None

    def _candidates(self, entries: Sequence[Entry]) -> Iterator[Architecture]:
        """The sampler's wishes, then ever freer variations of them, and in the end all the rest.

        A sampler that has settled wishes for the same few architectures again and again. Varying
        them keeps what it has learned, where a random draw would throw it away.
        """
        admit, strategy = self.config.limits.admit, self.config.search.strategy
        if strategy == "grid":
            yield from self.survey.walk(admit)
            return
        rng = random.Random(f"{self.config.seed}/{len(entries)}")
        study, wishes = self._study(entries, rng.getrandbits(32)), []
        for _ in range(_ASKS):
            trial = study.ask()
            wishes.append(self.space.sample(partial(_suggest, trial)))
            yield wishes[-1]
            study.tell(trial, state=TrialState.FAIL)
        for draw in range(_DRAWS):
            chance = 1 if strategy == "random" else 0.1 + draw / 100
            yield self.space.mutate(rng.choice(wishes), chance, rng)
        yield from self.survey.walk(admit, rng)

    def _study(self, entries: Sequence[Entry], seed: int) -> optuna.Study:
        """Each mode of a completed job is a trial, so branch dropout is judged by both."""
        objectives, sampler = self.config.objectives, self._sampler(seed)
        study = optuna.create_study(directions=["minimize"] * len(objectives), sampler=sampler)
        completed = [e for e in entries if e.status == "completed" and e.is_searched]
        points = [point for entry in completed for point in points_of(entry)]
        # NSGA-II breeds only from trials that carry their generation, and draws each generation's
        # parents from the one before.
        for index, point in enumerate(points):
            params, distributions = self._parameters_of(point.entry)
            study.add_trial(
                optuna.trial.create_trial(
                    params=params,
                    distributions=distributions,
                    values=[getattr(point, name) for name in objectives],
                    system_attrs={"NSGAIISampler:generation": index // POPULATION},
                )
            )
        return study

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        match self.config.search.strategy:
            case "random":
                return optuna.samplers.RandomSampler(seed)
            case "nsga2":
                return optuna.samplers.NSGAIISampler(population_size=POPULATION, seed=seed)
        return optuna.samplers.TPESampler(seed=seed)

    def _parameters_of(self, entry: Entry) -> tuple[dict[str, int], dict[str, BaseDistribution]]:
        if entry.id not in self._parameters:
            params, distributions = {}, {}
            architecture = Architecture.model_validate(entry.job["architecture"])
            for name, options, value in self.space.choices_of(architecture):
                key, values, distribution = _parameter(name, options)
                params[key], distributions[key] = values.index(value), distribution
            self._parameters[entry.id] = params, distributions
        return self._parameters[entry.id]

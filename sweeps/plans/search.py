"""The plan of a search."""

import math
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from typing import Any

from branchsweep_base.errors import InputError, warn
from search_space.cost import cost
from search_space.cuts.cut import check_is_cut
from search_space.cuts.space import CutSpace
from search_space.cuts.survey import CutSurvey
from search_space.spaces.stage_survey import survey_of
from search_space.spaces.survey import SpaceSurvey
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig
from sweeps.costs.linear import fit_weights
from sweeps.costs.metrics import describe_costs, labels_of
from sweeps.costs.model import CostModel
from sweeps.ledger.entries import model_key
from sweeps.plans.earlier import Inputs, has_same_basis
from sweeps.plans.plan import Plan, prepare
from sweeps.results.results import Results
from sweeps.schedules.observations import earlier_observations
from sweeps.schedules.pacing import (
    FEW_TRIALS,
    Pace,
    affordable_seconds,
    may_draw,
    trials_that_fit,
    usual_trainings,
)
from sweeps.schedules.search import SearchSchedule
from sweeps.strategies.domain import Candidate, Observation
from trainers.data.parallel import Progress
from trainers.trials.timing import step_flops

_TIMED_ARCHITECTURES = 5
_CALIBRATION_ARCHITECTURES = 16
_TARGET_ARCHITECTURES = 24  # A target's forecast has more terms.
_MOST_TIMED_FLOPS = 2e10  # In one step. A core takes about half a second for it.
_UNDRAWN_FACTOR = 2  # A space's slowest model may take this much longer than the slowest drawn.
_QUICK_FACTOR = 1.25


@dataclass(frozen=True)
class SearchPlan(Plan):
    survey: SpaceSurvey
    earlier: Sequence[Observation[Candidate]]
    pace: Pace | None = None

    def summary(self) -> dict[str, Any]:
        ends = self.survey.min_cost, self.survey.max_cost
        return super().summary() | {
            "space": {
                "size": self.survey.size() * self._recipes,
                "gflops": [end(attrgetter("flops")) / 1e9 for end in ends],
                "params": [end(attrgetter("parameters")) for end in ends],
            },
            "budgets": self.config.budgets,
            "max_trial_seconds": self.pace and self.pace.most_seconds,
            "baselines": {one.architecture.id: one.name for one in self.config.all_baselines},
        }

    @property
    def _recipes(self) -> int:
        return math.prod(map(len, self.config.train.options.values()))

    def typical(self, count: int) -> list[Architecture]:
        return draw_typical(self.survey, partial(may_draw, self.cost_model, self.pace), count)

    def _load(self, spec: Architecture) -> float:
        """Return a training step's work, as a share of the most that is timed on a CPU."""
        recipe = self.config.job(spec, "search").recipe
        return step_flops(spec, recipe) / (_MOST_TIMED_FLOPS * self.placement.threads)

    @cached_property
    def _seconds_per_load(self) -> float:
        loads = [(self._load(spec), spec) for spec in self.typical(_CALIBRATION_ARCHITECTURES)]
        load, spec = min(loads, key=lambda one: abs(math.log(one[0])))
        return self.bench.training_seconds(spec) / load

    def drawn_seconds(self, spec: Architecture) -> float:
        """Estimate a drawn model's training time. A large one's is scaled from a smaller one's."""
        if self.config.parent or self.bench.device.type != "cpu" or self._load(spec) <= 1:
            return self.bench.training_seconds(spec)
        return self._seconds_per_load * self._load(spec)

    def estimate(self) -> dict[str, Any]:
        config, most, parallel = self.config, self.config.search.max_trials, self.placement.parallel
        trials = None
        if most is not None:
            found = sum(1 for _ in islice(self.survey.walk(self.cost_model.admit), most))
            trials = min(most, found * self._recipes)
        typical = self.typical(min(trials or _TIMED_ARCHITECTURES, _TIMED_ARCHITECTURES))
        mean = statistics.mean(map(self.drawn_seconds, typical))
        baselines = [
            self.bench.training_seconds(self.survey.with_head(b.architecture))
            for b in config.all_baselines
        ]
        specs = (self.survey.with_head(one.architecture) for one in config.search.include)
        included = sum(map(self.bench.training_seconds, specs))
        seconds, fitting = config.search.max_time or math.inf, None
        if trials is not None:
            work = mean * usual_trainings(config, trials)
            work += sum(baselines) * (1 + config.confirm.seeds) + included
            seconds = min(
                seconds, self.bench.teacher_seconds + max(work / parallel, mean, *baselines)
            )
        if config.search.max_time:
            fitting = trials_that_fit(
                config, parallel, mean, sum(baselines), self.bench.teacher_seconds
            )
            if fitting < min(FEW_TRIALS, trials or FEW_TRIALS):
                teacher = self.bench.teacher_seconds
                teaching = f" (the teacher takes {teacher:,.0f} s of it)" if teacher else ""
                warn(
                    f"search.max_time has room for about {fitting} trial(s) of {mean:,.0f} s, "
                    f"which is too few for a search{teaching}. Raise it, or lower data.max_hours, "
                    "train.epochs or the models' size."
                )
        return {
            "trials": trials,
            "epochs": config.train.epochs,
            "confirmation_seeds": config.confirm.seeds,
            "estimated_seconds": seconds,
            "trials_that_fit": fitting,
        }

    def pilot_model(self) -> Architecture:
        specs = self.typical(_CALIBRATION_ARCHITECTURES)
        return sorted(specs, key=lambda spec: self.cost_model.of(spec)["gflops"])[len(specs) // 2]

    def schedule(self, cost_model: CostModel) -> SearchSchedule:
        given = self.config, self.survey, cost_model, self.earlier, self.pace
        return SearchSchedule(*given, threaded=True, damage=self.damage)


def draw_typical(
    survey: SpaceSurvey, admit: Callable[[Tally], bool], count: int
) -> list[Architecture]:
    """Draw random architectures that are admitted, with their heads."""

    def draw(rng: random.Random) -> Architecture:
        drawn = survey.with_head(survey.space.sample(lambda name, options: rng.choice(options)))
        if admit(cost(drawn, survey.seconds).total):
            return drawn
        return survey.with_head(next(survey.walk(admit, rng)))

    return [draw(random.Random(seed)) for seed in range(count)]


def survey_space(config: SweepConfig, tokens: int) -> SpaceSurvey:
    head_for = partial(config.train.head_for, tokens=tokens)
    if isinstance(config.space, CutSpace):
        return CutSurvey(config.space, head_for, config.audio_seconds)
    return survey_of(config.space, head_for, config.audio_seconds)


def _find_pace(plan: SearchPlan) -> Pace | None:
    """Time some models, and limit a drawn model's training time if `search.max_time` is short."""
    most = affordable_seconds(plan.config, plan.placement.parallel)
    specs = plan.typical(_CALIBRATION_ARCHITECTURES)
    totals = {spec.id: cost(spec, plan.cost_model.seconds).total for spec in specs}
    specs = sorted({spec.id: spec for spec in specs}.values(), key=lambda s: -totals[s.id].flops)
    slowest = plan.drawn_seconds(specs[0])
    if _UNDRAWN_FACTOR * slowest <= most:
        return None
    others = specs[:0:-2]  # From the cheapest up.
    times = [slowest, *map(plan.drawn_seconds, others)]
    pace = Pace(fit_weights([totals[spec.id] for spec in (specs[0], *others)], times), most)
    # If even the quickest are too slow, allow them: they have the best chance to finish.
    quickest = min(map(pace.seconds, totals.values()))
    return replace(pace, most_seconds=max(most, _QUICK_FACTOR * quickest))


def check_limits(
    config: SweepConfig, survey: SpaceSurvey, cost_model: CostModel, before: Results | None
) -> None:
    def least(name: str) -> float:
        return survey.min_cost(lambda total: cost_model.of_total(total)[name])

    lowest = {name: least(name) for name in cost_model.known if name in cost_model.limits}
    if cost_model.exceeded(lowest) or not any(survey.walk(cost_model.admit)):
        raise InputError(
            f"limits: no architecture in the space fits. The cheapest costs "
            f"{describe_costs(lowest, labels_of([*lowest]))}. Raise the limits, or add "
            "smaller models to the space."
        )
    begun = {entry.model for entry in before.entries} if before else set()
    for path, one in config.listed:
        spec = survey.with_head(config.as_trained(one.architecture))
        if model_key(spec) not in begun:  # One that has begun is kept, and marked.
            cost_model.check_within_limits(f"{'.'.join(map(str, path[:-1]))}: {one.name}", spec)


def _needs_pace(config: SweepConfig, before: Results | None) -> bool:
    """Whether the search has a time limit, and may still draw models.

    A sweep of a release that recorded no chance keeps its rules, and draws models of any size.
    """
    if not config.search.max_time or config.parent:  # The least damaged cuts are the slowest.
        return False
    if not before:
        return True
    has_ended = before.status == "finished" and not before.state.gave_up
    is_done = has_ended and before.config.as_stored() == config.as_stored()
    return before.learning.binding and not is_done


def plan_search(
    config: SweepConfig, inputs: Inputs, progress: Progress, before: Results | None
) -> SearchPlan:
    earlier = earlier_observations(config.search.warm_start, config.error_rate)
    if config.parent:
        for one in earlier:
            check_is_cut(
                config.parent.uncut, one.candidate.architecture, "search.warm_start: a trial"
            )
    trials = config.search.max_trials if config.search.max_trials is not None else sys.maxsize
    jobs = max(
        trials + len(config.all_baselines) + len(config.search.include), config.confirm.seeds
    )
    machine, data = prepare(config, jobs, inputs, progress)
    texts = (example.utterance.text for example in data.dev)
    if config.search.steer_by == "dev_loss" and not any(map(data.tokens.can_spell, texts)):
        raise InputError(
            "search.steer_by: the tokens spell no transcript of dev, so it has no loss"
        )
    survey, cost_model = survey_space(config, len(data.tokens)), config.cost_model()
    check_limits(config, survey, cost_model, before)

    def typical() -> list[Architecture]:
        baselines = map(survey.with_head, config.baseline_architectures())
        return [*draw_typical(survey, cost_model.admit, _CALIBRATION_ARCHITECTURES), *baselines]

    placement = machine.place(data, typical)
    plan = SearchPlan(config, data, cost_model, placement, machine.timer, survey, earlier)
    if cost_model.measured:
        specs = plan.typical(_TARGET_ARCHITECTURES if config.target else _CALIBRATION_ARCHITECTURES)
        if before and config.target and has_same_basis(config, before):  # Exports take minutes.
            kept = before.measurements.of_costs(cost_model.measured).forecasts
            cost_model = replace(cost_model, forecasts={**cost_model.forecasts, **kept})
        plan = replace(plan, cost_model=cost_model.calibrated(specs, plan.bench.measure))
        check_limits(config, survey, plan.cost_model, before)
    return replace(plan, pace=_find_pace(plan)) if _needs_pace(config, before) else plan

"""The schedule of a search: listed models, trials and their promotions, and the confirmation."""

from collections.abc import Sequence
from functools import partial

from search_space.cuts.damage import Damage
from search_space.cuts.survey import CutSurvey
from search_space.spaces.survey import SpaceSurvey
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig
from sweeps.costs.model import CostModel
from sweeps.ledger.records import Roster
from sweeps.results.results import Results
from sweeps.schedules.confirmation import lacking_seeds, next_confirmation
from sweeps.schedules.deadline import Deadline
from sweeps.schedules.fixed import FixedList, IncludedList, baselines_of
from sweeps.schedules.observations import Observations
from sweeps.schedules.pacing import Pace, may_draw
from sweeps.schedules.promotion import promotions
from sweeps.schedules.schedule import Schedule, Step
from sweeps.strategies.cuts import CutDomain
from sweeps.strategies.domain import Candidate, Observation, SpaceDomain
from sweeps.strategies.lookahead import Lookahead
from sweeps.strategies.strategy import STRATEGIES
from trainers.jobs.job import Job

# Ranking every trial at every step would slow a large sweep down. So one ranking serves a further
# step for each this many trials.
_TRIALS_PER_STEP = 100


class _Ranking:
    """The promotions that are due in one snapshot, and its deadline."""

    def __init__(self, config: SweepConfig, results: Results, seconds_left: float) -> None:
        self.deadline = Deadline(config, results, seconds_left)
        self.earned = promotions(results, closing=False, allows=self.deadline.allows_promotion)
        self.steps_left = len(results.entries) // _TRIALS_PER_STEP


class SearchSchedule(Schedule):
    """Asks a strategy for trials. With `threaded`, proposals are made while the workers train."""

    def __init__(
        self,
        config: SweepConfig,
        survey: SpaceSurvey,
        cost_model: CostModel,
        earlier: Sequence[Observation[Candidate]] = (),
        pace: Pace | None = None,
        *,
        threaded: bool = False,
        damage: Damage | None = None,
    ) -> None:
        self._config, self._cost_model, self._pace = config, cost_model, pace
        self._baselines = FixedList(config, baselines_of(config, survey.with_head))
        self._included = IncludedList(config, survey.with_head)
        given = self._admit, self._costs, config.train.options
        domain = SpaceDomain(survey, *given)
        if isinstance(survey, CutSurvey) and damage:
            domain = CutDomain(survey, *given, damage, self._costs_of_total)
        strategy = STRATEGIES[config.search.strategy].build(domain, config.seed)
        self._lookahead = Lookahead(strategy, threaded=threaded)
        self._observe = Observations(earlier)
        self._ranking: _Ranking | None = None
        self._counted, self._searched, self._exhausted = 0, 0, False

    def _admit(self, total: Tally) -> bool:
        return may_draw(self._cost_model, self._pace, total)

    def _costs(self, architecture: Architecture) -> tuple[float, ...]:
        costs = self._cost_model.of(architecture)
        return tuple(costs[name] for name in self._config.cost_names)

    def _costs_of_total(self, total: Tally) -> list[float]:
        costs = self._cost_model.of_total(total)
        return [costs[name] for name in self._config.cost_names]

    def roster(self, stored: Roster, has_results: bool) -> Roster:
        return self._baselines.roster(stored, has_results)

    def next_step(self, results: Results, seconds_left: float) -> Step | None:
        step = self._baselines.next_step(results, seconds_left)
        step = step or self._included.next_step(results, seconds_left)
        step = step or self._search_step(results, seconds_left)
        if step or results.unmeasured:  # Measured costs choose the finalists.
            return step
        if all(entry.is_repeat for entry in results.entries if entry.status == "running"):
            return next_confirmation(results, self._config, seconds_left)
        return None

    def _search_step(self, results: Results, seconds_left: float) -> Step | None:
        if (ranking := self._ranking) and ranking.steps_left:
            ranking.steps_left -= 1
            if step := self._earned_or_new(ranking, results):
                return step
        ranking = self._ranking = _Ranking(self._config, results, seconds_left)
        if step := self._earned_or_new(ranking, results):
            return step
        self._ranking = None
        closing = promotions(results, closing=True, allows=ranking.deadline.allows_promotion)
        return next(closing, None)

    def _earned_or_new(self, ranking: _Ranking, results: Results) -> Step | None:
        if promotion := next(ranking.earned, None):
            return promotion
        if self._has_trials_left(results) and ranking.deadline.allows_trial:
            return self._new_trial(results)
        return None

    def _new_trial(self, results: Results) -> Job | None:
        candidate = self._lookahead.take(partial(self._observe, results))
        if not candidate and self._pace:  # Every quick model has been tried.
            self._pace = None
            candidate = self._lookahead.take(partial(self._observe, results))
        if not candidate:
            self._exhausted = True
            return None
        job = self._config.job(candidate.architecture.replace(train=candidate.recipe), "search")
        return job.model_copy(update={"epochs": results.settings.budgets[0]})

    def _has_trials_left(self, results: Results) -> bool:
        self._searched += sum(entry.is_searched for entry in results.entries[self._counted :])
        most, self._counted = self._config.search.max_trials, len(results.entries)
        return not self._exhausted and (most is None or self._searched < most)

    def after_step(self, results: Results) -> None:
        # A proposal that knew of only some listed models could repeat another.
        lists = self._baselines, self._included
        if self._has_trials_left(results) and all(one.has_started_all(results) for one in lists):
            self._lookahead.prepare(partial(self._observe, results))

    def ending(self, results: Results) -> str:
        search = self._config.search
        cut_off = any(entry.status == "running" for entry in results.entries)
        if cut_off or self._has_trials_left(results):
            ending = f"reached search.max_time ({search.max_time:g} s)"
        elif self._exhausted:
            scope = "the space within the limits" if self._cost_model.limits else "the space"
            ending = f"{scope} is exhausted: every architecture in it has been trained"
        else:
            ending = f"reached search.trials ({search.max_trials})"
        if lacking := lacking_seeds(results, self._config):
            ending += f"; search.max_time left {len(lacking)} finalist(s) short of their seeds"
        return ending

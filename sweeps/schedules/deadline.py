"""Whether a job leaves enough of `search.max_time` for what must follow it."""

import math
from collections.abc import Sequence
from functools import cached_property

from sweeps.config.sweep import SweepConfig
from sweeps.ledger.entries import Entry
from sweeps.results.results import Results
from sweeps.schedules.finalists import finalists, missing_seeds
from sweeps.schedules.forecast import TimeForecast, work_of
from sweeps.schedules.pacing import CLOSING_SHARE, CONFIRMING_SHARE
from sweeps.schedules.promotion import promotions
from sweeps.schedules.schedule import Promotion


class Deadline:
    """The time limit, as judged from one snapshot. Without a limit it allows every job."""

    def __init__(self, config: SweepConfig, results: Results, seconds_left: float) -> None:
        self._config, self._results, self._left = config, results, seconds_left
        self._total, epochs = config.search.max_time or math.inf, config.train.epochs
        self._full = work_of(epochs, epochs)
        cost_model = config.cost_model()
        for name in filter(results.measurements.forecasts.__contains__, cost_model.measured):
            kept = (p for p in results.points if p.entry.status in ("completed", "running"))
            values = (point.value(name) for point in kept if not point.entry.is_repeat)
            self._left -= sum(
                cost_model.metrics[name].seconds_to_measure(v, config.audio_seconds) for v in values
            )

    @cached_property
    def _forecast(self) -> TimeForecast:
        return TimeForecast.of(self._results)

    @cached_property
    def _finalists(self) -> list[Entry]:
        return finalists(self._results, self._config.confirm)

    def _seconds_to_confirm(self, entries: Sequence[Entry]) -> float:
        config, forecast, total = self._config, self._forecast, 0.0
        for entry in entries:
            seeds = missing_seeds(self._results.repeats[entry.model], config.seed, config.confirm)
            total += len(seeds) * forecast.seconds(entry, self._full)
        return total / forecast.parallel

    def _seconds_to_finish(self, entry: Entry) -> float:
        return self._forecast.seconds(entry, self._full - work_of(entry.budget, entry.full_budget))

    @cached_property
    def allows_trial(self) -> bool:
        """Whether a new trial leaves time to promote and confirm. The first always does."""
        results = self._results
        if self._left == math.inf or not any(entry.is_searched for entry in results.entries):
            return True
        unfinished = [entry for entry, _ in promotions(results, closing=True)]
        unfinished += [e for e in results.entries if e.status == "running" and not e.is_repeat]
        closing = sum(map(self._seconds_to_finish, unfinished)) / self._forecast.parallel
        closing += self._seconds_to_confirm([*self._finalists, *unfinished])
        ends = self._forecast.makespan([self._forecast.seconds(None, self._full)])
        return ends + min(closing, CLOSING_SHARE * self._total) <= self._left

    def allows_promotion(self, promotion: Promotion) -> bool:
        """Whether this trial has time to reach the full budget.

        The first always has, so that a sweep gives a result.
        """
        entries = self._results.entries
        if self._left == math.inf or not any(e.status in ("completed", "running") for e in entries):
            return True
        ends = self._forecast.makespan([self._seconds_to_finish(promotion.entry)])
        confirming = self._seconds_to_confirm([*self._finalists, promotion.entry])
        return ends + min(confirming, CONFIRMING_SHARE * self._total) <= self._left

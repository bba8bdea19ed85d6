"""Running the real ledger, schedule and coordinator on made-up or recorded trainings."""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from search_space.spaces.space import Space
from search_space.spaces.stage_survey import survey_of
from search_space.spaces.survey import Survey
from search_space.specs.architecture import Architecture
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.entries import Entry
from sweeps.ledger.records import Measurements, Settings, State
from sweeps.ledger.store import Ledger
from sweeps.plans.earlier import results_so_far
from sweeps.running.coordinator import Coordinator
from sweeps.running.live import Observer
from sweeps.running.slots import Slot
from sweeps.runs.restarting import restart
from sweeps.schedules.ablation import AblationSchedule, size_variants
from sweeps.schedules.observations import earlier_observations
from sweeps.schedules.pacing import Pace
from sweeps.schedules.schedule import Schedule
from sweeps.schedules.search import SearchSchedule
from sweeps.stats.chance import Chance
from trainers.jobs.errors import Failure
from trainers.jobs.job import Job
from trainers.jobs.outcome import Outcome
from trainers.scoring.splits import SplitScores

_FORECAST = (0, 0.01, 0, 0)  # A measured cost is forecast as a hundredth of the GFLOPs.
_FAILING_SECONDS = 0.1  # A bad slot fails quickly, and so is free more often than a good one.


Timer = Callable[[Sequence[Architecture]], Sequence[float]]  # Gives any measured cost.


@dataclass(frozen=True)
class _Bench:
    timer: Timer | None

    def measure(self, cost: str, architectures: Sequence[Architecture]) -> Sequence[float]:
        assert self.timer, f"{cost} is measured, so it needs a timer"
        return self.timer(architectures)

    def score_on_test(
        self, folder: Path, entry: Entry, modes: Sequence[str], names: Sequence[str]
    ) -> SplitScores:
        return SplitScores({}, {}, "")  # No model has been saved.


def _settings(config: SweepConfig, folder: Path, parallel: int, survey: Survey) -> Settings:
    return Settings.read(
        {
            "sweep_id": folder.name,
            "created": 1.7e9,
            "config": config.model_dump(mode="json"),
            "target": config.target and config.target.source("a simulation"),
            "data": {"tests": {name: {} for name in config.data.test}},
            "placement": {"parallel": parallel},
            "space": {"size": survey.size()},
            "budgets": config.search.budgets(config.train.epochs),
            "baselines": {one.architecture.id: one.name for one in config.baselines},
            "plugin_costs": config.cost_model().plugin_labels,
        }
    )


def simulate_sweep(
    config: SweepConfig,
    folder: Path,
    train: Callable[[Job], Outcome],
    *,
    tokens: int = 30,
    observers: Sequence[Observer] = (),
    timer: Timer | None = None,
    slots: Sequence[Slot] = (),
    fail: Callable[[Job, Slot], Failure | None] = lambda job, slot: None,
    retry_failed: bool = False,
    chance: Chance | None = None,
    pace: Pace | None = None,
) -> None:
    """Run a sweep on a simulated clock, without Ray.

    `train` gives a job's outcome at its budget, and the curve's seconds move the clock.

    `fail` says how the machine fails a job in a slot, if it does. By default each slot is a device.
    Without `chance`, the sweep is like one from before that was recorded.
    """
    slots = slots or [Slot(f"cuda:{index}") for index in range(config.resources.parallel or 1)]
    ledger, parallel, now = Ledger(folder), len(slots), 0.0
    assert isinstance(config.space, Space)  # Cuts need a real parent.
    survey = survey_of(
        config.space, partial(config.train.head_for, tokens=tokens), config.audio_seconds
    )
    cost_model = config.cost_model()
    # As in a real plan, only a search has forecasts.
    measured = () if config.ablation else cost_model.measured
    forecasts = {**dict.fromkeys(measured, _FORECAST), **cost_model.forecasts}
    cost_model = replace(cost_model, forecasts=forecasts)
    earlier = earlier_observations(config.search.warm_start, config.error_rate)
    schedule: Schedule = SearchSchedule(config, survey, cost_model, earlier, pace)
    if config.ablation:
        schedule = AblationSchedule(config, size_variants(config, tokens, cost_model))
    with ledger.driving():
        settings, state = _settings(config, folder, parallel, survey), State(ending=None)
        if before := results_so_far(folder):
            restart(ledger, before, config, settings, state, cost_model)
        found = Measurements(chance=chance, forecasts=forecasts)
        ledger.note(settings.as_facts() | state.as_facts() | found.as_facts())
        coordinator = Coordinator(
            config,
            schedule,
            cost_model,
            ledger,
            _Bench(timer),
            clock=lambda: now,
            observers=observers,
            retry_failed=retry_failed,
        )
        health = coordinator.slots
        health.devices, health.workers = len({slot.device for slot in slots}), parallel
        running: list[tuple[float, str, Slot, Outcome | Failure]] = []
        while True:
            taken = health.retired | {slot for _, _, slot, _ in running}
            for slot in (slot for slot in slots if slot not in taken):  # In Ray's order.
                if len(running) >= health.most_running or not (entry := coordinator.next_job()):
                    break
                coordinator.assign_slot(entry.id, slot)
                job = Job.model_validate(entry.job)
                end = fail(job, slot) or train(job)
                heapq.heappush(running, (now + _seconds(end, entry), entry.id, slot, end))
            if not running and health.next_return < math.inf and coordinator.has_work():
                now = health.next_return
                continue
            if not running:
                break
            deadline = now + coordinator.seconds_left
            now, job_id, _, end = heapq.heappop(running)
            if now > deadline:
                now = deadline + 1e-6
                break
            if isinstance(end, Failure):
                coordinator.lose(job_id, end)
            else:
                end.publish(ledger.job_folder(job_id))
                coordinator.collect(job_id)
        coordinator.finish()


def _seconds(end: Outcome | Failure, entry: Entry) -> float:
    if isinstance(end, Failure):
        return _FAILING_SECONDS
    return max(0, end.seconds - entry.outcome.seconds)

"""The real ledger, schedule and coordinator, on made-up or recorded trainings and their times."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from search_space.spaces.survey import Survey
from sweeps.config.costs import Prices
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.store import Ledger
from sweeps.search.coordinator import AnySchedule, Coordinator, Observer, Timer
from sweeps.search.observations import earlier_observations
from sweeps.search.schedule import Schedule
from sweeps.search.variants import AblationSchedule, size_variants
from trainers.training.job import Job, Outcome


def simulate_sweep(
    config: SweepConfig,
    folder: Path,
    train: Callable[[Job], Outcome],
    *,
    tokens: int = 30,
    observers: Sequence[Observer] = (),
    timer: Timer | None = None,
) -> None:
    """`train` gives a job's outcome at its budget, and the curve's seconds move the clock."""
    ledger, parallel, now = Ledger(folder), config.resources.parallel or 1, 0.0
    survey = Survey(
        config.space, partial(config.train.head_for, tokens=tokens), config.audio_seconds
    )
    prices = Prices(config.limits, config.audio_seconds, (0, 0.01, 0, 0) if timer else ())
    earlier = earlier_observations(config.search.warm_start, config.objectives[0])
    schedule: AnySchedule = Schedule(config, survey, prices, earlier)
    if config.ablation:
        schedule = AblationSchedule(config, size_variants(config, tokens, prices), prices)
    with ledger.driving():
        facts = ledger.read()[0] or {"sweep_id": folder.name, "created": 1.7e9, "seconds": 0.0}
        facts |= {"config": config.model_dump(mode="json"), "ending": None}
        facts |= {"data": {"tests": {name: {} for name in config.data.test}}}
        facts |= {"baselines": {one.architecture.id: one.name for one in config.baselines}}
        facts |= {"placement": {"parallel": parallel}, "space": {"size": survey.size()}}
        facts |= {"budgets": config.search.budgets(config.train.epochs)}
        ledger.note(facts)
        coordinator = Coordinator(schedule, ledger, lambda: now, observers, timer)
        running: list[tuple[float, str, Outcome]] = []
        while True:
            while len(running) < parallel and (entry := coordinator.next_job()):
                outcome, before = train(Job.model_validate(entry.job)), entry.outcome.curve
                spent = [curve[-1].seconds if curve else 0 for curve in (outcome.curve, before)]
                heapq.heappush(running, (now + max(0, spent[0] - spent[1]), entry.id, outcome))
            if not running:
                break
            deadline = now + coordinator.seconds_left
            now, job_id, outcome = heapq.heappop(running)
            if now > deadline:
                now = deadline + 1e-6
                break
            outcome.publish(ledger.job_folder(job_id))
            coordinator.collect(job_id)
        coordinator.finish()

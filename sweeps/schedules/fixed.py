"""A fixed list of trainings: a search's baselines, an ablation, or the models of a validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from search_space.specs.architecture import Architecture
from sweeps.config.sweep import SweepConfig
from sweeps.ledger.entries import model_key
from sweeps.ledger.records import Roster
from sweeps.results.results import Results
from sweeps.schedules.schedule import Promotion, Schedule, Step
from trainers.jobs.job import Purpose


class Listed(NamedTuple):
    name: str
    architecture: Architecture  # With its head.


def baselines_of(
    config: SweepConfig, with_head: Callable[[Architecture], Architecture]
) -> list[Listed]:
    pairs = zip(config.all_baselines, config.baseline_architectures(), strict=True)
    return [Listed(baseline.name, with_head(spec)) for baseline, spec in pairs]


class FixedList(Schedule):
    """Trains every model in full under one seed, and then under the next."""

    purpose: Purpose = "baseline"
    analyzes = False  # Whether each model's first training leaves an analysis.

    def __init__(self, config: SweepConfig, models: Sequence[Listed], seeds: int = 1) -> None:
        self.config, self.seeds = config, seeds
        self.models = {model_key(one.architecture): one for one in models}

    def roster(self, stored: Roster, has_results: bool) -> Roster:
        """Name the models as baselines. One that has been trained stays a baseline."""
        names = {model: one.name for model, one in self.models.items()}
        return Roster(baseline_models=stored.baseline_models | names)

    def next_step(self, results: Results, seconds_left: float) -> Step | None:
        if not self.models:
            return None
        # A trial that was drawn before its model was listed stands for it.
        started = {(e.model, e.seed): e for e in results.entries if not e.is_repeat}
        for index in range(self.seeds):
            seed = (self.config.seed + index) % 2**32
            for model, one in self.models.items():
                if (entry := started.get((model, seed))) is None:
                    job = self.config.job(one.architecture, self.purpose)
                    analyzed = self.analyzes and index == 0
                    return job.model_copy(update={"seed": seed, "analyzed": analyzed})
                if entry.status == "stopped" and results.may_train(entry):
                    return Promotion(entry, entry.full_budget)
        return None

    def has_started_all(self, results: Results) -> bool:
        return all(any(e.model == model for e in results.entries) for model in self.models)

    def ending(self, results: Results) -> str:
        return f"trained the {len(self.models)} listed model(s)"


class IncludedList(FixedList):
    """The models of `search.include`. Once trained, they are trials like any other."""

    purpose = "included"

    def __init__(
        self, config: SweepConfig, with_head: Callable[[Architecture], Architecture]
    ) -> None:
        specs = ((one.name, config.as_trained(one.architecture)) for one in config.search.include)
        super().__init__(config, [Listed(name, with_head(spec)) for name, spec in specs])

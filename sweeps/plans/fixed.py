"""The plans of fixed lists of models: an ablation, or baselines without a search."""

from dataclasses import dataclass
from typing import Any

from search_space.specs.architecture import Architecture
from sweeps.config.ablation import BASELINE
from sweeps.config.sweep import SweepConfig
from sweeps.costs.model import CostModel
from sweeps.plans.earlier import Inputs
from sweeps.plans.plan import Plan, prepare
from sweeps.schedules.ablation import AblationSchedule, size_variants
from sweeps.schedules.fixed import FixedList, baselines_of
from trainers.data.parallel import Progress


@dataclass(frozen=True)
class ListPlan(Plan):
    listed: FixedList

    @property
    def _architectures(self) -> list[Architecture]:
        return [one.architecture for one in self.listed.models.values()]

    def summary(self) -> dict[str, Any]:
        costs = list(map(self.cost_model.of, self._architectures))
        ranges = {
            k: [end(one[k] for one in costs) for end in (min, max)] for k in ("gflops", "params")
        }
        return super().summary() | {
            "space": {"size": 0} | ranges,  # Nothing is drawn.
            "budgets": [self.config.train.epochs],
            "baselines": {one.architecture.id: one.name for one in self.config.baselines},
        }

    def estimate(self) -> dict[str, Any]:
        times = list(map(self.bench.training_seconds, self._architectures))
        seeds = self.listed.seeds
        seconds = max(seeds * sum(times) / self.placement.parallel, *times)
        return {
            "trials": seeds * len(times),
            "epochs": self.config.train.epochs,
            "confirmation_seeds": 0,
            "estimated_seconds": self.bench.teacher_seconds + seconds,
            "trials_that_fit": None,
        }

    def pilot_model(self) -> Architecture:
        return self._architectures[0]

    def schedule(self, cost_model: CostModel) -> FixedList:
        return self.listed


class AblationPlan(ListPlan):
    def summary(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = [
            {
                "name": name,
                "id": spec.id,
                "summary": self.config.name_of(spec),
                **self.cost_model.of(spec),
            }
            for name, spec in self.listed.models.values()
        ]
        summary = super().summary()
        return summary | {
            "space": summary["space"] | {"size": len(rows)},
            "baselines": {rows[0]["id"]: BASELINE},
            "ablation": {"seeds": self.listed.seeds, "variants": rows},
        }


def plan_ablation(config: SweepConfig, inputs: Inputs, progress: Progress) -> AblationPlan:
    assert config.ablation
    jobs = config.ablation.seeds * len(config.variants())
    machine, data = prepare(config, jobs, inputs, progress)
    cost_model = config.cost_model()
    variants = size_variants(config, len(data.tokens), cost_model)
    for variant in variants[bool(config.parent) :]:  # A parent may be over a limit.
        cost_model.check_within_limits(f"ablation: '{variant.name}'", variant.architecture)
    placement = machine.place(data, lambda: [one.architecture for one in variants])
    listed = AblationSchedule(config, variants)
    return AblationPlan(config, data, cost_model, placement, machine.timer, listed)


def plan_baselines(config: SweepConfig, inputs: Inputs, progress: Progress) -> ListPlan:
    """Plan to train the baselines and nothing else, on the utterances that suit `inputs`."""
    machine, data = prepare(config, len(config.baselines), inputs, progress)

    def with_head(spec: Architecture) -> Architecture:
        return spec.replace(head=config.train.head_for(spec, len(data.tokens)))

    models = baselines_of(config, with_head)
    placement = machine.place(data, lambda: [one.architecture for one in models])
    listed = FixedList(config, models)
    return ListPlan(config, data, config.cost_model(), placement, machine.timer, listed)

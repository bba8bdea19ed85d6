"""Everything that is settled, and can be refused, before the first training."""

from dataclasses import replace
from pathlib import Path

from sweeps.config.sweep import SweepConfig
from sweeps.plans.earlier import inputs_so_far, results_so_far, with_text_so_far
from sweeps.plans.fixed import plan_ablation
from sweeps.plans.plan import Plan
from sweeps.plans.search import plan_search
from trainers.data.parallel import Progress


def plan_sweep(config: SweepConfig, progress: Progress, folder: Path | None = None) -> Plan:
    """Plan a search or an ablation. `folder` is where it will run, and may have run before."""
    before = results_so_far(folder)
    config = with_text_so_far(config, before)
    inputs = inputs_so_far(config, before)
    if config.ablation:
        return replace(plan_ablation(config, inputs, progress), inputs=inputs)
    return replace(plan_search(config, inputs, progress, before), inputs=inputs)

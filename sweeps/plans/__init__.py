"""Everything that is settled, and can be refused, before the first training."""

from sweeps.config.sweep import SweepConfig
from sweeps.plans.ablation import plan_ablation
from sweeps.plans.plan import Plan
from sweeps.plans.search import plan_search
from trainers.data.parallel import Progress


def plan_sweep(config: SweepConfig, progress: Progress) -> Plan:
    return (plan_ablation if config.ablation else plan_search)(config, progress)

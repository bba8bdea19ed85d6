"""What all plans share: the data, the machine, and a pilot."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from branchsweep_base.errors import InputError
from search_space.cuts.damage import Damage
from search_space.specs.architecture import Architecture
from sweeps.config.sweep import SweepConfig
from sweeps.costs.model import CostModel
from sweeps.plans.bench import DriverBench
from sweeps.plans.earlier import Inputs
from sweeps.plans.machine import Machine, find_machine
from sweeps.plans.pilot import run_pilot, shorten
from sweeps.running.placement import Placement
from sweeps.schedules.schedule import Schedule
from sweeps.stats.chance import Chance, find_chance, find_class_chance
from trainers.data.dataset import Dataset
from trainers.data.parallel import Progress
from trainers.jobs.parent import PARENT
from trainers.machine.gpus import Gpu
from trainers.machine.host import cpu_name
from trainers.machine.threads import using_threads
from trainers.models.sessions import require_onnx
from trainers.trials.cuts import ShowProgress
from trainers.trials.preparation import prepare_training_data
from trainers.trials.runner import OnEpoch


@dataclass(frozen=True)
class Plan(ABC):
    """A sweep that has been checked, with all that it needs to start."""

    config: SweepConfig
    data: Dataset
    cost_model: CostModel
    placement: Placement
    timer: Gpu | None  # Where costs are measured, if on a GPU.
    inputs: Inputs = field(default_factory=list, kw_only=True)  # Those of earlier runs too.
    damage: Damage | None = field(default=None, kw_only=True)  # Of a parent's parts, once started.

    @cached_property
    def bench(self) -> DriverBench:
        return DriverBench(self.config, self.data, self.placement, self.timer)

    @cached_property
    def chance(self) -> Chance:
        references = [row.utterance.text for row in self.data.dev]
        if self.config.train.head == "classifier":
            return find_class_chance(references)
        return find_chance(
            references, [row.seconds for row in self.data.dev], self.data.count_words(self.data.dev)
        )

    def summary(self) -> dict[str, Any]:
        """Describe the sweep, for `check` and for the ledger."""
        head: dict[str, Any] = {"name": self.config.name, "data": self.data.summary()}
        if teacher := self.bench.teacher_cost:
            head["teacher"] = teacher
        if parent := self.config.parent:
            spec = parent.uncut
            head["parent"] = {"name": self.data.identities[PARENT], "has_head": parent.has_head}
            head["parent"] |= {
                "heals": self.config.heals,
                "gflops": self.cost_model.of(spec)["gflops"],
            }
        timer = self.timer.label if self.timer else "cpu" if self.cost_model.measured else None
        if self.config.target and "rtf" in self.cost_model.names:
            head["target"] = self.config.target.source(
                self.timer.label if self.timer else cpu_name()
            )
        return head | {"placement": self.placement.summary(), "rtf_device": timer}

    @abstractmethod
    def estimate(self) -> dict[str, Any]:
        """Count the trainings that will run, and time a few steps of some."""

    @abstractmethod
    def pilot_model(self) -> Architecture:
        """Return a typical model, with its head."""

    @abstractmethod
    def schedule(self, cost_model: CostModel) -> Schedule:
        """Make the schedule. `cost_model` has the forecasts of the sweep's first run."""

    def started(self, folder: Path, show: ShowProgress) -> Self:
        """Return the plan once any parent has been studied, in the sweep's folder."""
        if not self.config.parent:
            return self
        data, damage = self.bench.study_parent(folder / PARENT, show)
        return replace(self, data=data, damage=damage)

    def pilot(
        self, on_epoch: OnEpoch = lambda curve: None, progress: Progress = lambda done, total: None
    ) -> dict[str, Any]:
        """Train a typical model briefly, and say whether the recipe will tell designs apart."""
        spec, config, bench = self.pilot_model(), self.config, self.bench
        if config.parent:
            raise InputError("--pilot: is for fresh weights. Run a few cuts with search.trials.")
        if not config.train.epochs:
            raise InputError("--pilot: there is no training to try, since train.epochs is 0")
        whole = config.job(spec, "search")
        job, data, share = shorten(whole, self.data, bench.training_seconds(spec))
        data = bench.run_teacher(data, progress)
        with using_threads(self.placement.threads):
            report = run_pilot(
                job,
                data,
                bench.device,
                on_epoch,
                share=share,
                chance=self.chance,
                objective=config.error_rate,
                cuda_graphs=config.resources.cuda_graphs,
            )
        return report | {"gflops": self.cost_model.of(spec)["gflops"]}


def prepare(
    config: SweepConfig, jobs: int, inputs: Inputs, progress: Progress
) -> tuple[Machine, Dataset]:
    """Probe the machine and read the data. That can take long, so it comes last."""
    if config.train.init:
        raise InputError(
            "train.init: a sweep's trials start afresh. It is for `branchsweep train`."
        )
    if (
        config.target
        and config.target.runtime == "onnxruntime"
        and "rtf" in config.cost_model().measured
    ):
        require_onnx("target.runtime: timing onnxruntime")
    machine = find_machine(config, jobs)
    return machine, prepare_training_data(
        config.data, config.train, inputs, progress, config.parent
    )

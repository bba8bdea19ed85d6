"""What the plans of searches and ablations share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from search_space.inputs.errors import InputError
from search_space.specs.architecture import Architecture
from sweeps.config.costs import Prices, describe_costs
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement
from sweeps.plans.machine import Machine, find_machine
from sweeps.search.coordinator import AnySchedule
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.machine.gpus import Gpu
from trainers.machine.threads import using_threads
from trainers.models.speed import real_time_factors
from trainers.training.devices import choose_device
from trainers.training.timing import estimate_seconds


@dataclass(frozen=True)
class Plan(ABC):
    config: SweepConfig
    data: Dataset
    prices: Prices
    placement: Placement
    timer: Gpu | None  # Where `rtf` is timed, if on a GPU.

    def summary(self) -> dict[str, Any]:
        head = {"name": self.config.name, "data": self.data.summary()}
        timer = self.timer.label if self.timer else "cpu" if self.config.measures_time else None
        return head | {"placement": self.placement.summary(), "rtf_device": timer}

    @abstractmethod
    def estimate(self) -> dict[str, Any]:
        """Count the trainings that will run, and time a few steps of some."""

    @abstractmethod
    def schedule(self, prices: Prices) -> AnySchedule: ...

    @cached_property
    def _training_device(self) -> torch.device:
        """The driver's own, which on a cluster may be unlike the workers'."""
        if self.placement.slots:
            return choose_device(f"cuda:{self.placement.slots[0].index}")
        return choose_device("auto" if self.placement.gpus else "cpu")

    def training_seconds(self, architecture: Architecture) -> float:
        job, graphs = self.config.job(architecture, "search"), self.config.resources.cuda_graphs
        with using_threads(self.placement.threads):
            return estimate_seconds(job, self.data, self._training_device, cuda_graphs=graphs)

    def measure_times(self, architectures: Sequence[Architecture]) -> list[float]:
        if not self.timer:
            return real_time_factors(architectures, self.prices.seconds, torch.device("cpu"))
        device = torch.device("cuda", self.timer.index)
        factors = real_time_factors(architectures, self.prices.seconds, device)
        torch.cuda.empty_cache()  # Trials may share the GPU.
        return factors


def prepare(config: SweepConfig, jobs: int, progress: Progress) -> tuple[Machine, Dataset]:
    """Probe the machine and read the data. That can take long, so it comes last."""
    if config.train.init:
        raise InputError(
            "train.init: a sweep's trials start afresh. It is for `branchsweep train`."
        )
    machine = find_machine(config, jobs)
    return machine, prepare_data(config.data, config.train, config.inputs(), progress)


def check_within_limits(label: str, architecture: Architecture, prices: Prices) -> None:
    if over := prices.limits.exceeded(prices.of(architecture)):
        raise InputError(
            f"{label} is over the limits, at {describe_costs(over)}. Raise them, or choose a "
            "smaller model."
        )

"""What the plans of searches and ablations share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import torch

from search_space.cost import cost
from search_space.inputs.errors import InputError
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.costs import Prices, describe_costs
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement, place, trials_per_gpu
from sweeps.search.coordinator import AnySchedule
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.models.speed import real_time_factors
from trainers.training.memory import resident_bytes, training_bytes
from trainers.training.timing import estimate_seconds


@dataclass(frozen=True)
class Plan(ABC):
    config: SweepConfig
    data: Dataset
    prices: Prices
    placement: Placement

    def summary(self) -> dict[str, Any]:
        head = {"name": self.config.name, "data": self.data.summary()}
        return head | {"placement": vars(self.placement)}

    @abstractmethod
    def estimate(self) -> dict[str, Any]:
        """Count the trainings that will run, and time a few steps of some."""

    @abstractmethod
    def schedule(self, prices: Prices) -> AnySchedule: ...

    def training_seconds(self, architecture: Architecture) -> float:
        job, threads = self.config.job(architecture, "search"), torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            return estimate_seconds(job, self.data, torch.device(self.placement.device))
        finally:
            torch.set_num_threads(threads)

    def measure_times(self, architectures: Sequence[Architecture]) -> list[float]:
        device = torch.device(self.placement.device)
        return real_time_factors(architectures, self.prices.seconds, device)


def _place(config: SweepConfig, jobs: int, per_gpu: int = 1) -> Placement:
    return place(config.resources, jobs, joblib.cpu_count(), torch.cuda.device_count(), per_gpu)


def read_data(config: SweepConfig, jobs: int, progress: Progress) -> Dataset:
    """That can take long, so what needs no data is refused first."""
    if config.train.init:
        raise InputError(
            "train.init: a sweep's trials start afresh. It is for `branchsweep train`."
        )
    _place(config, jobs)
    return prepare_data(config.data, config.train, config.inputs(), progress)


def place_jobs(
    config: SweepConfig, jobs: int, data: Dataset, typical: Callable[[], Sequence[Architecture]]
) -> Placement:
    """A GPU is shared by the largest typical trial's needs. A larger one splits its batches."""
    placement = _place(config, jobs)
    if not placement.gpus or config.resources.parallel or config.resources.gpus_per_trial:
        return placement
    longest = max(example.seconds for example in data.train)

    def needs(spec: Architecture) -> int:
        batch_seconds = config.job(spec, "search").recipe.batch_seconds
        most = max(batch_seconds, *config.train.options.get("batch_seconds", ()), longest)
        one = cost(spec, longest).total
        batch = Tally(one.parameters, activations=round(most / longest * one.activations))
        return training_bytes(batch) + resident_bytes(data.train, spec.frontend)

    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    memory = min(device.total_memory for device in devices)
    return _place(config, jobs, trials_per_gpu(memory, max(map(needs, typical()))))


def check_within_limits(label: str, architecture: Architecture, prices: Prices) -> None:
    if over := prices.limits.exceeded(prices.of(architecture)):
        raise InputError(
            f"{label} is over the limits, at {describe_costs(over)}. Raise them, or choose a "
            "smaller model."
        )

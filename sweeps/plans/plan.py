"""What the plans of searches and ablations share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from search_space.cost import cost
from search_space.inputs.errors import InputError
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.costs import Prices, describe_costs
from sweeps.config.sweep import SweepConfig
from sweeps.placement import Placement, place, place_on_cluster, trials_per_gpu
from sweeps.search.coordinator import AnySchedule
from trainers.cores import usable_cores
from trainers.data.dataset import Dataset, prepare_data
from trainers.data.parallel import Progress
from trainers.models.speed import real_time_factors
from trainers.training.devices import best_device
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

    @property
    def _timing_device(self) -> torch.device:
        """The driver's own, which on a cluster may be unlike the workers'."""
        return best_device() if self.placement.gpus else torch.device("cpu")

    def training_seconds(self, architecture: Architecture) -> float:
        job, threads = self.config.job(architecture, "search"), torch.get_num_threads()
        torch.set_num_threads(self.placement.threads)
        try:
            return estimate_seconds(job, self.data, self._timing_device)
        finally:
            torch.set_num_threads(threads)

    def measure_times(self, architectures: Sequence[Architecture]) -> list[float]:
        return real_time_factors(architectures, self.prices.seconds, self._timing_device)


def _place(config: SweepConfig, jobs: int, per_gpu: int = 1) -> Placement:
    if address := config.resources.ray_address:
        from sweeps.driver.cluster import joined_ray, live_nodes  # Ray is slow to import.

        with joined_ray(address):
            return place_on_cluster(config.resources, jobs, live_nodes())
    return place(config.resources, jobs, usable_cores(), torch.cuda.device_count(), per_gpu)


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
    placement, asked = _place(config, jobs), config.resources
    if not placement.gpus or asked.parallel or asked.gpus_per_trial or asked.ray_address:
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

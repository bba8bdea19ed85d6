"""What a sweep takes of its machine, or of its cluster."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from branchsweep_base.errors import InputError, InputWarning, warn
from search_space.cost import cost
from search_space.specs.architecture import Architecture
from search_space.specs.tally import Tally
from sweeps.config.sweep import SweepConfig
from sweeps.running.placement import Placement, place, place_on_cluster, with_room
from trainers.data.dataset import Dataset
from trainers.machine.cores import thread_limit, usable_cores
from trainers.machine.gpus import Gpu, probe_gpus, usable_gpus
from trainers.machine.host import probe_memory
from trainers.training.memory import resident_bytes, training_bytes

_WORKER_BYTES = 2**29  # What Python, torch and Ray take in a worker before it trains.


@dataclass(frozen=True)
class Machine:
    """The GPUs that a sweep may use. They are probed once, since that takes seconds."""

    config: SweepConfig
    jobs: int
    gpus: Sequence[Gpu]  # For the trials. On a cluster, Ray chooses them.
    timer: Gpu | None  # Where `rtf` is timed, if on a GPU.

    def place(self, data: Dataset, typical: Callable[[], Sequence[Architecture]]) -> Placement:
        """Share GPUs by the largest typical trial's needs. A larger one splits its batches."""
        if not self.gpus:
            placement = self._place((), 1)
        else:
            needs = max(_gpu_bytes(self.config, spec, data) for spec in typical())
            placement = self._place(with_room(self.gpus, needs), needs)
        available, is_local = probe_memory().available_bytes, not self.config.resources.ray_address
        if is_local and placement.parallel * _WORKER_BYTES > available:
            warn(
                f"{available / 2**30:.1f} GiB of memory are available, which is too little for "
                f"{placement.parallel} worker(s). Lower resources.parallel, or ask for more."
            )
        return placement

    def _place(self, gpus: Sequence[Gpu], trial_bytes: int) -> Placement:
        resources = self.config.resources
        if resources.ray_address:
            from sweeps.driver.cluster import joined_ray, live_nodes  # Ray is slow to import.

            with joined_ray(resources.ray_address):
                return place_on_cluster(resources, self.jobs, live_nodes())
        return place(resources, self.jobs, usable_cores(), gpus, trial_bytes, thread_limit())


def find_machine(config: SweepConfig, jobs: int) -> Machine:
    """Probe the machine, and refuse resources that it lacks."""
    device, is_local = config.resources.wanted_device, not config.resources.ray_address
    gpus = usable_gpus(probe_gpus(device), device) if is_local else []
    machine = Machine(config, jobs, gpus, None)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # `place` repeats them.
        placement = machine._place(gpus, 1)
    timer = _timer(config, gpus, trains_on_gpus=bool(placement.gpus))
    if timer and timer.exclusive and timer.index in {gpu.index for gpu in gpus}:
        # The driver's context would shut its trials out, and theirs the driver.
        gpus = [gpu for gpu in gpus if gpu.index != timer.index]
        if not gpus:
            raise InputError(
                f"rtf_device: {timer.label} is in exclusive mode, so it cannot both train and time "
                "models. Set rtf_device to cpu, or to another GPU."
            )
        warn(f"{timer.label} is left out: it is in exclusive mode, and is kept for timing rtf.")
    return Machine(config, jobs, gpus, timer)


def _timer(config: SweepConfig, gpus: Sequence[Gpu], *, trains_on_gpus: bool) -> Gpu | None:
    """Choose the emptiest GPU that `rtf_device` allows, if it allows any."""
    name, key = config.timing_device, "target.device" if config.target else "rtf_device"
    if not config.cost_model().measured or name == "cpu" or (name == "auto" and not trains_on_gpus):
        return None
    if name != "auto" or not gpus:
        try:
            gpus = usable_gpus(probe_gpus(name), name, cure="set it to cpu")
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    return max(gpus, key=lambda gpu: gpu.free_bytes >> 30, default=None)


def _gpu_bytes(config: SweepConfig, spec: Architecture, data: Dataset) -> int:
    longest = max(example.seconds for example in data.train)
    batch_seconds = config.job(spec, "search").recipe.batch_seconds
    most = max(batch_seconds, *config.train.options.get("batch_seconds", ()), longest)
    one = cost(spec, longest).total
    batch = Tally(one.parameters, activations=round(most / longest * one.activations))
    return training_bytes(batch) + resident_bytes(data.train, spec.frontend)

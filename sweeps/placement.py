"""Sharing a machine's cores and GPUs among trials."""

import math
from dataclasses import dataclass

from search_space.inputs.errors import InputError, warn
from sweeps.config.sweep import Resources

_MOST_PER_GPU = 4  # Processes take turns on a GPU, so more would gain little.
_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Placement:
    parallel: int
    threads: int  # Per trial.
    gpus: float  # Per trial.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


def trials_per_gpu(gpu_bytes: int, trial_bytes: int) -> int:
    """A proxy leaves most of a GPU idle, so several share one while their memory fits."""
    return max(1, min(_MOST_PER_GPU, int(_USABLE_SHARE * gpu_bytes / trial_bytes)))


def place(resources: Resources, trials: int, cores: int, gpus: int, per_gpu: int = 1) -> Placement:
    """Fill in what the user left open. Refuse what cannot be met, since Ray would wait for ever."""
    parallel, threads, share = (
        resources.parallel,
        resources.cpus_per_trial,
        resources.gpus_per_trial,
    )
    if share and not gpus:
        raise InputError("resources.gpus_per_trial: torch sees no CUDA device. Remove the key.")
    if share is None:
        # Rounded down to Ray's resolution, so that thirds and the like still fit.
        wanted = parallel or max(1, min(trials, cores // (threads or 1), gpus * per_gpu))
        share = 10_000 // math.ceil(wanted / gpus) / 10_000 if gpus else 0
    slots = gpus * math.floor(1 / share + 1e-9) if share else None
    if parallel is None:
        parallel = max(1, min(trials, cores // (threads or 1), slots or cores))
    if slots and parallel > slots:
        raise InputError(
            f"resources: {parallel} trials of {share:g} GPU each do not fit on {gpus} GPU(s). "
            "Lower parallel or gpus_per_trial."
        )
    if threads and threads * parallel > cores:
        raise InputError(
            f"resources: {parallel} trial(s) of {threads} cores each do not fit on {cores} "
            "core(s). Lower parallel or cpus_per_trial."
        )
    if parallel > cores:
        warn(f"resources.parallel: {parallel} trials will take turns on {cores} core(s)")
    return Placement(parallel, threads or max(1, cores // parallel), share)

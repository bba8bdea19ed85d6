"""Sharing a machine's or a cluster's cores and GPUs among trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from search_space.inputs.errors import InputError, warn
from sweeps.config.sweep import Resources

_MOST_PER_GPU = 4  # Processes take turns on a GPU, so more would gain little.
_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int
    id: str = ""
    host: str = ""

    @property
    def label(self) -> str:
        return f"{self.host} ({self.id[:8]})"


@dataclass(frozen=True)
class Placement:
    parallel: int
    threads: int  # Per trial.
    gpus: float  # Per trial.

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def fits_on(self, node: Node) -> int:
        """How many trials it can hold at once."""
        by_cores = node.cores // self.threads
        return min(by_cores, node.gpus * _sharers(self.gpus)) if self.gpus else by_cores


def _sharers(share: float) -> int:
    return math.floor(1 / share + 1e-9)


def _equal_share(trials: int, gpus: int) -> float:
    """Rounded down to Ray's resolution, so that thirds and the like still fit."""
    return 10_000 // math.ceil(trials / gpus) / 10_000 if gpus else 0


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
        wanted = parallel or max(1, min(trials, cores // (threads or 1), gpus * per_gpu))
        share = _equal_share(wanted, gpus)
    slots = gpus * _sharers(share) if share else None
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


def place_on_cluster(resources: Resources, trials: int, nodes: Sequence[Node]) -> Placement:
    """By default a trial has one core and, if the cluster has any, a GPU. It stays on one node."""
    share, gpus = resources.gpus_per_trial, sum(node.gpus for node in nodes)
    if share is None:
        share = _equal_share(resources.parallel or gpus, gpus)
    one = Placement(1, resources.cpus_per_trial or 1, share)
    room = sum(map(one.fits_on, nodes))
    if room < (resources.parallel or 1):
        sizes = "; ".join(f"{n.label}: {n.cores} core(s), {n.gpus} GPU(s)" for n in nodes)
        raise InputError(
            f"resources: the cluster has room for {room} trial(s) of {one.threads} core(s) and "
            f"{share:g} GPU, not {resources.parallel or 1}. Its nodes are {sizes}. Lower parallel, "
            "cpus_per_trial or gpus_per_trial."
        )
    return Placement(resources.parallel or max(1, min(trials, room)), one.threads, share)

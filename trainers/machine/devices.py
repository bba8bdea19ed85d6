"""Choosing and describing the device that a model runs on."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from branchsweep_base.errors import InputError
from trainers.machine.device_names import gpu_index, read_device_name
from trainers.machine.gpus import Gpu, list_gpus, named_gpus, usable_gpus, with_result
from trainers.machine.host import cpu_name
from trainers.machine.kernel import describe_gpu, run_kernel
from trainers.machine.launch import current_launch, too_few_gpus
from trainers.machine.smi import Driver, query_driver
from trainers.machine.threads import default_threads, using_threads

# Settings of mallopt(3), by their numbers in malloc.h.
_KEEP_FREED_MEMORY = {-1: 2**31 - 1, -2: 2**26, -4: 0}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of this name, once it has run a kernel, and make a GPU the current one.

    `cuda` is the working GPU with the most free memory, or under torchrun this process's own.
    `auto` is the same, but takes the CPU where `cuda` raises `InputError`. A warning names each
    GPU that was tried in vain.
    """
    name = read_device_name(name)
    if name == "cpu":
        return torch.device("cpu")
    driver, tried = query_driver(), []
    for gpu in _candidates(name, driver):
        tried.append(with_result(gpu, {} if gpu.problem else run_kernel(gpu.index), driver))
        if not tried[-1].problem:
            break
    if not (working := usable_gpus(tried, name)):
        return torch.device("cpu")
    torch.cuda.set_device(working[0].index)
    return torch.device("cuda", working[0].index)


def _candidates(name: str, driver: Driver) -> list[Gpu]:
    """List the GPUs to try, in order."""
    gpus, launch = named_gpus(list_gpus(driver), name), current_launch()
    if launch.size == 1:
        return sorted(gpus, key=lambda gpu: -_free_gibibytes(gpu, driver))
    if gpu_index(name) is not None:
        raise InputError(f"device: torchrun's processes cannot all take {name}. Give cuda.")
    if launch.local_rank >= len(gpus) and any(not gpu.problem for gpu in gpus):
        raise too_few_gpus(len(gpus))
    return gpus[launch.local_rank : launch.local_rank + 1]


def _free_gibibytes(gpu: Gpu, driver: Driver) -> int:
    """Return a GPU's free memory, in whole GiB so that idle GPUs tie.

    The driver is asked, since asking CUDA would create a context.
    """
    uuid = describe_gpu(gpu.index).get("uuid") if not gpu.problem else None
    return sum((one.free_bytes or 0) >> 30 for one in driver.gpus if one.uuid == uuid)


@contextmanager
def running_on(name: str | torch.device) -> Iterator[torch.device]:
    """Choose a device, and set torch's thread count to suit it and the usable cores."""
    device = choose_device(name)
    with using_threads(default_threads(device)):
        yield device


def describe_device(device: torch.device) -> dict[str, Any]:
    """Return the fields with which a report says what it is running on."""
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return {"device": str(device), "gpu": gpu, "threads": torch.get_num_threads()}


def describe_processor(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def keep_freed_memory() -> None:
    """Make this process keep and reuse the large blocks of memory that it frees, from now on.

    glibc hands each back to the system, so every step would pay page faults on all of its large
    tensors again.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _KEEP_FREED_MEMORY.items():
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Hand back to the system what `keep_freed_memory` has kept so far."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""Which GPUs this process may use, and whether each works."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainers.cores import usable_cores
from trainers.machine.smi import Driver, query_driver

VISIBLE = "CUDA_VISIBLE_DEVICES"
_KERNEL = [sys.executable, "-P", str(Path(__file__).with_name("kernel.py"))]
_ANSWER_SECONDS = 180  # Importing torch from a network file system can take a minute.
_LEAST_FREE_BYTES = 2**29  # Beside a CUDA context.
_CURES = {
    "no kernel image": "Install a torch that is built for this GPU",
    "too old": "Update the driver, or install a torch that is built for an older CUDA",
    "busy or unavailable": "Another process has it in exclusive mode, or it is switched off",
    "out of memory": "Other processes fill it",
}


@dataclass(frozen=True)
class Gpu:
    index: int  # As in `cuda:0`.
    id: str  # What CUDA_VISIBLE_DEVICES calls it: a number or a UUID.
    name: str | None = None
    uuid: str | None = None
    capability: str | None = None
    free_bytes: int = 0
    total_bytes: int = 0
    exclusive: bool = False  # Whether only one process at a time may use it.
    problem: str | None = None  # Why it cannot be used.

    @property
    def label(self) -> str:
        return f"cuda:{self.index}" + (f" ({self.name})" if self.name else "")


def _named_ids() -> list[str] | None:
    """What CUDA_VISIBLE_DEVICES lists, up to a mark such as `-1` or `none`. None if it is unset."""
    if VISIBLE not in os.environ:
        return None
    ids = []
    for word in map(str.strip, os.environ[VISIBLE].split(",")):
        if not (word.isdecimal() or word.startswith(("GPU-", "MIG-"))):
            break
        ids.append(word)
    return ids


def list_gpus(driver: Driver) -> list[Gpu]:
    """List the visible GPUs, untried. One that torch cannot count has its `problem` already."""
    import torch  # `doctor` reads this module where torch is broken.

    count, ids = torch.cuda.device_count(), _named_ids()
    if ids is None:
        ids = list(map(str, range(count or len(driver.gpus))))
    elif not count and not driver.gpus:
        return []  # The variable is left over, on a machine without GPUs.
    if not torch.backends.cuda.is_built():
        problem = f"torch {torch.__version__} is built without CUDA. Install a build that has it"
    elif VISIBLE in os.environ:
        problem = f"CUDA finds no such GPU. Check {VISIBLE}={os.environ[VISIBLE]}"
    else:
        problem = "CUDA does not find it, though nvidia-smi does"
    return [
        Gpu(index, one, problem=problem if index >= count else None)
        for index, one in enumerate(ids)
    ]


def with_result(gpu: Gpu, result: dict[str, Any], driver: Driver) -> Gpu:
    """Add what `run_kernel` found, and what the driver says of the same GPU."""
    gpu = replace(gpu, **result)
    # CUDA numbers GPUs by speed and the driver by bus, so a number serves only without a UUID.
    key = gpu.uuid or gpu.id
    for one in driver.gpus:
        if one.index == key or one.uuid.startswith(key):
            gpu = replace(gpu, name=gpu.name or one.name, exclusive=one.exclusive)
    if gpu.problem:
        cures = (cure for sign, cure in _CURES.items() if sign in gpu.problem)
        return replace(gpu, problem=". ".join([gpu.problem, *cures]))
    if gpu.free_bytes < _LEAST_FREE_BYTES:
        return replace(gpu, problem=f"other processes fill it: {describe_memory(gpu)}")
    return gpu


def describe_memory(gpu: Gpu) -> str:
    return f"{gpu.free_bytes / 2**30:.1f} of {gpu.total_bytes / 2**30:.1f} GiB free"


def probe_gpus(driver: Driver | None = None) -> list[Gpu]:
    """Try a kernel on each visible GPU, and read its free memory.

    Each gets a process of its own, which has ended when this returns. So no CUDA context is left
    to hold memory or an exclusive GPU, and one that hangs or crashes hides no other. Without GPUs
    no process is started.
    """
    driver = driver or query_driver()

    def probe(gpu: Gpu) -> Gpu:
        return with_result(gpu, {} if gpu.problem else _run_kernel_apart(gpu.id), driver)

    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(probe, list_gpus(driver)))


def _run_kernel_apart(gpu_id: str) -> dict[str, Any]:
    try:
        done = subprocess.run(
            _KERNEL,
            env=os.environ | {VISIBLE: gpu_id},
            capture_output=True,
            text=True,
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return {"problem": f"it did not run a kernel within {_ANSWER_SECONDS} s"}
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        said = "".join(f": {line}" for line in done.stderr.strip().splitlines()[-1:])
        return {"problem": f"a process that tried it ended with status {done.returncode}{said}"}

"""The processor, the memory and the disk space that this process may use."""

import os
import platform
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MIN_DISK_BYTES = 2**30


@dataclass(frozen=True)
class Memory:
    granted_bytes: int  # The machine's, or less in a container or a Slurm job.
    available_bytes: int


@dataclass(frozen=True)
class Disk:
    folder: str
    free_bytes: int
    problem: str | None


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limit of each cgroup, v1 or v2, that holds this process."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for level in own, *own.parents:
            with suppress(OSError, ValueError):  # It reads `max` where there is no limit.
                yield int((_CGROUPS / controllers / level / name).read_text())


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def probe_memory() -> Memory:
    """Return the memory granted to this process, and how much of it is available.

    cgroup limits count, and so does Slurm's variable, since Slurm may enforce no cgroup.
    """
    machine, stated = psutil.virtual_memory(), os.environ.get("SLURM_MEM_PER_NODE", "")
    slurm = int(stated) * 2**20 if stated.isdecimal() else 0
    granted = min([machine.total, slurm or machine.total, *_cgroup_limits()])
    return Memory(granted, min(granted, machine.available))


def probe_disk(folder: Path) -> Disk:
    """Return the free space where `folder` is, or would be made."""
    folder = folder.absolute()
    nearest = next(one for one in (folder, *folder.parents) if os.access(one, os.F_OK))
    free, problem = shutil.disk_usage(nearest).free, None
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        problem = f"{nearest} is not a folder that you can write"
    elif free < _MIN_DISK_BYTES:
        problem = f"only {free / 2**20:,.0f} MiB are free for {folder}"
    return Disk(str(folder), free, problem)

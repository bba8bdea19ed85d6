"""Where training runs."""

import ctypes
import platform

import torch

# Settings of mallopt(3), by their numbers in malloc.h.
_KEEP_FREED_MEMORY = {-1: 2**31 - 1, -2: 2**26, -4: 0}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def keep_freed_memory() -> None:
    """Make this process reuse its large blocks, from now on.

    glibc hands each back to the system, so every step would pay page faults on all of its large
    tensors again.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _KEEP_FREED_MEMORY.items():
            ctypes.CDLL(None).mallopt(setting, value)

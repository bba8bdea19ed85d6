"""Ways in which training fails. No torch, so that the command line can name them."""

from typing import Literal, NamedTuple

# `broken`: no job could run on the device. `gpu_taken`, `memory_taken`: other processes left too
# little of the GPU, or of the host's memory. `lost`: the worker died or hung, for whatever reason.
FailureKind = Literal["broken", "gpu_taken", "memory_taken", "lost"]

TRACEBACK = "traceback.txt"  # In the folder of a job that failed.


class Failure(NamedTuple):
    """How a machine failed a job. It says nothing about the model."""

    kind: FailureKind
    cause: str


class DivergedError(RuntimeError):
    """The loss or its gradient stopped being finite."""


# How allocations fail outside torch's own GPU allocator: in cuBLAS, cuDNN, the driver, the host.
_OOM_TEXTS = ("_ALLOC_FAILED", "_ALLOCATION_FAILED", "out of memory", "can't allocate memory")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Libraries under torch raise a plain RuntimeError for that."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _OOM_TEXTS)

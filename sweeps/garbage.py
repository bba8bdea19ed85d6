"""Keeping Python's cycle collector from walking a large ledger over and over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000  # Between collections. A trial in the ledger is about a hundred objects.


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Not for training, where garbage can hold large tensors."""
    before = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)

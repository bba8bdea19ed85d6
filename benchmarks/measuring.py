"""What the benchmarks share."""

from collections.abc import Callable
from itertools import accumulate

import torch


def peak_megabytes(work: Callable[[], object], device: torch.device) -> float:
    """The most tensor memory that `work` holds at once, over what was held before it."""
    with torch.profiler.profile(profile_memory=True) as profiler:
        work()
    events = [
        event
        for event in profiler.profiler.kineto_results.events()
        if event.name() == "[memory]" and event.device_type().name.lower() == device.type
    ]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events)) / 1e6

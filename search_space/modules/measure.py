"""FLOPs counted by running a module, to check formulas against."""

from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def count_flops(function: Callable[..., object], *arguments: object) -> int:
    """Count one call. Fused CPU kernels are switched off, since torch counts them as zero."""
    counter = FlopCounterMode(display=False)
    # Gradients stay on because nn.MultiheadAttention takes a fused path without them.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), counter:
        function(*arguments)
    return counter.get_total_flops()

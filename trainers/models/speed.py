"""Timing forward passes."""

import time
from collections.abc import Sequence

import torch

from search_space.modules.encoder import build_encoder
from search_space.specs.architecture import Architecture
from trainers.models.ctc import CtcHead

_ROUNDS = 3
_PASSES = 4  # In each round. The first warms up.


@torch.no_grad()
def real_time_factors(
    architectures: Sequence[Architecture], seconds: float, device: torch.device
) -> list[float]:
    """Seconds of encoder and head per second of audio, for one utterance on one thread.

    The models take turns, and each keeps its quickest pass, so a passing disturbance harms none.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        rounds = [[_time(spec, seconds, device) for spec in architectures] for _ in range(_ROUNDS)]
    finally:
        torch.set_num_threads(threads)
    return [min(times) / seconds for times in zip(*rounds, strict=True)]


def _time(spec: Architecture, seconds: float, device: torch.device) -> float:
    assert spec.head
    encoder, head = build_encoder(spec).to(device).eval(), CtcHead(spec.head, spec.width).to(device)
    steps = round(spec.frontend.input_seconds(seconds) * spec.frontend.steps_per_second)
    inputs = torch.randn(1, steps, spec.frontend.size, device=device), torch.tensor([steps])
    times = []
    for _ in range(_PASSES):
        started = time.perf_counter()
        head(*encoder(*inputs))[0][0, 0].tolist()  # Reading a value waits for a GPU.
        times.append(time.perf_counter() - started)
    return min(times)

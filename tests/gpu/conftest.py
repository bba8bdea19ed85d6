"""Checks on a real GPU. `scripts/gpu-checks` runs them, and can rehearse them on the CPU."""

import os

import pytest
import torch


@pytest.fixture
def device():
    chosen = os.environ.get("BRANCHSWEEP_CHECK_DEVICE")
    if not chosen and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    device = torch.device(chosen or "cuda")
    yield device
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        # A fault has spoilt the CUDA context for good. xdist goes on in a new process.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)
        raise


@pytest.fixture
def cuda(device):
    if device.type != "cuda":
        pytest.skip("has no counterpart on a CPU")
    return device

"""Running an exported graph."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from branchsweep_base.errors import InputError

# onnxruntime reads this when it is imported. Without it, it reports to an outside address.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Run = Callable[..., Sequence[Tensor]]
_CPU = torch.device("cpu")


def require_onnx(purpose: str, *packages: str) -> None:
    needed = packages or ("onnx", "onnxscript", "onnxruntime")
    if missing := [name for name in needed if not find_spec(name)]:
        raise InputError(
            f"{purpose} needs {', '.join(missing)}. Install the onnx extra: "
            "pip install '.[onnx]' in a clone."
        )


def open_onnx(path: Path, device: torch.device = _CPU) -> Run:
    """Load a graph into onnxruntime, with as many threads as torch has now."""
    require_onnx(f"{path}: running it", "onnxruntime")
    import onnxruntime

    options, providers = onnxruntime.SessionOptions(), [("CPUExecutionProvider", dict[str, int]())]
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    if device.type == "cuda":
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
    refusal = InputError("this onnxruntime cannot use a GPU. Install onnxruntime-gpu, or use cpu.")
    if providers[0][0] not in onnxruntime.get_available_providers():
        raise refusal
    try:
        session = onnxruntime.InferenceSession(path, options, providers=providers)
    except Exception as error:  # Its errors share no other base.
        raise InputError(f"{path}: missing or damaged ({error}). Export it again.") from error
    if providers[0][0] not in session.get_providers():  # It falls back to the CPU by itself.
        raise refusal
    names = [one.name for one in session.get_inputs()]

    def run(*inputs: Tensor) -> list[Tensor]:
        feed = {name: one.numpy() for name, one in zip(names, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, feed)))

    return run


def open_program(path: Path) -> Run:
    """Load a `torch.export` program. Like any pickle, it can run code."""
    try:
        with path.open("rb") as file:
            return torch.export.load(file).module().requires_grad_(False)
    except Exception as error:  # A damaged archive can fail in any way.
        raise InputError(f"{path}: missing or damaged ({error}). Export it again.") from error

"""The arithmetic that a model runs in."""

import torch

from trainers.training.recipe import Precision


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """`auto` is bfloat16 on a GPU that has it in hardware, and otherwise float32."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    halved = precision == "bfloat16" or (precision == "auto" and native)
    return torch.autocast(device.type, torch.bfloat16, enabled=halved)

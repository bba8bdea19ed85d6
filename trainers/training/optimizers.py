"""Muon for the blocks' matrices, and AdamW for everything else."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from trainers.models.recognizer import Recognizer
from trainers.training.recipe import Recipe


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of wide matrices (N, rows, columns) close to 1.

    Five steps of the quintic Newton-Schulz iteration, with the coefficients of Jordan et al.
    """
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw`, but in float32: CPUs are slow at bfloat16.

    Matrices of one shape are orthogonalised together. One without a gradient, as in a skipped
    branch, is left alone.
    """

    def __init__(self, params: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["velocity"] = torch.zeros_like(weight)
                state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                nesterov = weight.grad.lerp(state["velocity"], group["momentum"])
                tall = weight.shape[0] > weight.shape[1]
                wide = (weight.T, nesterov.T) if tall else (weight, nesterov)
                by_shape[wide[0].shape].append(wide)
            for (_, columns), pairs in by_shape.items():
                updates = orthogonalize(torch.stack([direction for _, direction in pairs]))
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    # Sized like AdamW's updates, so one learning rate serves both.
                    weight.add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)


def build_optimizers(model: Recognizer, recipe: Recipe) -> list[Optimizer]:
    linears = [
        module.weight
        for module in model.encoder.blocks.modules()
        if isinstance(module, nn.Linear) and min(module.weight.shape) > 1
    ]
    matrices = list(dict.fromkeys(linears))  # A user's block may tie weights.
    taken = set(matrices)
    rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in rest if weight.dim() > 1]},
        {"params": [weight for weight in rest if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    adamw = AdamW(groups, recipe.lr, (0.9, 0.98), weight_decay=recipe.weight_decay, fused=True)
    return [adamw, Muon(matrices, recipe.lr, recipe.weight_decay)] if matrices else [adamw]

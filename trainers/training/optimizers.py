"""Muon for hidden matrices, and AdamW for everything else."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from trainers.models.backbone import Backbone
from trainers.training.recipe import Recipe

_MOMENTUM = 0.95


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

    A convolution's kernel counts as a matrix with a row for each output channel. Matrices of one
    shape are orthogonalised together. One without a gradient (a skipped branch's) is left alone.
    """

    def __init__(self, params: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": _MOMENTUM})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
                    if not self.state[weight]:
                        self.state[weight]["velocity"] = torch.zeros_like(weight)
            for weights in by_shape.values():
                self._update(weights, group["lr"], group["weight_decay"], group["momentum"])

    def _update(self, weights: list[Any], lr: float, weight_decay: float, momentum: float) -> None:
        gradients = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        nesterov = torch.stack(torch._foreach_lerp(gradients, velocities, momentum))
        matrices = nesterov.flatten(2)
        _, rows, columns = matrices.shape
        updates = orthogonalize(matrices.mT).mT if rows > columns else orthogonalize(matrices)
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        # Sized like AdamW's updates, so one learning rate serves both.
        size = lr * 0.2 * max(rows, columns) ** 0.5
        torch._foreach_add_(weights, updates.reshape(nesterov.shape).unbind(), alpha=-size)


def _hidden_matrices(model: Backbone) -> list[Tensor]:
    """Hidden weights that mix many channels. Depthwise kernels and scorers do not."""
    decoder = [module for name, module in model.named_modules() if name == "head.hidden"]
    found = [
        module.weight
        for part in (model.encoder.stem, model.encoder.blocks, *decoder)
        for module in part.modules()
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d)
        and isinstance(module.weight, nn.Parameter)
        and min(module.weight.shape[:2]) > 1
    ]
    return list(dict.fromkeys(found))  # A user's block may tie weights.


def build_optimizers(model: Backbone, recipe: Recipe) -> list[Optimizer]:
    matrices = _hidden_matrices(model) if recipe.optimizer == "muon" else []
    taken = set(matrices)
    rest = [weight for weight in model.parameters() if weight.requires_grad and weight not in taken]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in rest if weight.dim() > 1]},
        {"params": [weight for weight in rest if weight.dim() <= 1], "weight_decay": 0.0},
    ]
    adamw = AdamW(groups, recipe.lr, (0.9, 0.98), weight_decay=recipe.weight_decay, fused=True)
    return [adamw, Muon(matrices, recipe.lr, recipe.weight_decay)] if matrices else [adamw]

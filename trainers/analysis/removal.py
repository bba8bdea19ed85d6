"""Error rates and FLOPs when layers lose their attention, without retraining."""

import copy
from collections.abc import Callable, Collection, Sequence
from itertools import compress, count
from typing import TypeVar

import torch
from torch import Tensor, nn

from search_space.cost import DEFAULT_SECONDS, cost, layer_cost
from search_space.modules.attention import ATTENTIONS
from search_space.modules.context import Context
from search_space.specs.architecture import Architecture, Mode
from search_space.specs.layers import ParallelLayer, WithAttention
from trainers.analysis.recording import NotApplicable, why_no_attention
from trainers.analysis.report import AttentionRemoval, LayerRemoval, Removal
from trainers.models.backbone import Backbone
from trainers.scoring.decoding import score

Model = TypeVar("Model", bound=Backbone)
Layers = tuple[int, ...]


class _Zeros(nn.Module):
    def forward(self, frames: Tensor, context: Context) -> Tensor:
        return torch.zeros_like(frames)


def removed_in(spec: Architecture, mode: Mode) -> Layers:
    return tuple(compress(count(), spec.replace(mode=mode).attention_removed))


def without_attention(model: Model, removed: Collection[int]) -> Model:
    """Return a copy without attention in the `removed` layers, sharing the model's weights.

    `model` has all its branches. A parallel layer runs as it does under branch dropout. In any
    other, attention gives zeros.
    """
    pruned = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    layers = list(enumerate(model.architecture.layers))
    parallel = [index in removed and isinstance(layer, ParallelLayer) for index, layer in layers]
    pruned.encoder.remove_attention(parallel)
    for index in removed:
        block = pruned.encoder.blocks[index]
        for name, module in list(block.named_modules()):
            if isinstance(module, tuple(ATTENTIONS.values())):
                block.set_submodule(name, _Zeros())
    return pruned


def flops_without(spec: Architecture, removed: Collection[int]) -> int:
    """Return the FLOPs of what `without_attention` runs, head included."""
    whole = cost(spec.replace(mode="full"))
    flops, size = whole.total_flops, (whole.frames, spec.width)
    for index in removed:
        layer = spec.layers[index]
        assert isinstance(layer, WithAttention)
        if isinstance(layer, ParallelLayer):
            rest = layer_cost(layer.without_attention(), *size, spec.chunking).flops
        else:
            own = layer.own_frames(whole.frames), spec.width
            rest = layer.cost(*own).flops - layer.attention_cost(*own).flops
        flops += rest - whole.layers[index].flops
    return flops


def measure_removal(
    spec: Architecture,
    references: Sequence[str],
    decode: Callable[[Layers], list[str]],
    mixed: bool = False,
) -> AttentionRemoval:
    """Score the model without each layer's attention. `decode` takes the layers to remove."""
    removable = tuple(i for i, layer in enumerate(spec.layers) if layer.attends)
    if not removable:
        raise NotApplicable("no layer has built-in attention")

    def without(removed: Layers) -> Removal:
        rates = score(list(references), decode(removed), mixed)
        return Removal(removed=removed, gflops=flops_without(spec, removed) / 1e9, **dict(rates))

    layers = (
        LayerRemoval(layer=index, alone=without((index,)))
        if index in removable
        else LayerRemoval(layer=index, reason=why_no_attention(layer))
        for index, layer in enumerate(spec.layers)
    )
    return AttentionRemoval(
        audio_seconds=DEFAULT_SECONDS,
        full=without(()),
        layers=tuple(layers),
        altogether=without(removable),
        cgmlp_only=without(removed_in(spec, "cgmlp_only")) if "cgmlp_only" in spec.modes else None,
    )

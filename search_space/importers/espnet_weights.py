"""ESPnet's names for the weights of our modules."""

import torch
from torch import Tensor

from search_space.importers.names import (
    CONVOLUTION,
    Names,
    inside,
    nested,
    normed,
    transformer_layer,
    translate,
)
from search_space.specs import layers
from search_space.specs.architecture import Architecture

_ATTENTION = {
    "query": "linear_q",
    "key": "linear_k",
    "value": "linear_v",
    "output": "linear_out",
    "position": "linear_pos",
    "content_bias": "pos_bias_u",
    "position_bias": "pos_bias_v",
}
_FASTFORMER = {
    "query": "query",
    "key": "key",
    "query_score": "query_att",
    "key_score": "key_att",
    "output": "transform",
}
_CGMLP = {
    "expand": "channel_proj1.0",
    "gate_norm": "csgu.norm",
    "gate_conv": "csgu.conv",
    "output": "channel_proj2",
}
_FEED_FORWARD = {"expand": "w_1", "output": "w_2"}
_MERGE = {
    "mix.branch.output": "merge_proj",
    "mix.branch.merge.output": "merge_proj",
    "mix.branch.merge.conv": "depthwise_conv_fusion",
    "mix.branch.merge.attention_score.pool": "pooling_proj1",
    "mix.branch.merge.attention_score.score": "weight_proj1",
    "mix.branch.merge.cgmlp_score.pool": "pooling_proj2",
    "mix.branch.merge.cgmlp_score.score": "weight_proj2",
}


def _layer_names(layer: layers.Layer) -> Names:
    if isinstance(layer, layers.TransformerLayer):
        attention = inside("self_attn", _ATTENTION)
        feed_forward = inside("feed_forward", _FEED_FORWARD)
        return transformer_layer(layer, attention, feed_forward, norms=("norm1", "norm2"))
    fast = isinstance(layer, layers.WithAttention) and layer.attention == "fastformer"
    return {
        **normed("macaron.branch", "norm_ff_macaron", "feed_forward_macaron", _FEED_FORWARD),
        **normed("attention.branch", "norm_mha", "self_attn", _ATTENTION),
        **normed("convolution.branch", "norm_conv", "conv_module", CONVOLUTION),
        **normed("mix.branch.attention", "norm_mha", "attn", _FASTFORMER if fast else _ATTENTION),
        **normed("mix.branch.cgmlp", "norm_mlp", "cgmlp", _CGMLP),
        **_MERGE,
        **normed("feed_forward.branch", "norm_ff", "feed_forward", _FEED_FORWARD),
        "norm": "norm_final",
    }


def espnet_names(architecture: Architecture) -> Names:
    names = {"stem.output": "embed.out.0", "final_norm": "after_norm"}
    for index in range(len(architecture.stem.windows)):
        names[f"stem.convs.{index}"] = f"embed.conv.{2 * index}"  # A ReLU follows each.
    if architecture.stem.kind == "linear":
        names = {"stem.output": "embed.0", "stem.norm": "embed.1", "final_norm": "after_norm"}
    for index, layer in enumerate(architecture.layers):
        names |= nested(f"blocks.{index}", f"encoders.{index}", _layer_names(layer))
    return names


def espnet_state(state: dict[str, Tensor], architecture: Architecture) -> dict[str, Tensor]:
    """Return our encoder's tensors, with the names and shapes of ESPnet's."""
    names, theirs = espnet_names(architecture), {}
    if architecture.stem.rate == 8:  # In release 202511, only this stem's output is not in a list.
        names["stem.output"] = "embed.out"
    for own, tensor in state.items():
        name = translate(own, names)
        # Our projections are their convolutions with a kernel of 1.
        theirs[name] = tensor[..., None] if "pointwise" in name and tensor.dim() == 2 else tensor
        if name.endswith(".running_mean"):
            theirs[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    return theirs

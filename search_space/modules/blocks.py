"""Each block, assembled from branches. Adding a block takes a spec and one function here."""

from dataclasses import dataclass
from functools import singledispatch

from torch import nn

from search_space.modules import merges
from search_space.modules.attention import ATTENTIONS
from search_space.modules.branches import Cgmlp, ConformerConvolution, FeedForward
from search_space.modules.primitives import LayerNorm, Linear, MaskedBatchNorm
from search_space.modules.wiring import Chain, Parallel, Residual
from search_space.specs import layers


@dataclass(frozen=True)
class Parts:
    """A factory for the pieces that blocks share, with the whole model's settings."""

    width: int
    eps: float
    dropout: float

    def norm(self) -> nn.Module:
        return LayerNorm(self.width, eps=self.eps)

    def normed(self, body: nn.Module) -> nn.Module:
        return Chain(norm=self.norm(), body=body)

    def residual(
        self, layer: layers.ResidualLayer, branch: nn.Module, scale: float = 1
    ) -> Residual:
        survival = 1 - layer.stochastic_depth
        return Residual(branch, scale=scale, dropout=self.dropout, survival=survival)

    def attention(self, layer: layers.WithAttention, *, bias: bool = True) -> nn.Module:
        attention = ATTENTIONS[layer.attention]
        sizes = {"inner": layer.attention_channels(self.width)} if layer.head_size else {}
        return attention(self.width, layer.heads, key_bias=layer.key_bias, bias=bias, **sizes)

    def cgmlp(self, layer: layers.WithCgmlp) -> nn.Module:
        units = layer.hidden_units(self.width)
        return Cgmlp(self.width, units, layer.kernel, eps=self.eps, dropout=self.dropout)

    def feed_forward(self, units: int, activation: str, *, bias: bool = True) -> nn.Module:
        return FeedForward(
            self.width, units, activation=activation, dropout=self.dropout, bias=bias
        )


@singledispatch
def build_block(layer: layers.Layer, parts: Parts) -> nn.Module:
    """Build the module for a layer. It maps (frames, context) to frames."""
    raise NotImplementedError(f"no module is registered for block '{layer.block}'")


def _branchformer(layer: layers.ResidualLayer, parts: Parts, branch: nn.Module) -> nn.Module:
    return Chain(mix=parts.residual(layer, branch), norm=parts.norm())


@build_block.register
def _attention(layer: layers.AttentionLayer, parts: Parts) -> nn.Module:
    attention = parts.normed(parts.attention(layer))
    output = Linear(parts.width, parts.width) if layer.merge_projection else None
    return _branchformer(layer, parts, Chain(attention=attention, output=output))


@build_block.register
def _cgmlp(layer: layers.CgmlpLayer, parts: Parts) -> nn.Module:
    cgmlp = parts.normed(parts.cgmlp(layer))
    output = Linear(parts.width, parts.width) if layer.merge_projection else None
    return _branchformer(layer, parts, Chain(cgmlp=cgmlp, output=output))


def _parallel(layer: layers.ParallelLayer, parts: Parts, merge: merges.Merge) -> nn.Module:
    attention, cgmlp = parts.normed(parts.attention(layer)), parts.normed(parts.cgmlp(layer))
    return _branchformer(layer, parts, Parallel(attention, cgmlp, merge, layer.branch_dropout))


@build_block.register
def _concat(layer: layers.ConcatLayer, parts: Parts) -> nn.Module:
    return _parallel(layer, parts, merges.ConcatMerge(parts.width))


@build_block.register
def _weighted(layer: layers.WeightedLayer, parts: Parts) -> nn.Module:
    return _parallel(layer, parts, merges.WeightedMerge(parts.width))


@build_block.register
def _fixed(layer: layers.FixedLayer, parts: Parts) -> nn.Module:
    return _parallel(layer, parts, merges.FixedMerge(parts.width, layer.cgmlp_weight))


def _between_feed_forwards(
    layer: layers.ConformerLayer | layers.EBranchformerLayer,
    parts: Parts,
    units: int,
    *,
    bias: bool,
    has_norm: bool = True,
    **middle: nn.Module | None,
) -> nn.Module:
    def feed_forward() -> nn.Module | None:
        if not layer.feed_forward:
            return None
        branch = parts.normed(parts.feed_forward(units, layer.activation, bias=bias))
        return parts.residual(layer, branch, scale=0.5 if layer.macaron else 1)

    macaron = feed_forward() if layer.macaron else None
    return Chain(
        macaron=macaron,
        **middle,
        feed_forward=feed_forward(),
        norm=parts.norm() if has_norm else None,
    )


@build_block.register
def _conformer(layer: layers.ConformerLayer, parts: Parts) -> nn.Module:
    norm = MaskedBatchNorm(parts.width) if layer.conv_norm == "batch" else parts.norm()
    conv = ConformerConvolution(
        parts.width, layer.kernel, norm=norm, activation=layer.activation, bias=layer.conv_bias
    )
    attention = parts.attention(layer, bias=layer.linear_bias) if layer.self_attention else None
    return _between_feed_forwards(
        layer,
        parts,
        layer.hidden_units(parts.width),
        bias=layer.linear_bias,
        attention=attention and parts.residual(layer, parts.normed(attention)),
        convolution=parts.residual(layer, parts.normed(conv)) if layer.convolution else None,
        has_norm=layer.convolution,
    )


@build_block.register
def _e_branchformer(layer: layers.EBranchformerLayer, parts: Parts) -> nn.Module:
    attention, cgmlp = parts.normed(parts.attention(layer)), parts.normed(parts.cgmlp(layer))
    both = Parallel(attention, cgmlp, merges.ConvolutionMerge(parts.width, layer.merge_kernel))
    if not layer.feed_forward:
        return _branchformer(layer, parts, both)
    units = layer.feed_forward_units(parts.width)
    return _between_feed_forwards(layer, parts, units, bias=True, mix=parts.residual(layer, both))


@build_block.register
def _transformer(layer: layers.TransformerLayer, parts: Parts) -> nn.Module:
    attention = parts.attention(layer) if layer.self_attention else None
    units = layer.hidden_units(parts.width)
    feed_forward = parts.feed_forward(units, layer.activation) if layer.feed_forward else None
    if layer.norm == "pre":
        return Chain(
            attention=attention and parts.residual(layer, parts.normed(attention)),
            feed_forward=feed_forward and parts.residual(layer, parts.normed(feed_forward)),
        )
    return Chain(
        attention=attention and parts.residual(layer, attention),
        attention_norm=parts.norm(),
        feed_forward=feed_forward and parts.residual(layer, feed_forward),
        feed_forward_norm=parts.norm(),
    )

"""The global branches: relative or absolute self-attention, Fastformer and summary mixing."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_space.modules.context import Context, sinusoids

_LEGACY_TABLE = 5000  # Rows.
_HEAD_ALIGNMENT = 8  # In bfloat16, fused kernels take only multiples of this.


def split_heads(frames: Tensor, heads: int) -> Tensor:
    """(..., T, D) -> (..., H, T, K)"""
    return frames.unflatten(-1, (heads, -1)).transpose(-2, -3)


def join_heads(frames: Tensor) -> Tensor:
    """(B, H, T, K) -> (B, T, D)"""
    return frames.transpose(1, 2).flatten(2)


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *, causal: bool = False
) -> Tensor:
    """Run `F.scaled_dot_product_attention`, on a GPU's fused kernels whatever the head size."""
    if not query.is_cuda:
        return F.scaled_dot_product_attention(query, key, value, bias, is_causal=causal)
    size, uses_cudnn = query.shape[-1], torch.backends.cuda.cudnn_sdp_enabled()
    if missing := -size % _HEAD_ALIGNMENT:  # Zeros add nothing to the products.
        query, key, value = (F.pad(one, (0, missing)) for one in (query, key, value))
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would build a plan for every new length.
    try:
        attended = F.scaled_dot_product_attention(
            query, key, value, bias, is_causal=causal, scale=size**-0.5
        )
    finally:
        torch.backends.cuda.enable_cudnn_sdp(uses_cudnn)
    return attended[..., :size] if missing else attended


def _weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    return ((query * query.shape[-1] ** -0.5) @ key.mT).add_(bias).softmax(dim=-1)


class SelfAttention(nn.Module):
    """Scaled dot-product attention. It relies on positions that were added to the frames."""

    def __init__(
        self, width: int, heads: int, *, key_bias: bool, bias: bool = True, inner: int | None = None
    ) -> None:
        """`inner` is the channels of all heads together, by default the width."""
        super().__init__()
        self.heads, inner = heads, inner or width
        self.query = nn.Linear(width, inner, bias=bias)
        self.key = nn.Linear(width, inner, bias=bias and key_bias)
        self.value = nn.Linear(width, inner, bias=bias)
        self.output = nn.Linear(inner, width, bias=bias)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        query, key, value = (split_heads(one, self.heads) for one in self._project(frames))
        key, value = context.with_past(self.key, key), context.with_past(self.value, value)
        return self.output(join_heads(self.attend(query, key, value, context)))

    def _project(self, frames: Tensor) -> Sequence[Tensor]:
        """Return queries, keys and values.

        Training on a GPU computes them in one product, which halves the kernel launches.
        """
        layers = self.query, self.key, self.value
        if not (frames.is_cuda and self.training):
            return [layer(frames) for layer in layers]
        weight, bias = torch.cat([layer.weight for layer in layers]), None
        if self.query.bias is not None:
            key_bias = torch.zeros_like(self.query.bias) if self.key.bias is None else self.key.bias
            bias = torch.cat([self.query.bias, key_bias, self.value.bias])
        return F.linear(frames, weight, bias).chunk(3, dim=-1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, context: Context) -> Tensor:
        return fused_attention(query, key, value, context.attention_penalty(query))

    def query_and_bias(self, query: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Return the queries to multiply by the keys, and the bias to add to the scaled scores."""
        return query, context.attention_penalty(query)

    def attention_map(self, frames: Tensor, context: Context) -> Tensor:
        """Return the attention weights (B, H, T, T), which the fused kernels never store."""
        query, key = (split_heads(layer(frames), self.heads) for layer in (self.query, self.key))
        query, bias = self.query_and_bias(query, context)
        return _weights(query, key, bias)


class RelativeAttention(SelfAttention):
    """Transformer-XL attention (Dai et al., 2019), which also scores each key by its offset."""

    def __init__(
        self, width: int, heads: int, *, key_bias: bool, bias: bool = True, inner: int | None = None
    ) -> None:
        inner = inner or width
        super().__init__(width, heads, key_bias=key_bias, bias=bias, inner=inner)
        self.position = nn.Linear(width, inner, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, inner // heads))
        self.position_bias = nn.Parameter(torch.zeros(heads, inner // heads))

    def query_and_bias(self, query: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        scale = query.shape[-1] ** -0.5
        offsets = split_heads(context.project_offsets(self.position), self.heads)  # (H, O, K)
        by_offset = torch.einsum(
            "bhtk,hok->hbto", (query + self.position_bias[:, None]) * scale, offsets
        )
        bias = context.attention_penalty(by_offset) + _offsets_to_keys(by_offset)
        return query + self.content_bias[:, None].to(query.dtype), bias

    def attend(self, query: Tensor, key: Tensor, value: Tensor, context: Context) -> Tensor:
        query, bias = self.query_and_bias(query, context)
        # The CPU's fused kernel gives no gradient for a bias, and what replaces it is slow.
        if query.is_cuda or not bias.requires_grad:
            return fused_attention(query, key, value, bias)
        return _weights(query, key, bias) @ value


def _offsets_to_keys(scores: Tensor) -> Tensor:
    """(H, B, T, T+S-1) -> (B, H, T, S), without a copy. The T queries are the last of the S keys.

    Column c holds the offset S-1-c, so query i finds key j in column T-1-i+j: each row starts one
    column further left than the row above.
    """
    heads, batch, size, offsets = scores.shape
    if torch.compiler.is_exporting():  # Other runtimes have no strides.
        queries, keys = (torch.arange(n, device=scores.device) for n in (size, offsets - size + 1))
        columns = size - 1 - queries[:, None] + keys
        return scores.transpose(0, 1).gather(3, columns.expand(batch, heads, -1, -1))
    strides = (size * offsets, batch * size * offsets, offsets - 1, 1)
    return scores.contiguous().as_strided(
        (batch, heads, size, offsets - size + 1), strides, size - 1
    )


class LegacyRelativeAttention(RelativeAttention):
    """ESPnet's first relative attention, as it acts on an utterance alone.

    It scores L positions, the last of a table, and shifts them by reshaping. So a query finds its
    earlier keys in its own row, nothing for the next key, and the rest in the row below.
    """

    def query_and_bias(self, query: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        batch, heads, size, channels = query.shape
        steps = torch.arange(size, device=query.device)
        table = sinusoids(_LEGACY_TABLE - 1 - steps, self.position.in_features).to(query.dtype)
        positions = split_heads(self.position(table), heads)  # (H, T, K)
        scores = ((query + self.position_bias[:, None]) * channels**-0.5).to(
            query.dtype
        ) @ positions.mT
        ahead = steps - steps[:, None]  # (query, key)
        lengths = context.valid.sum(dim=1)[:, None, None]
        own = (lengths - 1 + ahead).minimum(lengths - 1).clamp(min=0) + size * steps[:, None]
        below = ahead - 2 + size * (steps[:, None] + 1)
        places = torch.where(ahead > 1, below, own).flatten(1)[:, None].expand(batch, heads, -1)
        shifted = scores.flatten(2).gather(2, places).view_as(scores) * (ahead != 1)
        bias = context.attention_penalty(shifted) + shifted
        return query + self.content_bias[:, None].to(query.dtype), bias


class Fastformer(nn.Module):
    """Additive attention in linear time (Wu et al., 2021), with the queries as the values."""

    def __init__(self, width: int, heads: int, *, key_bias: bool, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=bias)
        self.key = nn.Linear(width, width, bias=bias and key_bias)
        self.query_score = nn.Linear(width, heads, bias=bias)
        self.key_score = nn.Linear(width, heads, bias=bias)
        self.output = nn.Linear(width, width, bias=bias)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        query = self.query(frames)
        key = self.key(frames) * self._pool(query, self.query_score, context)
        return self.output(query * self._pool(key, self.key_score, context)) + query

    def _pool(self, frames: Tensor, score: nn.Module, context: Context) -> Tensor:
        """(B, T, D) -> (B, 1 or T, D), a weighted mean over time for each head."""
        split = split_heads(frames, self.heads)
        return join_heads(context.pool(score, score(frames).mT * split.shape[-1] ** -0.5, split))


class _GroupedLinear(nn.Linear):
    """A square projection of each group of channels by itself: (B, T, D) -> (B, H, T, K)."""

    def __init__(self, width: int, groups: int, *, bias: bool) -> None:
        super().__init__(width // groups, width, bias=bias)
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.unflatten(0, (self.groups, -1))
        output = torch.einsum("bthi,hoi->bhto", input.unflatten(-1, (self.groups, -1)), weight)
        return output if self.bias is None else output + self.bias.view(self.groups, 1, -1)


class SummaryMixing(nn.Module):
    """h(t) = c(f(x(t)), the mean of s(x) over time), as in Parcollet et al. (2023).

    Each of f, s and c is one projection and a GELU.
    """

    def __init__(self, width: int, heads: int, *, key_bias: bool, bias: bool = True) -> None:
        super().__init__()
        self.local = _GroupedLinear(width, heads, bias=bias)
        self.summary = _GroupedLinear(width, heads, bias=bias)
        # The two halves of c.
        self.from_summary = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=bias)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        local, summaries = F.gelu(self.local(frames)), F.gelu(self.summary(frames))
        mean = context.pool(self, torch.zeros_like(summaries[..., 0]), summaries)
        return F.gelu(self.output(join_heads(local)) + self.from_summary(join_heads(mean)))


ATTENTIONS = {
    "relative": RelativeAttention,
    "legacy_relative": LegacyRelativeAttention,
    "absolute": SelfAttention,
    "fastformer": Fastformer,
    "summary": SummaryMixing,
}

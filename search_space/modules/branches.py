"""The local branches: cgMLP, the Conformer's convolution, and the feed-forward network."""

import torch.nn.functional as F
from torch import Tensor, nn

from search_space.modules.context import Context
from search_space.modules.primitives import ACTIVATIONS, DepthwiseConv, Dropout, LayerNorm


class Cgmlp(nn.Module):
    """An MLP in which one half of the hidden units gates the other (Sakuma et al., 2021)."""

    def __init__(self, width: int, units: int, kernel: int, *, eps: float, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, units)
        self.gate_norm = LayerNorm(units // 2, eps=eps)
        self.gate_conv = DepthwiseConv(units // 2, kernel)
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(units // 2, width)
        # The gate starts open, so the branch begins as a plain MLP (Liu et al., 2021).
        nn.init.normal_(self.gate_conv.weight, std=1e-6)
        assert self.gate_conv.bias is not None
        nn.init.ones_(self.gate_conv.bias)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        content, gate = F.gelu(self.expand(frames)).chunk(2, dim=-1)
        gate = self.gate_conv(self.gate_norm(gate), context)
        return self.output(self.dropout(content * gate))


class ConformerConvolution(nn.Module):
    def __init__(
        self, width: int, kernel: int, *, norm: nn.Module, activation: str, bias: bool = True
    ) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width, bias=bias)
        self.conv = DepthwiseConv(width, kernel, bias=bias)
        self.norm = norm
        self.activation = ACTIVATIONS[activation]()
        self.output = nn.Linear(width, width, bias=bias)

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        mixed = self.conv(F.glu(self.expand(frames)), context)
        return self.output(self.activation(self.norm(mixed, context)))


class FeedForward(nn.Module):
    def __init__(
        self, width: int, units: int, *, activation: str, dropout: float, bias: bool = True
    ) -> None:
        super().__init__()
        self.expand = nn.Linear(width, units, bias=bias)
        self.activation = ACTIVATIONS[activation]()
        self.dropout = Dropout(dropout)
        self.output = nn.Linear(units, width, bias=bias)

    def forward(self, frames: Tensor, context: Context | None = None) -> Tensor:
        return self.output(self.dropout(self.activation(self.expand(frames))))

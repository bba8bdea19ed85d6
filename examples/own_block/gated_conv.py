"""A block of your own. Check it with: branchsweep check-block gated_conv.py"""

import torch.nn.functional as F
from torch import Tensor, nn

from branchsweep import Context, register_block


class GatedConv(nn.Module):
    """A dilated convolution with a gated linear unit (Dauphin et al., 2017).

    `kernel` and `dilation` become keys that a space can search. `dropout` is the recipe's.
    """

    def __init__(self, width: int, kernel: int = 5, dilation: int = 1, dropout: float = 0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv1d(width, 2 * width, kernel, dilation=dilation, padding="same")
        self.output = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.final_norm = nn.LayerNorm(width)
        # The built-in blocks start close to the identity, so do the same for a fair comparison.
        self.output.weight.data *= 0.05

    def forward(self, frames: Tensor, context: Context) -> Tensor:
        # frames: (batch, time, width). Padding must be zero before anything mixes across time.
        mixed = self.conv(context.zero_padding(self.norm(frames)).mT).mT
        return self.final_norm(frames + self.dropout(self.output(F.glu(mixed))))


register_block("gated_conv", GatedConv, symbol="G")

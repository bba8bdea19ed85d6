"""The CTC head, its loss and greedy decoding."""

from collections.abc import Sequence
from itertools import chain, groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from search_space.specs.head import Head
from trainers.data.tokens import BLANK
from trainers.data.transfer import send


class CtcHead(nn.Module):
    def __init__(self, spec: Head, width: int) -> None:
        super().__init__()
        self.spec = spec
        self.output = nn.Linear(width, spec.tokens * spec.outputs_per_frame)

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) -> log-probabilities (B, T * outputs_per_frame, tokens), and their lengths."""
        logits = self.output(frames).view(len(frames), -1, self.spec.tokens)
        return logits.float().log_softmax(dim=-1), lengths * self.spec.outputs_per_frame

    def start_at_prior(self, targets: Sequence[Sequence[int]], num_frames: int) -> None:
        """Set the bias to the log of how often each token, and the blank, must be emitted."""
        ids = torch.tensor(list(chain.from_iterable(targets)), dtype=torch.long)
        counts = torch.bincount(ids, minlength=self.spec.tokens) + 1.0
        counts[BLANK] += num_frames * self.spec.outputs_per_frame - len(ids)
        with torch.no_grad():
            self.output.bias.copy_(
                (counts / counts.sum()).log().repeat(self.spec.outputs_per_frame)
            )


def ctc_loss(log_probs: Tensor, lengths: Tensor, targets: Sequence[Sequence[int]]) -> Tensor:
    """Summed over the batch. A target that does not fit gives infinity, never a hidden zero."""
    ids = torch.tensor(list(chain.from_iterable(targets)), dtype=torch.long)
    counts = torch.tensor([len(target) for target in targets])
    by_time = log_probs.transpose(0, 1)
    return F.ctc_loss(by_time, send(ids, by_time.device), lengths, counts, BLANK, reduction="sum")


def greedy_decode(log_probs: Tensor, lengths: Tensor) -> list[list[int]]:
    paths = zip(log_probs.argmax(dim=-1).tolist(), lengths.tolist(), strict=True)
    return [[token for token, _ in groupby(path[:end]) if token != BLANK] for path, end in paths]

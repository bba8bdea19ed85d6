"""A transducer (Graves, 2012) with a stateless predictor (Ghodsi et al., 2020)."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import rnnt_loss

from branchsweep_base.errors import InputError
from search_space.modules.primitives import Dropout
from search_space.specs.head import Head
from trainers.data.tokens import BLANK
from trainers.data.transfer import to_device
from trainers.models.heads.ctc import CtcHead, Emission, Targets, log_prior, pad_targets, tokens_of
from trainers.models.heads.transducer_search import MAX_TOKENS_PER_FRAME, transducer_search

MAX_LOGITS = 2**31 - 1  # In one call of torchaudio's loss, which indexes them with 32 bits.
GROUP_LOGITS = 2**28  # A batch's loss is taken in groups of this size: 1 GiB each.


class TransducerHead(CtcHead):
    """A transducer's predictor and joiner, with a CTC layer.

    The predictor sums an embedding for each of the last `context` tokens, by its position. The CTC
    layer is an auxiliary loss, which decoding does not use.
    """

    def __init__(self, spec: Head, width: int, dropout: float) -> None:
        super().__init__(spec, width)
        assert spec.decoder
        self.decoder = decoder = spec.decoder
        self.embedding = nn.Embedding(decoder.context * spec.tokens, decoder.width)
        nn.init.normal_(self.embedding.weight, std=0.5 * decoder.context**-0.5)
        self.hidden = nn.Linear(width, decoder.width)
        self.dropout = Dropout(dropout)
        self.scores = nn.Linear(decoder.width, spec.tokens)

    def start_at_prior(self, targets: Targets, num_frames: int) -> None:
        super().start_at_prior(targets, num_frames)
        self.scores.bias.data.copy_(log_prior(targets, self.spec.tokens, num_frames))

    def join(self, projected: Tensor, last_tokens: Tensor) -> Tensor:
        """Return logits, from projected frames (..., D) and the last tokens (..., context)."""
        predicted = self.predict(last_tokens).to(projected.dtype)
        return self.scores(F.relu(projected + predicted)).float()

    def predict(self, last_tokens: Tensor) -> Tensor:
        offsets = torch.arange(last_tokens.shape[-1], device=last_tokens.device) * self.spec.tokens
        return self.dropout(self.embedding(last_tokens + offsets).sum(dim=-2))

    def loss(self, frames: Tensor, lengths: Tensor, targets: Targets) -> Tensor:
        first, *others = (
            self._transducer_loss(frames[rows], lengths[rows], targets[rows])
            for rows in self._groups(lengths.tolist(), targets)
        )
        total = sum(others, first)
        return total.lerp(super().loss(frames, lengths, targets), self.decoder.ctc_weight)

    def _groups(self, lengths: list[int], targets: Targets) -> Iterator[slice]:
        """Split a batch into runs of rows whose logits (B, T, U + 1, V) fit `GROUP_LOGITS`."""
        per_row = max(lengths) * (max(map(len, targets)) + 1) * self.spec.tokens
        for length, target in zip(lengths, targets, strict=True):
            if length * (len(target) + 1) * self.spec.tokens > MAX_LOGITS:
                raise InputError(
                    f"an utterance of {length:,} frames and {len(target):,} tokens is too long for "
                    f"a transducer with {self.spec.tokens:,} tokens. Lower data.max_seconds."
                )
        size = max(1, GROUP_LOGITS // max(1, per_row))
        return (slice(start, start + size) for start in range(0, len(targets), size))

    def _transducer_loss(self, frames: Tensor, lengths: Tensor, targets: Targets) -> Tensor:
        context, device = self.decoder.context, frames.device
        tokens = to_device(pad_targets(targets, before=context, after=0), device)
        projected = self.hidden(frames[:, : int(lengths.max())])
        logits = self.join(projected[:, :, None], tokens.unfold(1, context, 1)[:, None])
        # torchaudio cannot take an empty transcript, whose one path is all blanks.
        counts = torch.tensor([len(target) for target in targets])
        empty_losses = [
            -logits[row, : int(lengths[row]), 0].log_softmax(dim=-1)[:, BLANK].sum()
            for row, target in enumerate(targets)
            if not target
        ]
        total = sum(empty_losses, logits.new_zeros(()))
        if counts.any():
            if empty_losses:
                has_tokens = counts > 0
                rows = to_device(has_tokens.nonzero()[:, 0], device)
                longest = int(lengths[has_tokens].max())
                logits, tokens = logits[rows, :longest], tokens[rows]
            sizes = (to_device(one[counts > 0].int(), device) for one in (lengths, counts))
            labels = tokens[:, context:].int().contiguous()
            total = total + rnnt_loss(logits.contiguous(), labels, *sizes, BLANK, reduction="sum")
        return total

    def emit(
        self, frames: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> tuple[list[list[Emission]], Tensor]:
        """Decode greedily. Each utterance of the batch advances through its frames separately."""
        projected, rows = self.hidden(frames), torch.arange(len(frames), device=frames.device)
        context = self.decoder.context
        last_tokens = rows.new_full((len(rows), context), BLANK) if state is None else state
        positions, in_frame = torch.zeros_like(rows), torch.zeros_like(rows)
        steps = []
        # A step passes at most one frame, so the host checks only after `remaining` steps.
        while (remaining := int((lengths - positions).max())) > 0:
            for _ in range(remaining):
                active = positions < lengths
                tokens = self.join(projected[rows, positions * active], last_tokens).argmax(dim=-1)
                emits = active & (tokens != BLANK) & (in_frame < MAX_TOKENS_PER_FRAME)
                steps.append(torch.stack([tokens.where(emits, BLANK), positions], dim=1))
                shifted = torch.cat([last_tokens[:, 1:], tokens[:, None]], dim=1)
                last_tokens = shifted.where(emits[:, None], last_tokens)
                positions, in_frame = positions + ~emits, (in_frame + 1) * emits
        by_row = torch.stack(steps, dim=1).tolist() if steps else [[] for _ in range(len(rows))]
        emitted = [[Emission(*step) for step in row if step[0] != BLANK] for row in by_row]
        return emitted, last_tokens

    def decode(self, frames: Tensor, lengths: Tensor, beam: int) -> list[list[int]]:
        if beam == 1:
            return tokens_of(self.emit(frames, lengths)[0])
        return transducer_search(
            self.join, self.hidden(frames), lengths, beam, self.decoder.context
        )

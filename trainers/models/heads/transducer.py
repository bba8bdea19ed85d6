"""A transducer (Graves, 2012) with a stateless predictor (Ghodsi et al., 2020)."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import rnnt_loss

from search_space.modules.primitives import Dropout
from search_space.specs.head import Head
from trainers.data.tokens import BLANK
from trainers.data.transfer import send
from trainers.models.heads.ctc import CtcHead, Emission, Targets, log_prior, pad_targets, tokens_of

MAX_TOKENS_PER_FRAME = 8  # Only a model that is caught in a loop reaches it.


class TransducerHead(CtcHead):
    """The predictor sums an embedding for each of the last `context` tokens, by its place.

    The CTC layer is an auxiliary loss, which decoding does not use.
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

    def join(self, heard: Tensor, said: Tensor) -> Tensor:
        """Logits, from projected frames (..., D) and the last tokens (..., context)."""
        places = torch.arange(said.shape[-1], device=said.device) * self.spec.tokens
        predicted = self.dropout(self.embedding(said + places).sum(dim=-2))
        return self.scores(F.relu(heard + predicted.to(heard.dtype))).float()

    def loss(self, frames: Tensor, lengths: Tensor, targets: Targets) -> Tensor:
        context, device = self.decoder.context, frames.device
        tokens = send(pad_targets(targets, before=context, after=0), device)
        heard = self.hidden(frames[:, : int(lengths.max())])
        logits = self.join(heard[:, :, None], tokens.unfold(1, context, 1)[:, None])
        # torchaudio cannot take an empty transcript, whose one path is all blanks.
        counts = torch.tensor([len(target) for target in targets])
        silent = [
            -logits[row, : int(lengths[row]), 0].log_softmax(dim=-1)[:, BLANK].sum()
            for row, target in enumerate(targets)
            if not target
        ]
        own = sum(silent, logits.new_zeros(()))
        if counts.any():
            if silent:
                spoken = counts > 0
                rows, longest = send(spoken.nonzero()[:, 0], device), int(lengths[spoken].max())
                logits, tokens = logits[rows, :longest], tokens[rows]
            sizes = (send(one[counts > 0].int(), device) for one in (lengths, counts))
            wanted = tokens[:, context:].int().contiguous()
            own = own + rnnt_loss(logits.contiguous(), wanted, *sizes, BLANK, reduction="sum")
        return own.lerp(super().loss(frames, lengths, targets), self.decoder.ctc_weight)

    def emit(
        self, frames: Tensor, lengths: Tensor, state: Tensor | None = None
    ) -> tuple[list[list[Emission]], Tensor]:
        """Each utterance of the batch moves on at its own pace."""
        heard, rows = self.hidden(frames), torch.arange(len(frames), device=frames.device)
        said = rows.new_full((len(rows), self.decoder.context), BLANK) if state is None else state
        places, in_frame = torch.zeros_like(rows), torch.zeros_like(rows)
        emitted: list[list[Emission]] = [[] for _ in frames]
        while (active := places < lengths).any():
            tokens = self.join(heard[rows, places * active], said).argmax(dim=-1)
            speaks = active & (tokens != BLANK) & (in_frame < MAX_TOKENS_PER_FRAME)
            for row, token, place in torch.stack([rows, tokens, places], dim=1)[speaks].tolist():
                emitted[row].append(Emission(token, place))
            said = torch.cat([said[:, 1:], tokens[:, None]], dim=1).where(speaks[:, None], said)
            places, in_frame = places + ~speaks, (in_frame + 1) * speaks
        return emitted, said

    def decode(self, frames: Tensor, lengths: Tensor, beam: int) -> list[list[int]]:
        if beam == 1:
            return tokens_of(self.emit(frames, lengths)[0])
        utterances = zip(self.hidden(frames), lengths.tolist(), strict=True)
        return [self._search(heard[:length], beam) for heard, length in utterances]

    def _search(self, heard: Tensor, beam: int) -> list[int]:
        """Alignment-length synchronous (Saon et al., 2020): all have taken as many steps.

        Equal transcripts are then at the same frame, so their alignments' chances add up.
        """
        context, step = self.decoder.context, 0
        live: dict[tuple[int, ...], float] = {(): 0.0} if len(heard) else {}
        best: tuple[float, tuple[int, ...]] = -math.inf, ()
        while live and np.logaddexp.reduce(list(live.values())) > best[0]:
            said = torch.tensor([((BLANK,) * context + one)[-context:] for one in live])
            places = [step - len(one) for one in live]
            log_probs = self.join(heard[places], said.to(heard.device)).log_softmax(dim=-1)
            following: dict[tuple[int, ...], float] = {}
            for (spelled, score), row in zip(live.items(), log_probs.cpu().numpy(), strict=True):
                may_speak = len(spelled) < MAX_TOKENS_PER_FRAME * (step - len(spelled) + 1)
                for token in {BLANK, *np.argsort(-row)[: beam * may_speak].tolist()}:
                    longer, total = spelled + (token,) * (token != BLANK), score + float(row[token])
                    if step + 1 - len(longer) == len(heard):
                        best = max(best, (total, longer))
                    else:
                        following[longer] = np.logaddexp(following.get(longer, -math.inf), total)
            live = dict(sorted(following.items(), key=lambda item: -item[1])[:beam])
            step += 1
        return list(best[1])

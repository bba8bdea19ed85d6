"""Decoding a split and counting its errors."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jiwer
import torch
from torch import Tensor

from trainers.data.batches import make_batches
from trainers.data.dataset import Example
from trainers.data.splits import speaker_of
from trainers.data.text import as_characters, as_words
from trainers.data.tokens import outputs_needed
from trainers.data.transfer import BatchLoader
from trainers.jobs.errors import is_out_of_memory
from trainers.jobs.outcome import Counts, Score
from trainers.models.heads.ctc import CtcHead
from trainers.models.recognizer import Recognizer

Result = TypeVar("Result")


class Assessment(NamedTuple):
    """One utterance's hypothesis, and its share of its batch's loss: 0 if `tokens` is 0."""

    hypothesis: str
    loss: float
    tokens: int


def _by_batch(
    model: Recognizer,
    examples: Sequence[Example],
    batch_seconds: float,
    work: Callable[[list[int], Tensor, Tensor], Sequence[Result]],
) -> list[Result]:
    """Return a result for each example, in order. A batch that runs out of memory is halved."""
    results: dict[int, Result] = {}
    loader = BatchLoader(examples, model.architecture.frontend, model.device)
    batches = list(make_batches(examples, batch_seconds, frontend=model.architecture.frontend))
    while batches:
        batch = batches.pop()
        try:
            results.update(zip(batch, work(batch, *loader(batch)), strict=True))
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return [results[index] for index in range(len(examples))]


def decode_all(
    model: Recognizer, examples: Sequence[Example], batch_seconds: float, beam: int = 1
) -> list[str]:
    """Return a hypothesis for each example, in order, in the form in which it is scored."""

    def decode(batch: list[int], features: Tensor, lengths: Tensor) -> list[str]:
        return list(map(model.as_scored, model.decode(features, lengths, beam)))

    return _by_batch(model, examples, batch_seconds, decode)


@torch.no_grad()
def assess_all(
    model: Recognizer, examples: Sequence[Example], batch_seconds: float
) -> list[Assessment]:
    """Decode greedily, and take the loss of the CTC layer or the classes from the same frames.

    A transcript that the tokens cannot spell, or that does not fit its frames, has no loss.
    """
    head, tokens = model.head, model.tokens
    loss_of = partial(CtcHead.loss, head) if isinstance(head, CtcHead) else head.loss

    def target_of(example: Example, frames: int) -> list[int]:
        text = model.as_spelled(example.utterance.text)
        target = tokens.encode(text) if tokens.can_spell(text) else []
        return target if outputs_needed(target) <= frames * head.spec.outputs_per_frame else []

    def assess(batch: list[int], features: Tensor, lengths: Tensor) -> list[Assessment]:
        frames, counts = model.encode(features, lengths)
        hypotheses = [model.as_scored(tokens.decode(ids)) for ids in head.decode(frames, counts, 1)]
        counts = counts.cpu()
        targets = list(map(target_of, (examples[index] for index in batch), counts.tolist()))
        per_token = 0.0
        if rows := [row for row, target in enumerate(targets) if target]:
            loss = loss_of(frames[rows], counts[rows], [targets[row] for row in rows])
            per_token = float(loss) / sum(map(len, targets))
        pairs = zip(hypotheses, map(len, targets), strict=True)
        return [Assessment(text, per_token * count, count) for text, count in pairs]

    return _by_batch(model, examples, batch_seconds, assess)


def mean_loss(assessed: Sequence[Assessment]) -> float | None:
    """Return the loss per token, or None if no utterance has one or it is not finite."""
    loss, tokens = sum(one.loss for one in assessed), sum(one.tokens for one in assessed)
    return loss / tokens if tokens and math.isfinite(loss) else None


def score(references: list[str], hypotheses: list[str], mixed: bool = False) -> Score:
    """Pool errors over the corpus. CER counts spaces, but see `Recognizer.scores_mixed`."""
    words, characters = (
        [[split(text, mixed) for text in texts] for texts in (references, hypotheses)]
        for split in (as_words, as_characters)
    )
    return Score(wer=jiwer.wer(words[0], words[1]), cer=jiwer.cer(characters[0], characters[1]))


def count_errors(reference: str, hypothesis: str, mixed: bool = False) -> dict[str, Any]:
    """Count one utterance's words, characters and errors."""
    words = jiwer.process_words(as_words(reference, mixed), as_words(hypothesis, mixed))
    chars = jiwer.process_characters(
        as_characters(reference, mixed), as_characters(hypothesis, mixed)
    )
    return {
        "words": words.hits + words.substitutions + words.deletions,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "characters": chars.hits + chars.substitutions + chars.deletions,
        "character_errors": chars.substitutions + chars.deletions + chars.insertions,
    }


def count_by_speaker(examples: Sequence[Example], errors: Sequence[dict[str, Any]]) -> Counts:
    """Pool the results of `count_errors` by speaker, or by utterance if there is one speaker."""
    speakers = [speaker_of(example.utterance) for example in examples]
    several = len(set(speakers)) > 1
    groups: dict[object, Counter[str]] = defaultdict(Counter)
    for index, (speaker, row) in enumerate(zip(speakers, errors, strict=True)):
        wrong = row["substitutions"] + row["deletions"] + row["insertions"]
        groups[speaker if speaker and several else index].update(row, word_errors=wrong)
    return Counts(**{key: tuple(g[key] for g in groups.values()) for key in Counts.model_fields})

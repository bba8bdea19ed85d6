"""Decoding a split and counting its errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import jiwer

from trainers.data.batches import make_batches
from trainers.data.dataset import Example
from trainers.data.splits import speaker_of
from trainers.data.transfer import Feeder
from trainers.models.recognizer import Recognizer
from trainers.training.errors import is_out_of_memory
from trainers.training.job import Counts, Score


def decode_all(
    model: Recognizer, examples: Sequence[Example], batch_seconds: float, beam: int = 1
) -> list[str]:
    """Return a hypothesis for each example, in order."""
    hypotheses: dict[int, str] = {}
    feed = Feeder(examples, model.architecture.frontend, model.device)
    batches = list(make_batches(examples, batch_seconds, frontend=model.architecture.frontend))
    while batches:
        batch = batches.pop()
        try:
            hypotheses.update(zip(batch, model.decode(*feed(batch), beam), strict=True))
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return [hypotheses[index] for index in range(len(examples))]


def score(references: list[str], hypotheses: list[str]) -> Score:
    """Pool errors over the corpus. CER counts the spaces between words as characters."""
    return Score(wer=jiwer.wer(references, hypotheses), cer=jiwer.cer(references, hypotheses))


def count_errors(reference: str, hypothesis: str) -> dict[str, Any]:
    """One utterance's share of the corpus error rates."""
    words = jiwer.process_words(reference, hypothesis)
    chars = jiwer.process_characters(reference, hypothesis)
    return {
        "words": words.hits + words.substitutions + words.deletions,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "characters": chars.hits + chars.substitutions + chars.deletions,
        "character_errors": chars.substitutions + chars.deletions + chars.insertions,
    }


def count_by_speaker(examples: Sequence[Example], errors: Sequence[dict[str, Any]]) -> Counts:
    """Pool what `count_errors` gave. With one speaker, utterances are all that can vary."""
    speakers = [speaker_of(example.utterance) for example in examples]
    several = len(set(speakers)) > 1
    groups: dict[object, Counter[str]] = defaultdict(Counter)
    for index, (speaker, row) in enumerate(zip(speakers, errors, strict=True)):
        wrong = row["substitutions"] + row["deletions"] + row["insertions"]
        groups[speaker if speaker and several else index].update(row, word_errors=wrong)
    return Counts(**{key: tuple(g[key] for g in groups.values()) for key in Counts.model_fields})

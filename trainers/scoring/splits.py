"""Scoring a finished model on dev and test, with a record of each hypothesis."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from search_space.specs.architecture import Mode
from trainers.data.dataset import Example
from trainers.data.text import as_words
from trainers.jobs.outcome import Counts, Score
from trainers.scoring.decoding import count_by_speaker, count_errors, score


class SplitScores(NamedTuple):
    """Scores and error counts by split and then by mode, with the hypotheses as JSON Lines."""

    scores: dict[str, dict[Mode, Score]]
    counts: dict[str, dict[Mode, Counts]]
    hypotheses: str


def score_splits(
    splits: Mapping[str, Sequence[Example]],
    modes: Sequence[Mode],
    decode: Callable[[Sequence[Example], Mode], list[str]],
    mixed: bool,
) -> SplitScores:
    scores: dict[str, dict[Mode, Score]] = defaultdict(dict)
    counts: dict[str, dict[Mode, Counts]] = defaultdict(dict)
    lines = []
    for split, examples in splits.items():
        rows = [example.utterance for example in examples]
        references = [as_words(row.text, mixed) for row in rows]  # As sclite must count them.
        for mode in modes:
            hypotheses = [as_words(text, mixed) for text in decode(examples, mode)]
            errors = list(map(partial(count_errors, mixed=mixed), references, hypotheses))
            for row, hypothesis, counted in zip(rows, hypotheses, errors, strict=True):
                record = {"split": split, "mode": mode, "id": row.id, "speaker": row.speaker}
                record |= {"reference": as_words(row.text, mixed), "hypothesis": hypothesis}
                lines.append(json.dumps(record | counted, ensure_ascii=False) + "\n")
            scores[split][mode] = score(references, hypotheses, mixed)
            counts[split][mode] = count_by_speaker(examples, errors)
    return SplitScores(scores, counts, "".join(lines))

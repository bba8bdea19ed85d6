"""Which words a model gets wrong, and where."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import jiwer

from trainers.analysis.report import AlignedUtterance, Confusion, Errors, WordPair
from trainers.corpora.utterance import Utterance
from trainers.data.text import as_words
from trainers.scoring.decoding import score

_LISTED = 10
_KINDS: dict[str, Any] = {
    "equal": "correct",
    "substitute": "substitution",
    "delete": "deletion",
    "insert": "insertion",
}


def align(reference: str, hypothesis: str) -> list[WordPair]:
    output = jiwer.process_words(reference, hypothesis)
    reference_words, hypothesis_words = output.references[0], output.hypotheses[0]
    return [
        WordPair(kind=_KINDS[chunk.type], reference=one, hypothesis=other)
        for chunk in output.alignments[0]
        for one, other in zip_longest(
            reference_words[chunk.ref_start_idx : chunk.ref_end_idx],
            hypothesis_words[chunk.hyp_start_idx : chunk.hyp_end_idx],
        )
    ]


def measure_errors(
    utterances: Sequence[Utterance], hypotheses: list[str], mixed: bool = False
) -> Errors:
    """Count word errors, and list the worst utterances: most errors first, then fewest words."""
    references = [as_words(row.text, mixed) for row in utterances]
    hypotheses = [as_words(text, mixed) for text in hypotheses]
    alignments = list(map(align, references, hypotheses))
    wrong = [[pair for pair in pairs if pair.kind != "correct"] for pairs in alignments]
    ranked = sorted(range(len(wrong)), key=lambda i: (-len(wrong[i]), len(references[i].split())))
    worst = (
        AlignedUtterance(
            id=utterances[index].id,
            speaker=utterances[index].speaker,
            alignment=tuple(alignments[index]),
            **_count(alignments[index]),
        )
        for index in ranked[:_LISTED]
        if wrong[index]
    )
    commonest = Counter(chain.from_iterable(wrong)).most_common(_LISTED)
    return Errors(
        commonest=tuple(Confusion(count=count, **dict(pair)) for pair, count in commonest),
        worst=tuple(worst),
        **_count(list(chain.from_iterable(alignments))),
        **dict(score(references, hypotheses, mixed)),
    )


def _count(pairs: Sequence[WordPair]) -> dict[str, Any]:
    kinds = Counter[str](pair.kind for pair in pairs)
    errors = {f"{kind}s": kinds[kind] for kind in ("substitution", "deletion", "insertion")}
    return {"words": len(pairs) - kinds["insertion"], **errors}

"""Estimating an n-gram model, by interpolated Kneser-Ney smoothing (Chen and Goodman, 1998)."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
Gram = tuple[str, ...]
_NEVER = -99  # ARPA's log-probability of the start mark.


def _counts(sentences: Iterable[Sequence[str]], order: int) -> list[Counter[Gram]]:
    """Count the longest n-grams. A shorter one counts the distinct words that it follows."""
    counts: list[Counter[Gram]] = [Counter() for _ in range(order)]
    for sentence in sentences:
        words = (START, *sentence, END)
        for end in range(2, len(words) + 1):
            gram = words[max(0, end - order) : end]
            counts[len(gram) - 1][gram] += 1
    for size in reversed(range(1, order)):
        counts[size - 1].update(gram[1:] for gram in counts[size])
    return counts


def _discount(counts: Counter[Gram]) -> float:
    """Return Ney's estimate, kept away from 0 and 1 for a small text."""
    seen = Counter(counts.values())
    return min(0.9, max(0.1, seen[1] / max(1, seen[1] + 2 * seen[2])))


def arpa_lines(sentences: Iterable[Sequence[str]], order: int) -> Iterator[str]:
    """Yield the lines of an ARPA file, for sentences that are lists of words."""
    counts = _counts(sentences, order)
    counts[0].setdefault((UNKNOWN,), 0)
    probabilities: dict[Gram, float] = {(): 1 / len(counts[0])}
    backoffs: dict[Gram, float] = {}
    for grams in counts:
        discount, totals, kinds = _discount(grams), Counter[Gram](), Counter[Gram]()
        for gram, count in grams.items():
            totals[gram[:-1]] += count
            kinds[gram[:-1]] += count > 0
        backoffs |= {history: discount * kinds[history] / n for history, n in totals.items()}
        for gram, count in grams.items():
            own = max(0, count - discount) / totals[gram[:-1]]
            probabilities[gram] = own + backoffs[gram[:-1]] * probabilities[gram[1:]]
    counts[0][START,] = 0
    yield "\\data\\"
    yield from (f"ngram {size}={len(grams)}" for size, grams in enumerate(counts, 1))
    for size, grams in enumerate(counts, 1):
        yield f"\n\\{size}-grams:"
        for gram in sorted(grams):
            score = math.log10(probabilities[gram]) if gram in probabilities else _NEVER
            backoff = f"\t{math.log10(backoffs[gram]):.5f}" if gram in backoffs else ""
            yield f"{score:.5f}\t{' '.join(gram)}{backoff}"
    yield "\n\\end\\"

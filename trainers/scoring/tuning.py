"""Choosing a word search's weights on dev."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from torch import Tensor

from trainers.corpora.audio import read_blocks
from trainers.corpora.utterance import Utterance
from trainers.data.text import as_words
from trainers.models.transcriber import Transcriber
from trainers.scoring.decoding import score
from trainers.words.search import Weights, WordSearch

_STEPS = {"lm_weight": 0.5, "word_score": 1.5}
_MOST_STEPS = 12


class Heard(NamedTuple):
    """An utterance, and the CTC layer's log-probabilities for each of its windows."""

    utterance: Utterance
    pieces: list[Tensor]


def hear(model: Transcriber, row: Utterance, window_seconds: float) -> Heard:
    """Run the model once, so that many searches can share the result."""
    pieces: list[Tensor] = []

    def keep(log_probs: Tensor, beam: int) -> list[int]:
        pieces.append(log_probs)
        return []

    before, model.word_search = model.word_search, keep
    try:
        blocks = read_blocks(row, model.architecture.frontend.sample_rate)
        model.transcribe_blocks(blocks, 1, window_seconds)
    finally:
        model.word_search = before
    return Heard(row, pieces)


def search_all(
    model: Transcriber, search: WordSearch, heard: Sequence[Heard], beam: int
) -> list[str]:
    """Return each utterance's hypothesis, in the form in which it is scored."""
    texts = (" ".join(model.tokens.decode(search(p, beam)) for p in one.pieces) for one in heard)
    return list(map(model.as_scored, texts))


def tune(model: Transcriber, search: WordSearch, heard: Sequence[Heard], beam: int) -> float:
    """Set the weights that the user left open, by descent on a grid, and return their WER."""
    mixed, options = model.scores_mixed, search.options
    references = [as_words(one.utterance.text, mixed) for one in heard]
    free = [key for key in _STEPS if getattr(options, key) is None]
    free = [key for key in free if options.lm or key != "lm_weight"]

    @cache
    def wer(weights: Weights) -> float:
        search.weights = weights
        return score(references, search_all(model, search, heard, beam), mixed).wer

    best = search.weights
    for _ in range(_MOST_STEPS):
        steps = ((key, sign * _STEPS[key]) for key in free for sign in (1, -1))
        near = (best._replace(**{key: getattr(best, key) + step}) for key, step in steps)
        better = min([best, *(one for one in near if one.lm_weight >= 0)], key=wer)
        if better == best:
            break
        best = better
    lowest = wer(best)
    search.weights = best
    return lowest

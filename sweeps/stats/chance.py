"""Chance level: the CER that is possible without the audio, and the bar for clearly beating it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

# Guesses are tried on an even sample of the references, and the best is scored on them all.
_SAMPLE_UTTERANCES, _SAMPLE_CHARACTERS = 200, 10_000
_TRANSCRIPTS_TRIED = 20
_LETTERS_TRIED, _LONGEST_PATTERN = 8, 8
_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1)  # Of the expected length.
_MARGIN, _STANDARD_ERRORS = 0.05, 2


class Chance(NamedTuple):
    cer: float  # Of the best transcripts that were found without the audio. For classes, their WER.
    bar: float  # A model with a lower CER has learned.


class _Guess(NamedTuple):
    """A text that is repeated, and cut to a fixed length or to one that follows the duration."""

    text: str
    length: float
    per_second: bool = False

    def transcript(self, seconds: float) -> str:
        length = round(self.length * (seconds if self.per_second else 1))
        return (self.text * (length // max(1, len(self.text)) + 1))[:length].strip()


def find_chance(
    references: Sequence[str], seconds: Sequence[float] | None = None, words: int | None = None
) -> Chance:
    """Search for the lowest CER of a model that knows at most each utterance's duration.

    It tries silence, the commonest transcripts, and patterns of the commonest characters. To beat
    that clearly is to do so by a twentieth, and by two binomial standard errors over the words.
    """
    rows = list(zip(references, seconds or [1.0] * len(references), strict=True))
    characters = max(1, sum(map(len, references)))
    step = math.ceil(max(len(rows) / _SAMPLE_UTTERANCES, characters / _SAMPLE_CHARACTERS))
    guess = _best_guess(rows[::step])
    return _with_bar(
        min(1.0, _errors(guess, rows) / characters),
        words or sum(len(one.split()) for one in references),
    )


def find_class_chance(references: Sequence[str]) -> Chance:
    """Return the share of wrong answers if the commonest class is always given."""
    return _with_bar(1 - max(Counter(references).values()) / len(references), len(references))


def _with_bar(cer: float, words: int) -> Chance:
    noise = math.sqrt(cer * (1 - cer) / max(1, words))
    return Chance(cer, max(0.0, cer - max(_MARGIN * cer, _STANDARD_ERRORS * noise)))


def _errors(guess: _Guess, rows: Sequence[tuple[str, float]]) -> int:
    return sum(Levenshtein.distance(text, guess.transcript(seconds)) for text, seconds in rows)


def _best_guess(rows: Sequence[tuple[str, float]]) -> _Guess:
    texts = [text for text, _ in rows]
    joined, seconds = "".join(texts), sum(seconds for _, seconds in rows)

    def best(guesses: Iterable[_Guess]) -> _Guess:
        return min(guesses, key=lambda guess: _errors(guess, rows))

    def at_best_length(text: str) -> _Guess:
        usual = (len(joined) / len(rows), False), (len(joined) / max(seconds, 1e-9), True)
        return best(_Guess(text, share * size, timed) for size, timed in usual for share in _SHARES)

    letters = [letter for letter, _ in Counter(joined).most_common(_LETTERS_TRIED)]
    pattern = _hill_climb(at_best_length("".join(letters[:2])), letters, best)
    whole = [_Guess(text, len(text)) for text, _ in Counter(texts).most_common(_TRANSCRIPTS_TRIED)]
    constant = best([_Guess("", 0), *whole])
    return best([constant, pattern, *(at_best_length(one.text) for one in (constant, pattern))])


def _hill_climb(
    guess: _Guess, letters: Sequence[str], best: Callable[[Iterable[_Guess]], _Guess]
) -> _Guess:
    """Edit the pattern, a character at a time, for as long as that helps."""
    while True:
        better = best([guess, *(guess._replace(text=one) for one in _edits(guess.text, letters))])
        if better == guess:
            return guess
        guess = better


def _edits(text: str, letters: Sequence[str]) -> Iterator[str]:
    for place in range(len(text)):
        for letter in letters:
            kept = (place, place + 1) if len(text) < _LONGEST_PATTERN else (place + 1,)
            edited = (text[:place] + letter + text[rest:] for rest in kept)
            # A model's spaces are tidied before it is scored.
            yield from (one for one in edited if "  " not in one * 2)

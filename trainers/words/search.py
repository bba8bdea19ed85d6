"""A CTC beam search that spells only listed words, by flashlight's decoder."""

import math
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from branchsweep_base.errors import InputError
from branchsweep_base.records import as_list
from trainers.data.text import as_words
from trainers.data.tokens import BLANK
from trainers.models.heads.ctc import CtcHead
from trainers.models.transcriber import Transcriber
from trainers.words.files import MARKS, read_lexicon, words_of_lm

BEAM = 100  # For a search that is given none.
_THRESHOLD = 25.0  # A hypothesis this far below the best is dropped.
_TOKENS_PER_STEP = 30
_FOREIGN = "<no such word>"
_LEAST_SHARE, _NOTED_SHARE = 0.02, 0.9  # Of the listed words, which a language model must know.


class Weights(NamedTuple):
    """What a hypothesis gains: for each unit of the language model's log10, and for each word."""

    lm_weight: float = 1.5
    word_score: float = 0.0


@dataclass(frozen=True)
class WordOptions:
    """The words that a search may spell, and how they are weighed. None is the default."""

    lexicon: str | os.PathLike[str] | None = None
    lm: str | os.PathLike[str] | None = None
    favor: Sequence[str] = ()
    lm_weight: float | None = None
    word_score: float | None = None
    favor_score: float | None = None

    def __post_init__(self) -> None:
        needs = {"lm_weight": self.lm, "word_score": bool(self), "favor_score": self.favor}
        for (key, needed), flag in zip(needs.items(), ("lm", "lexicon", "favor"), strict=True):
            if (value := getattr(self, key)) is not None and not needed:
                raise InputError(f"--{key.replace('_', '-')} has no effect without --{flag}")
            if not math.isfinite(value or 0):
                raise InputError(f"--{key.replace('_', '-')}: expected a number, got {value}")

    def __bool__(self) -> bool:
        return bool(self.lexicon or self.lm or self.favor)


def require_decoder() -> Any:
    if not find_spec("flashlight"):
        raise InputError(
            "word lists and language models need flashlight-text. Install the words extra: "
            "pip install '.[words]' in a clone."
        )
    from flashlight.lib.text import decoder

    return decoder


@contextmanager
def _without_stderr() -> Iterator[None]:
    """KenLM draws a progress bar on the process's own standard error."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _load_lm(path: Path, words: Sequence[str]) -> Any:
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with _without_stderr():
            return KenLM(str(path), Dictionary(list(words)))
    except (RuntimeError, UnicodeError, ValueError) as error:
        cause = re.sub(r"^.*?threw \w+( because `.*?')?\.\s*", "", str(error), flags=re.S)
        cause = " ".join(cause.split())[:200]
        raise InputError(
            f"{path}: damaged, or not an ARPA or KenLM language model ({cause})"
        ) from error


def _favouring(lm: Any, weight: float, bonuses: dict[int, float]) -> Any:
    """Wrap a language model, so that its scores are weighted and some words gain a bonus."""

    class Favouring(require_decoder().LM):  # type: ignore[misc]
        def start(self, with_nothing: bool) -> Any:
            return lm.start(with_nothing)

        def score(self, state: Any, word: int) -> tuple[Any, float]:
            state, score = lm.score(state, word)
            return state, weight * score + bonuses.get(word, 0)

        def finish(self, state: Any) -> tuple[Any, float]:
            state, score = lm.finish(state)
            return state, weight * score

    return Favouring()


class WordSearch:
    """A model's `word_search`. With only words to favour, the others are those of greedy decoding.

    `weights` may be changed between calls. `notes` say what was made of the files.
    """

    def __init__(self, model: Transcriber, options: WordOptions) -> None:
        if not isinstance(model.head, CtcHead):
            raise InputError("a classifier picks one class, so it takes no word list")
        self._library, self._model, self.options = require_decoder(), model, options
        self.notes: list[str] = []
        given = {key: getattr(options, key) for key in Weights._fields}
        self.weights = Weights(**{key: value for key, value in given.items() if value is not None})
        self._bonus = 5.0 if options.favor_score is None else options.favor_score
        if model.head.spec.kind != "ctc":
            self.notes.append(
                f"Words are searched with the {model.head.spec.kind} head's CTC layer."
            )
        favor = " ".join(as_list(options.favor)).split()
        self._favored = self._spell(favor)
        if unspelled := [word for word in favor if not self._spell([word])]:
            raise InputError(f"--favor: the model's tokens cannot spell '{unspelled[0]}'")
        self._spellings, self._lm = self._listed() | self._favored, self._library.ZeroLM()
        self._names = {word: index for index, word in enumerate(self._spellings)}
        if options.lm:
            self._match_lm(Path(options.lm))
        self._built: tuple[tuple[Weights, int], Any] | None = None

    def _spell(self, words: Iterable[str]) -> dict[str, list[int]]:
        """Return the tokens of each word as it is scored. A space ends it, or else begins it."""
        model, tokens = self._model, self._model.tokens
        space = tokens.space if tokens.kind == "characters" else []
        scored = (one for word in words for one in model.as_scored(word).split())
        spelled = ((word, model.as_spelled(word)) for word in scored)
        found = {word: tokens.encode(text) for word, text in spelled if tokens.can_spell(text)}
        return {word: ids + space for word, ids in found.items() if ids}

    def _listed(self) -> dict[str, list[int]]:
        if not (given := self.options.lexicon or self.options.lm):
            return {}
        path = Path(given)
        words = read_lexicon(path, self.notes) if self.options.lexicon else words_of_lm(path)
        words = [word for word in words if word not in MARKS]
        left = [word for word in words if not self._spell([word])]
        if 2 * len(left) >= len(words):
            raise InputError(
                f"{path}: does not suit this model, whose tokens cannot spell {len(left):,} of its "
                f"{len(words):,} words" + f", such as '{''.join(left[:1])}'" * bool(left)
            )
        if left:
            self.notes.append(
                f"Left out {len(left):,} word(s) that the tokens cannot spell, such as '{left[0]}'."
            )
        return self._spell(words)

    def _match_lm(self, path: Path) -> None:
        """Load the language model, and look each word up as it is scored or else in capitals."""
        forms = {word: (word, word.upper(), word.title()) for word in self._spellings}
        names = list(dict.fromkeys([_FOREIGN, *(one for all in forms.values() for one in all)]))
        self._lm, index = _load_lm(path, names), {name: i for i, name in enumerate(names)}
        start = self._lm.start(True)
        foreign = self._lm.score(start, 0)[1]
        known = {name for name, i in index.items() if self._lm.score(start, i)[1] != foreign}
        found = {
            word: next((one for one in own if one in known), None) for word, own in forms.items()
        }
        self._names = {word: index[name or word] for word, name in found.items()}
        count = sum(name is not None for name in found.values())
        knows = f"knows {count:,} of the {len(found):,} listed words"
        if count < _LEAST_SHARE * len(found):
            raise InputError(f"{path}: does not suit the lexicon, since it {knows}")
        if count < _NOTED_SHARE * len(found):
            self.notes.append(f"{path} {knows}. It scores the others as {MARKS[-1]}.")

    def _decoder(self, spellings: dict[str, list[int]], names: dict[str, int], beam: int) -> Any:
        """Return a decoder, its words' tokens, and its language model, which must outlive it."""
        library, tokens = self._library, self._model.tokens
        lm, weight = self._lm, self.weights.lm_weight
        if self._favored:
            bonuses = {names[word]: self._bonus for word in self._favored}
            lm, weight = _favouring(lm, weight, bonuses), 1.0
        silence = self._silence
        trie, start = library.Trie(len(tokens), silence), lm.start(True)
        for word, ids in spellings.items():
            trie.insert(ids, names[word], lm.score(start, names[word])[1])
        trie.smear(library.SmearingMode.MAX)
        options = library.LexiconDecoderOptions(
            *(
                beam,
                min(len(tokens), _TOKENS_PER_STEP),
                _THRESHOLD,
                weight,
                self.weights.word_score,
            ),
            *(-math.inf, 0, False, library.CriterionType.CTC),
        )
        decoder = library.LexiconDecoder(options, trie, lm, silence, BLANK, -1, [], False)
        return decoder, {names[word]: ids for word, ids in spellings.items()}, lm

    @property
    def _silence(self) -> int:
        tokens = self._model.tokens
        return tokens.space[0] if tokens.kind == "characters" and tokens.space else BLANK

    def __call__(self, log_probs: Tensor, beam: int) -> list[int]:
        beam, spellings, names = beam if beam > 1 else BEAM, self._spellings, self._names
        if self.options.lexicon or self.options.lm:
            if not self._built or self._built[0] != (self.weights, beam):
                self._built = (self.weights, beam), self._decoder(spellings, names, beam)
            decoder, by_name, _ = self._built[1]
        else:
            greedy = self._model.tokens.decode(i for i, _ in groupby(log_probs.argmax(1).tolist()))
            spellings = self._spell(as_words(greedy, self._model.scores_mixed).split()) | spellings
            names = {word: index for index, word in enumerate(spellings)}
            decoder, by_name, _ = self._decoder(spellings, names, beam)
        ending = torch.full((1, log_probs.shape[1]), -1e4)  # So that the last word gets its space.
        ending[0, [BLANK, self._silence]] = 0
        steps = torch.cat([log_probs.float(), ending])
        found = decoder.decode(steps.data_ptr(), *steps.shape)
        words = max(found, key=lambda one: one.score).words if found else []
        return [token for word in words if word >= 0 for token in by_name[word]]

    def describe(self) -> dict[str, Any]:
        """Return what a report says of this search."""
        options = self.options
        return {
            **{key: (path := getattr(options, key)) and str(path) for key in ("lexicon", "lm")},
            **{"words": len(self._spellings), "favor": list(self._favored)},
            "lm_weight": self.weights.lm_weight if options.lm else None,
            "word_score": self.weights.word_score,
        }


def use_words(
    model: Transcriber,
    *,
    lexicon: str | os.PathLike[str] | None = None,
    lm: str | os.PathLike[str] | None = None,
    favor: Sequence[str] = (),
    lm_weight: float | None = None,
    word_score: float | None = None,
    favor_score: float | None = None,
) -> list[str]:
    """Make a loaded model's `transcribe` spell only listed words, as the command's options do.

    Returns notes on the files. Without any words, it goes back to the model's own search.
    """
    options = WordOptions(lexicon, lm, favor, lm_weight, word_score, favor_score)
    search = model.word_search = WordSearch(model, options) if options else None
    return search.notes if search else []

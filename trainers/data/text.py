"""The normalisation that training and scoring share, and the units that errors are counted in."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from branchsweep_base.document import Document
from branchsweep_base.errors import FieldError, InputError
from branchsweep_base.records import Record, one_of
from trainers.data import unicode_text

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
# Other toolkits' tokens for padding and for the ends of a sentence, which stand for no speech.
_MARKER = re.compile(r"[<\[](/?s|pad|blank|blk|[bes]os|sos/eos|cls|sep)[>\]]", re.IGNORECASE)


_Normalizer = Literal["v1", "v2", "whisper_english"]


def _primary_language(tag: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", tag):
        raise ValueError(f"expected a language's code, such as tr or pt-BR, got {tag!r}")
    return re.split("[-_]", tag)[0].lower()


class TextRules(Record):
    """How text is normalised and scored. A sweep and a model keep the rules they began with."""

    normalizer: Annotated[_Normalizer, one_of("normalizer", _Normalizer)] = Field(
        "v2",
        description="`v2`, `whisper_english`, or `v1` for the figures of the first releases.\n\n"
        "`v2` applies Unicode's NFKC, removes invisible characters and tags, respells a word that "
        "mixes look-alike Latin, Greek and Cyrillic letters, and lowers the case. Punctuation "
        "becomes spaces, but an apostrophe of any shape inside a word stays as `'`, and so do the "
        "marks in `3.5`, `10:30`, `-5` and `50%`. Accents and digits are kept. In scripts without "
        "spaces, such as Chinese, Japanese and Thai, each character counts as a word and spaces "
        "do not count at all, so WER is the mixed error rate.\n\n"
        "`whisper_english` is the normaliser behind many published English figures. It also "
        "rewrites numbers, contractions and British spellings, so it suits scoring better than "
        "training. It needs the `whisper` extra.\n\n"
        "`v1` only composes (NFC), lowers the case, and turns punctuation into spaces. It counts "
        "every space, in every script.",
    )
    language: Annotated[str, AfterValidator(_primary_language)] | None = Field(
        None,
        description="The language's two-letter code, for rules of its own in `v2`: the dotless `ı` "
        "of `tr` and `az`, the prefixes of `ga`, the look-alike letters of `fa`, `ur` and `ro`, "
        "and apostrophes at the ends of words where they are letters, as in `uz` and `haw`.",
    )
    keep_tags: bool = Field(
        False,
        description="Whether `v2` keeps tags as plain words. By default they are left out of "
        "training and scoring, unless they are in `tokens.symbols`. A tag is up to three words "
        "in brackets, as in `<COMMA>`, `[background noise]` or `{BREATH}`, or is written as "
        "`++NOISE++` or `!SIL`. Round brackets make no tag.",
    )

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        for key in "language", "keep_tags":
            if getattr(self, key) and self.normalizer != "v2":
                raise FieldError((key,), f"is for the normalizer v2, not {self.normalizer}")
        return self

    @property
    def is_mixed(self) -> bool:
        """Whether scripts without spaces are scored by their characters. See `as_words`."""
        return self.normalizer != "v1"

    def normalize(self, text: str, symbols: Sequence[str] = ()) -> str:
        """Return text as it is trained on and scored. `symbols` stay as they are written."""
        pieces = split_at_symbols(text, symbols)
        if self.normalizer == "v2":
            rule = partial(unicode_text.normalize, language=self.language, keep_tags=self.keep_tags)
            pieces[::2] = map(rule, pieces[::2])
        elif self.normalizer == "v1":
            pieces[::2] = map(_normalize, pieces[::2])
        else:
            pieces[::2] = (f" {_whisper_english()(piece)} " for piece in pieces[::2])
        return tidy_spaces("".join(pieces))

    def changed(self, **given: object) -> "TextRules":
        """Return the rules with those of these keys that are not None."""
        given = {key: value for key, value in given.items() if value is not None}
        kept = self.model_dump() if given.get("normalizer") in (None, self.normalizer) else {}
        return Document("text", kept | given).validate(TextRules)


FIRST_RULES = TextRules(normalizer="v1")  # Of whatever was stored without any.
NEWER_RULES = (
    "keeps the text normaliser that it began with, v1. A new one would use v2, which also handles "
    "tags, look-alike characters and scripts without spaces."
)


@cache
def _whisper_english() -> Callable[[str], str]:
    try:
        from whisper_normalizer.english import EnglishTextNormalizer
    except ModuleNotFoundError:
        raise InputError(
            "whisper_english needs the whisper extra: pip install '.[whisper]' in a clone."
        ) from None
    return EnglishTextNormalizer()


def as_words(text: str, mixed: bool) -> str:
    """Return text with a space between the units that WER counts."""
    if not mixed or text.isascii():
        return text
    return tidy_spaces(unicode_text.UNSPACED.sub(r" \g<0> ", text))


def as_characters(text: str, mixed: bool) -> str:
    """Return text without the spaces that CER does not count."""
    if not mixed or text.isascii():
        return text
    return unicode_text.SPACE_BESIDE_UNSPACED.sub("", text)


def replace_special_tokens(text: str, special: Sequence[str], rules: TextRules) -> str:
    """Prepare an imported vocabulary's special tokens for `rules.normalize`.

    A marker such as `</s>` goes. Any other token inside a word takes its normalised form in place,
    so that the brackets of an `[UNK]` do not split that word into three.
    """
    pieces = split_at_symbols(text, special)
    for index in range(1, len(pieces), 2):
        is_in_word = (pieces[index - 1][-1:] + pieces[index + 1][:1]).strip()
        if _MARKER.fullmatch(pieces[index]):
            pieces[index] = ""
        elif is_in_word or rules.normalizer == "v1":
            pieces[index] = FIRST_RULES.normalize(pieces[index]).strip("<>" * rules.is_mixed)
    return "".join(pieces)


def split_at_symbols(text: str, symbols: Sequence[str]) -> list[str]:
    """Return plain text and symbols in turn, starting with plain text. The longest symbol wins."""
    if not symbols:
        return [text]
    return re.split(f"({'|'.join(map(re.escape, sorted(symbols, key=len, reverse=True)))})", text)


class _PunctuationToSpace(dict[int, int]):
    def __missing__(self, code: int) -> int:
        is_gap = unicodedata.category(chr(code)).startswith(("P", "Cc"))  # Cc: control codes.
        self[code] = ord(" ") if is_gap else code
        return self[code]


_SPACED = _PunctuationToSpace()


def _normalize(text: str) -> str:
    pieces = _INNER_APOSTROPHE.split(unicodedata.normalize("NFC", text.lower()))
    return "'".join(piece.translate(_SPACED) for piece in pieces)


def tidy_spaces(text: str) -> str:
    """Collapse whitespace, even without normalisation, since jiwer does not split at tabs."""
    return " ".join(text.split())

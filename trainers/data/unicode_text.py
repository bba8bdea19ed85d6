"""The second normaliser: one spelling for text that reads alike, in every script."""

import unicodedata
from collections import Counter
from functools import cache, lru_cache

import regex

_LABEL = r"[^\s<>\[\]{}]+(?: [^\s<>\[\]{}]+){0,2}"  # More words than three are probably read aloud.
# In brackets, or as Sphinx's ++NOISE++ and Kaldi's !SIL.
TAG = regex.compile(rf"<{_LABEL}>|\[{_LABEL}\]|\{{{_LABEL}\}}|\+\+[A-Z_]+\+\+|!SIL\b")
# Scripts that put no spaces between words. `SA` is Thai, Lao, Khmer, Myanmar and their kin.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Line_Break=SA}]"
UNSPACED = regex.compile(rf"{_UNSPACED}\p{{M}}*")
SPACE_BESIDE_UNSPACED = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) | (?={_UNSPACED})")

_PLAIN = regex.compile(r"[A-Za-z ]*")
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]")
_APOSTROPHE = regex.compile("[’‘‛ʼʻʽʹ´`｀′＇׳]")
_FRACTION_OR_POWER = regex.compile(r"(?<=\d)(?=\p{No})")  # Or 3½ would become 31/2.
_GAP = r"[\p{P}\p{Sk}\p{Cc}<>|~]"
_LETTER = r"[\p{L}\p{M}\d]"
# What stays of those: the marks of 3.5, 10:30, -5 and 50%, and Catalan's middle dot.
_MEANINGFUL = r"(?<=\d)[.,:/٫٬](?=\d)|(?<![^\s(])-(?=\d)|(?<=\d)[%‰]|(?<=l)·(?=l)"
_SPACE_BEFORE_PERCENT = regex.compile(r"(?<=\d)\s+(?=[%‰])")
_INNER_APOSTROPHE = rf"(?<={_LETTER})'(?={_LETTER})"
_ANY_APOSTROPHE = rf"(?<={_LETTER})'|'(?={_LETTER})"
_FINAL_SIGMA = regex.compile(r"(?<=\p{Greek})σ(?![\p{L}\p{M}'])")
_IRISH_PREFIX = regex.compile(r"\b([nt])(?=[AEIOUÁÉÍÓÚ])")  # As nAthair, which is n-athair.
_LOOKALIKE_SCRIPTS = {
    name: regex.compile(rf"\p{{{name}}}") for name in ("Latin", "Cyrillic", "Greek")
}
_NOT_LATIN = regex.compile(r"[\p{Cyrillic}\p{Greek}]")

_DOTLESS_I = ("tr", "az", "crh", "gag", "tt")
_APOSTROPHE_IS_A_LETTER = ("gn", "ha", "haw", "nv", "sm", "to", "ty", "uz")
_PERSIAN = {"ي": "ی", "ى": "ی", "ك": "ک"}
_VARIANTS = {"fa": _PERSIAN, "ur": _PERSIAN, "ro": {"ş": "ș", "ţ": "ț"}}
# NFKC takes these vowels of Thai and Lao apart, and no keyboard types them so.
_RECOMPOSED = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3", "i\u0307": "i"}
_SIGNS = {"\N{FRACTION SLASH}": "/", "\N{MINUS SIGN}": "-"}
# Malayalam's chillu letters were once written with a joiner, which is otherwise left out.
_CHILLUS = {f"{old}\u0d4d\u200d": new for old, new in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)}


def normalize(text: str, language: str | None, *, keep_tags: bool) -> str:
    """Normalise text that holds no symbols of the vocabulary. Spaces are left to tidy."""
    if _PLAIN.fullmatch(text) and not language:
        return text.lower()
    # One step can give another more to do, as when lower case makes two letters alike.
    while (simpler := _simplify(text, language, keep_tags)) != text:
        text = simpler
    return text


def _simplify(text: str, language: str | None, keep_tags: bool) -> str:
    if not text.isascii() or "`" in text:
        text = _INVISIBLE.sub("", _replace(text, _CHILLUS))
        text = _APOSTROPHE.sub("'", _FRACTION_OR_POWER.sub(" ", text))
        text = unicodedata.normalize("NFKC", text)
        if _NOT_LATIN.search(text):
            text = regex.sub(r"\p{L}+", lambda word: _in_one_script(word[0]), text)
    text = _lower(text if keep_tags else TAG.sub(" ", text), language)
    text = _replace(text, _RECOMPOSED | _SIGNS | _VARIANTS.get(language or "", {}))
    text = _SPACE_BEFORE_PERCENT.sub("", text)
    return _gaps(language in _APOSTROPHE_IS_A_LETTER).sub(" ", text)


def _replace(text: str, table: dict[str, str]) -> str:
    for old, new in table.items():
        text = text.replace(old, new)
    return text


def _lower(text: str, language: str | None) -> str:
    if language in _DOTLESS_I:
        text = text.replace("I", "ı")
    if language == "ga":
        text = _IRISH_PREFIX.sub(r"\1 ", text)
    return _FINAL_SIGMA.sub("ς", text.lower().replace("ς", "σ"))


@cache
def _gaps(has_glottal_stops: bool) -> regex.Pattern[str]:
    """Match the punctuation that only parts words."""
    apostrophe = _ANY_APOSTROPHE if has_glottal_stops else _INNER_APOSTROPHE
    return regex.compile(rf"(?={_GAP})(?!{_MEANINGFUL}|{apostrophe}).", regex.DOTALL)


@lru_cache(maxsize=65_536)
def _in_one_script(word: str) -> str:
    """Respell a word whose few letters of another script all look like ones of its own."""
    counts = Counter({name: len(one.findall(word)) for name, one in _LOOKALIKE_SCRIPTS.items()})
    if len(+counts) < 2:
        return word
    from confusable_homoglyphs.confusables import confusables_data  # Unicode's, and slow to load.

    def alike(letter: str, own: regex.Pattern[str]) -> str | None:
        first = [one["c"] for one in confusables_data.get(letter, ())]
        # The data leads from each letter to one prototype, and from that to all the others.
        found = [*first, *(one["c"] for other in first for one in confusables_data.get(other, ()))]
        same = (one for one in found if own.fullmatch(one) and one.isupper() == letter.isupper())
        return letter if own.fullmatch(letter) else min(filter(_is_everyday, same), default=None)

    for name, _ in (+counts).most_common():
        if all(letters := [alike(letter, _LOOKALIKE_SCRIPTS[name]) for letter in word]):
            return "".join(map(str, letters))
    return word


def _is_everyday(letter: str) -> bool:
    """Whether a letter is basic Latin, Greek or Cyrillic, and not a phonetic sign."""
    return letter.isascii() or "Α" <= letter <= "ω" or "Ѐ" <= letter <= "џ"

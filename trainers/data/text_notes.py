"""What a user should know of how a corpus's transcripts are read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from trainers.corpora.utterance import counted
from trainers.data.text import TextRules, split_at_symbols
from trainers.data.unicode_text import TAG, UNSPACED

_TAGS_NAMED = 6
_TAG_START = re.compile(r"[<\[{+!＜［｛]")
_ASIDE = re.compile(r"\([^()]{1,30}\)")


def count_tags(texts: Sequence[str], symbols: Sequence[str] = ()) -> Counter[str]:
    marked = filter(_TAG_START.search, texts)
    plain = (piece for text in marked for piece in split_at_symbols(text, symbols)[::2])
    return Counter(tag for one in plain for tag in TAG.findall(unicodedata.normalize("NFKC", one)))


def describe_text(texts: Sequence[str], rules: TextRules, symbols: Sequence[str] = ()) -> list[str]:
    """Return notes on transcripts as they are written, which these rules will normalise."""
    notes, foreign = [], [text for text in texts if not text.isascii()]
    if tags := count_tags(texts, symbols):
        named = ", ".join(f"{tag} ({count:,})" for tag, count in tags.most_common(_TAGS_NAMED))
        fate = "are left out as not speech (data.text.keep_tags, data.tokens.symbols)"
        if rules.keep_tags or rules.normalizer == "v1":
            fate = "count as words, though they may not be speech"
        notes.append(f"Tags {fate}: {named}{', ...' * (len(tags) > _TAGS_NAMED)}.")
    if rules.normalizer != "v2":
        return notes
    if asides := [found[0] for found in map(_ASIDE.search, texts) if found]:
        notes.append(
            f"Words in round brackets, such as {asides[0]}, count as speech: "
            f"{counted(len(asides), 'transcript')}. Put any that are not in square ones."
        )
    if numbers := list(filter(re.compile(r"\d").search, texts)):
        notes.append(
            f"Digits are not spelled out, so a number in words would count as an error: "
            f"{counted(len(numbers), 'transcript')}."
        )
    if unspaced := sum(bool(UNSPACED.search(text)) for text in foreign):
        notes.append(
            "In a script without spaces, each character counts as a word, and no space counts: "
            f"{counted(unspaced, 'transcript')}."
        )
    if not rules.language and any("ı" in text or "İ" in text for text in foreign):
        notes.append(
            "The text has ı or İ. Set its language, such as tr, so that I is lowered to ı."
        )
    return notes

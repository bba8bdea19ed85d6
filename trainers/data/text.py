"""The one normalisation that training and scoring share."""

import re
import unicodedata

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


def normalize_text(text: str) -> str:
    """Compose (NFC), lower the case, and turn punctuation into spaces, except as in `don't`."""
    pieces = _INNER_APOSTROPHE.split(unicodedata.normalize("NFC", text.lower()))
    return tidy_spaces("'".join(map(_without_punctuation, pieces)))


def _without_punctuation(text: str) -> str:
    return "".join(" " if unicodedata.category(char)[0] == "P" else char for char in text)


def tidy_spaces(text: str) -> str:
    """Done even without normalisation, since jiwer does not split words at a tab."""
    return " ".join(text.split())

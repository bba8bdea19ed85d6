"""Reading and writing lexicons and language models. No torch."""

import gzip
import zlib
from collections.abc import Callable, Iterable
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from branchsweep_base.storage import write_text
from trainers.corpora.rows import numbered_lines
from trainers.words.ngrams import END, START, UNKNOWN, arpa_lines

ORDER = 3
MARKS = START, END, UNKNOWN
_KENLM_MAGIC = b"mmap lm http"


def read_lexicon(path: Path, notes: list[str]) -> list[str]:
    """Read the first word of each line. Kaldi's and flashlight's lexicons follow it with sounds."""
    rows = [line.split() for _, line in numbered_lines(path)]
    if not rows:
        raise InputError(f"{path}: holds no words. Put one on each line.")
    if any(row[1:] for row in rows):
        notes.append(f"Took the first word of each line of {path}. The model's tokens spell it.")
    return list(dict.fromkeys(row[0] for row in rows))


def words_of_lm(path: Path) -> list[str]:
    """Return the unigrams of an ARPA file."""
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            if file.read(len(_KENLM_MAGIC)) == _KENLM_MAGIC:
                raise InputError(f"{path}: a binary KenLM model needs --lexicon, with its words")
        with opener(path, "rt", encoding="utf-8") as file:
            lines = dropwhile(lambda line: line.strip() != "\\1-grams:", file)
            next(lines, None)
            rows = map(str.split, takewhile(lambda line: not line.startswith("\\"), lines))
            words = [row[1] for row in rows if row[1:]]
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if not words:
        raise InputError(f"{path}: not an ARPA or KenLM language model, since it has no 1-grams")
    return [word for word in words if word not in MARKS]


def write_words(
    texts: Iterable[str], lexicon: Path | None, lm: Path | None, order: int = ORDER
) -> dict[str, int]:
    """Write the lexicon and the language model of scored transcripts, and return their sizes."""
    sentences = [kept for text in texts if (kept := [w for w in text.split() if w not in MARKS])]
    if not sentences:
        raise InputError("every transcript is empty, so there are no words to list")
    words = sorted({word for sentence in sentences for word in sentence})
    if lexicon:
        write_text(lexicon, "".join(f"{word}\n" for word in words))
    if lm:
        write_text(lm, "".join(f"{line}\n" for line in arpa_lines(sentences, order)))
    return {"sentences": len(sentences), "words": sum(map(len, sentences)), "distinct": len(words)}

"""What readers share: their settings, the rows they yield, and reading text files."""

import gzip
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from branchsweep_base.errors import InputError
from trainers.corpora.source import ReadOptions
from trainers.corpora.utterance import Problem, RowError

AUDIO_SUFFIXES = (
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".opus",
    ".sph",
    ".aif",
    ".aiff",
    ".au",
    ".m4a",
    ".webm",
    ".aac",
    ".mp4",
    ".amr",
    ".3gp",
    ".wma",
    ".caf",
)

# An `Utterance`'s fields, with `audio` as the corpus wrote it. It may also hold the `split` that
# the corpus puts it in, and its span as `samples`: (start, stop or None).
Row = dict[str, Any]
Rows = Iterable[Row | Problem]
Entry = TypeVar("Entry")


@dataclass
class Reading:
    """The state of reading one corpus. A reader sets `format` once it knows, and may add notes."""

    options: ReadOptions
    allow_commands: bool
    format: str | None
    notes: list[str] = field(default_factory=list)

    def command(self, text: str) -> Row:
        if not self.allow_commands:
            raise RowError("command", f"the audio comes from running '{' '.join(text.split())}'")
        return {"audio": "", "command": text.strip()}


def each_row(
    entries: Iterable[tuple[str, Entry] | Problem], convert: Callable[[Entry], Row]
) -> Iterator[Row | Problem]:
    """Convert each (origin, entry) to a row. Yield a `Problem` for a bad one, and go on."""
    for entry in entries:
        if isinstance(entry, Problem):
            yield entry
            continue
        try:
            yield {"origin": entry[0], **convert(entry[1])}
        except RowError as error:
            yield error.at(entry[0])


def plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def read_text(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from error


def numbered_lines(path: Path, text: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield (`file:line`, text) for each line that is not blank."""
    name = str(path)
    for number, line in enumerate((read_text(path) if text is None else text).split("\n"), 1):
        if line := line.strip():
            yield f"{name}:{number}", line


def first_word(line: str) -> tuple[str, str]:
    """Split a line into its id and the rest, which may be empty."""
    key, *rest = line.split(maxsplit=1)
    return key, "".join(rest)


def number(value: Any, name: str, *, signed: bool = False) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not math.isfinite(result) or (result < 0 and not signed):
        raise RowError("malformed row", f"{name} should be a number such as 1.5, got {value!r}")
    return result


def whole_number(value: Any, name: str) -> int:
    result = number(value, name)
    if not result.is_integer():
        raise RowError("malformed row", f"{name} should be a whole number, got {value!r}")
    return int(result)


def span(offset: float, duration: float | None) -> Row:
    if duration is not None and duration <= 0:
        raise RowError("malformed row", f"the span from {offset:g} s lasts {duration:g} s")
    return {"offset_seconds": offset, "duration_seconds": duration and round(duration, 9)}

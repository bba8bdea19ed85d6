"""One row of a corpus, whatever format it came in."""

from dataclasses import dataclass
from pathlib import Path

from search_space.inputs.errors import InputError


@dataclass(frozen=True, slots=True, kw_only=True)
class Utterance:
    id: str
    audio: Path
    text: str
    origin: str  # The file and line that list it, for messages.
    offset_seconds: float = 0.0
    duration_seconds: float | None = None  # None runs to the end of the file.
    speaker: str | None = None


def numbered_lines(path: Path) -> list[tuple[str, str]]:
    """Return each line that is not blank, after its place as `file:line`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    lines = enumerate(text.split("\n"), start=1)
    return [(f"{path}:{number}", line.strip()) for number, line in lines if line.strip()]

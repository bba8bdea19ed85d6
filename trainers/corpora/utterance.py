"""One row of a corpus, whatever format it came in, and what can be wrong with it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Packed(NamedTuple):
    """A member of a tar file or, without a `size`, a cell of a Parquet file."""

    name: str  # Of the member, or the column.
    start: int  # Its first byte, or its row within the row group.
    size: int | None = None
    group: int = 0


class Recording(NamedTuple):
    """Where encoded audio is: a file, a part of an archive or a shard, or a command's output."""

    path: Path  # For a command, the folder that it runs in.
    archive_offset: int | None = None
    command: str | None = None
    packed: Packed | None = None

    def __str__(self) -> str:
        if self.packed:
            return f"{self.path}:{self.packed.name}"
        if self.command:
            return f"'{self.command}'"
        return str(self.path) + ("" if self.archive_offset is None else f":{self.archive_offset}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Utterance:
    id: str
    audio: Path
    text: str
    origin: str  # The file and line that list it, for messages.
    offset_seconds: float = 0.0
    duration_seconds: float | None = None  # None runs to the end of the file.
    speaker: str | None = None
    channel: int | None = None  # Counted from 0. None mixes all of them.
    speed: float = 1.0  # The span is in the recording's own time, before this applies.
    archive_offset: int | None = None
    command: str | None = None
    packed: Packed | None = None

    @property
    def recording(self) -> Recording:
        return Recording(self.audio, self.archive_offset, self.command, self.packed)

    @property
    def excerpt(self) -> tuple[float, float | None, int | None, float]:
        """The offset, duration, channel and speed, which select samples from the recording."""
        return self.offset_seconds, self.duration_seconds, self.channel, self.speed


# Each kind of bad row, and how to fix it.
CURES = {
    "malformed row": "Mend these lines.",
    "missing text": "Add the transcripts.",
    "missing recording": "List the recordings, or remove the rows that name them.",
    "duplicate id": "Keep one row of each id.",
    "command": "If you trust them, set data.allow_commands: true (data inspect: --allow-commands).",
    "unsupported audio": "Save this audio as files, and list those.",
    "missing audio": "If the paths start at another folder, set data.root (data inspect: --root).",
    "missing member": "Keep all the shards beside their manifest.",
    "unreadable audio": "Replace the files. WAV, FLAC, MP3, Ogg, M4A, WebM and SPHERE are read.",
    "missing channel": "Channels count from 0. Check data.channel.",
    "span past the end": "Offsets and durations are in seconds.",
    "clip too long": "Cut long recordings into utterances, with offsets or a segments file.",
}


class RowError(ValueError):
    """An error in one row. The caller that knows the row's place turns it into a `Problem`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    def at(self, origin: str) -> "Problem":
        return Problem(origin, self.kind, str(self))


class Problem(NamedTuple):
    """Why one row cannot be used."""

    origin: str
    kind: str
    message: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.kind}: {self.message}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    return kinds


def describe_problems(problems: Iterable[Problem], shown: int = 10) -> str:
    """List the first few of every kind, so that a common one cannot hide a rare one."""
    lines: list[str] = []
    for kind, found in by_kind(problems).items():
        distinct = list(dict.fromkeys(found))
        lines += map(str, distinct[:shown])
        more = f"... and {len(distinct) - shown:,} more. " if len(distinct) > shown else ""
        lines.append(f"  {more}{CURES[kind]}")
    return "\n".join(lines)

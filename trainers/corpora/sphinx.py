"""CMU Sphinx's layout, as AN4 uses it: `etc/X.transcription`, `etc/X.fileids` and `wav/`."""

import re
from pathlib import Path, PurePosixPath

from trainers.corpora.rows import Reading, Row, Rows, each_row, numbered_lines
from trainers.corpora.utterance import Problem, RowError

_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)")


def read_sphinx(transcription: Path, reading: Reading) -> Rows:
    """Read a transcription file. A recording's speaker is the folder that holds it."""
    listing = transcription.with_suffix(".fileids")
    root = reading.options.root or transcription.parent.parent / "wav"
    recordings: dict[str, PurePosixPath] = {}
    unused: dict[str, str] = {}
    for origin, line in numbered_lines(listing):
        name = PurePosixPath(line).name
        if name in recordings:
            yield Problem(origin, "duplicate id", f"'{name}' is already at {unused[name]}")
        else:
            recordings[name], unused[name] = PurePosixPath(line), origin

    def convert(line: str) -> Row:
        match = _LINE.fullmatch(line)
        if not match:
            raise RowError("malformed row", "expected 'WORDS (utterance-id)'")
        if match["id"] not in recordings:
            raise RowError("missing recording", f"'{match['id']}' is not in {listing}")
        unused.pop(match["id"], None)
        recording = recordings[match["id"]]
        suffix = ".sph" if (root / f"{recording}.sph").exists() else ".wav"
        return {
            "id": match["id"],
            "audio": f"{root / recording}{suffix}",
            "text": re.sub(r"</?s>", " ", match["text"]).strip(),
            "speaker": recording.parent.name or None,
        }

    yield from each_row(numbered_lines(transcription), convert)
    for name, origin in unused.items():
        yield Problem(origin, "missing text", f"'{name}' has no line in {transcription}")

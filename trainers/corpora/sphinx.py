"""CMU Sphinx's layout, as AN4 uses it: `etc/X.transcription`, `etc/X.fileids` and `wav/`."""

import re
from pathlib import Path, PurePosixPath

from search_space.inputs.errors import InputError
from trainers.corpora.utterance import Utterance, numbered_lines

_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)")


def read_sphinx(transcription: Path) -> list[Utterance]:
    """Read a transcription file. A recording's speaker is the folder that holds it."""
    listing = transcription.with_suffix(".fileids")
    recordings = [PurePosixPath(line) for _, line in numbered_lines(listing)]
    by_id = {recording.name: recording for recording in recordings}
    utterances = []
    for origin, line in numbered_lines(transcription):
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{origin}: expected 'WORDS (utterance-id)'")
        if match["id"] not in by_id:
            raise InputError(f"{origin}: '{match['id']}' is not in {listing}, or is listed twice")
        recording = by_id.pop(match["id"])
        stem = transcription.parent.parent / "wav" / recording
        sphere = Path(f"{stem}.sph")
        utterances.append(
            Utterance(
                id=match["id"],
                audio=sphere if sphere.exists() else Path(f"{stem}.wav"),
                text=re.sub(r"</?s>", " ", match["text"]).strip(),
                origin=origin,
                speaker=recording.parent.name or None,
            )
        )
    if by_id:
        raise InputError(f"{transcription}: no line for '{next(iter(by_id))}' of {listing}")
    return utterances

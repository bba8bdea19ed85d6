"""Finding an utterance's fields among a table's columns or a JSON row's keys."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from trainers.corpora.rows import Reading, Row, number, span, whole_number
from trainers.corpora.utterance import RowError

# In order of preference.
_NAMES = {
    "audio": "audio_filepath audio_filename file_name wav audio_path wav_path wav_filename "
    "audio_file file_path path audio file",
    "text": "text sentence transcription transcript wrd words normalized_text",
    "speaker": "speaker speaker_id spk_id client_id spk",
    "id": "id utterance_id utt_id",
    "offset": "offset start start_time",
    "end": "end stop end_time",
    "duration": "duration",
}
_PLACEHOLDER = re.compile(r"(\{\w+\}|\$\w+)[/\\]*")


_SPAN_OR_SPLIT = re.compile("start|begin|end|stop|offset|split|subset")


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Drop case and punctuation, so that `Audio Path`, `audioPath` and `audio_path` match."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_columns(names: Iterable[str], reading: Reading) -> dict[str, list[str]]:
    """Return the names that could hold each field, the best first."""
    stated = reading.options.columns.model_dump() if reading.options.columns else {}
    found = {}
    for role, usual in _NAMES.items():
        wanted = [stated[role]] if stated.get(role) else usual.split()
        keys = map(normalize_name, wanted)
        if matches := [name for key in keys for name in names if normalize_name(name) == key]:
            found[role] = matches
    return found


class RowMaker:
    """A converter of one file's records into rows, by the conventions of `reading.format`."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._layouts: dict[tuple[str, ...], dict[str, str]] = {}

    def _layout(self, names: tuple[str, ...]) -> dict[str, str]:
        found, stated = find_columns(names, self._reading), self._reading.options.columns
        for role in ["audio", "text", *(["speaker"] if stated and stated.speaker else [])]:
            if role not in found:
                raise RowError(
                    "missing text" if role == "text" else "malformed row",
                    f"no {role} among {', '.join(names)}. If it is one of these, name it in "
                    f"data.columns.{role}",
                )
        for role, (best, *others) in found.items():
            if others and normalize_name(others[0]) == normalize_name(best):
                raise RowError("malformed row", f"two fields are named '{best}'")
            note = f"the {role} is taken from '{best}', not '{', '.join(others)}' (data.columns)"
            if others and role in ("audio", "text", "speaker") and note not in self._reading.notes:
                self._reading.notes.append(note)
        # Other tools' columns are many and harmless, but these would change what is trained on.
        used = {name for matches in found.values() for name in matches}
        unused = (name for name in names if name not in used)
        if unread := [name for name in unused if _SPAN_OR_SPLIT.match(normalize_name(name))]:
            listed = ", ".join(unread)
            note = f"'{listed}' is not read: every row is used, and spans need usual names"
            if note not in self._reading.notes:
                self._reading.notes.append(note)
        self._layouts[names] = {role: matches[0] for role, matches in found.items()}
        return self._layouts[names]

    def without_audio(self, record: Mapping[str, Any]) -> Row:
        """Return the text, the speaker and any id as `label`, for a clip that its shard holds.

        Any times are of the recording that the clip was cut from, and so are not read.
        """
        found, stated = find_columns(record, self._reading), self._reading.options.columns
        audio = (stated and stated.audio) or "audio"
        if "text" not in found or (stated and stated.speaker and "speaker" not in found):
            self._layout((*record, audio))  # It says what is missing.
        names = (name for role in ("text", "speaker") for name in found.get(role, ()))
        row = self({audio: "-"} | {name: record[name] for name in names})
        label = record[found["id"][0]] if "id" in found else None
        return {"text": row["text"], "speaker": row["speaker"], "label": label}

    def __call__(self, record: Mapping[str, Any]) -> Row:
        names, format = tuple(record), self._reading.format
        layout = self._layouts.get(names) or self._layout(names)
        fields = {role: record[name] for role, name in layout.items()}
        if format == "speechbrain" and isinstance(part := fields["audio"], dict):
            fields |= {"audio": part.get("file"), "offset": part.get("start")}
            fields["end"] = part.get("stop")
        if fields["text"] is None:
            raise RowError("missing text", f"'{layout['text']}' has no value")
        for role, value in fields.items():
            if not (value is None or isinstance(value, str)):
                raise RowError("malformed row", f"the {role} should be text or a number: {value}")
        text = fields.pop("text").strip()
        fields = {role: kept for role, value in fields.items() if value and (kept := value.strip())}
        if "audio" not in fields:
            raise RowError("malformed row", f"'{layout['audio']}' is empty")
        if "end" in fields and "offset" in layout and "offset" not in fields:
            raise RowError("malformed row", f"'{layout['offset']}' is empty, but there is an end")

        row: Row = {"audio": fields["audio"], "text": text, "speaker": fields.get("speaker")}
        if format == "speechbrain":
            if placeholder := _PLACEHOLDER.match(row["audio"]):
                row["audio"] = row["audio"][placeholder.end() :]
            row |= _span_in_samples(fields)
        elif format == "nemo" or "offset" in layout or "end" in fields:
            # Elsewhere, a duration alone only describes the file, and in units of its own.
            row |= _span_in_seconds(fields)
        offset = row.get("offset_seconds")
        row["id"] = f"{row['audio']}@{offset}" if offset else row["audio"]
        if format in ("speechbrain", "table"):  # Others' `id` may number sentences, not clips.
            row["id"] = fields.get("id", row["id"])
        return row


def _span_in_seconds(fields: Mapping[str, str]) -> Row:
    offset = number(fields.get("offset", 0), "offset")
    if "end" in fields:
        return span(offset, number(fields["end"], "end") - offset)
    return span(offset, number(fields["duration"], "duration") if "duration" in fields else None)


def _span_in_samples(fields: Mapping[str, str]) -> Row:
    """Read SpeechBrain's span, which ends with the file if `stop` is absent or equals `start`."""
    start = whole_number(fields.get("offset", 0), "start, in samples,")
    stop = whole_number(fields.get("end", start), "stop, in samples,")
    if stop < start:
        raise RowError("malformed row", f"stop ({stop}) is before start ({start})")
    return {"samples": (start, stop if stop > start else None)} if stop else {}

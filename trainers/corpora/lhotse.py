"""Lhotse's cuts, and its recordings with supervisions. Each supervision is an utterance."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from branchsweep_base.records import as_list
from trainers.corpora.records import Records, read_records
from trainers.corpora.rows import Reading, Row, Rows, each_row, number, span, whole_number
from trainers.corpora.utterance import Problem, RowError, counted

LHOTSE_KEYS = {"supervisions", "tracks", "recording_id", "sources"}

_ROUNDING_SECONDS = 0.001
Json = dict[str, Any]


def read_lhotse(path: Path, records: Records, keys: set[str], reading: Reading) -> Rows:
    """Read cuts, or either one of a pair of files named for recordings and supervisions."""
    if "sources" in keys:
        partner = _partner(path, "recordings", "supervisions")
        if partner is None:
            raise InputError(
                f"{path}: lists recordings, which have no text. Keep their supervisions beside "
                "it, under the same name with 'supervisions' for 'recordings'."
            )
        return _join(records, read_records(partner)[1], str(path), reading)
    if "recording_id" in keys:
        partner = _partner(path, "supervisions", "recordings")
        where = partner or "a file beside this one, named with 'recordings' for 'supervisions'"
        return _join(read_records(partner)[1] if partner else iter(()), records, where, reading)
    cuts = _supervisions_of(records, reading)
    return _once_each(each_row(cuts, lambda entry: _utterance(*entry, reading=reading)))


def _partner(path: Path, own: str, other: str) -> Path | None:
    partner = path.with_name(path.name.replace(own, other))
    return partner if partner != path and partner.is_file() else None


@contextmanager
def _lhotse_fields() -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise RowError("malformed row", f"Lhotse's field {error} is missing") from None
    except (TypeError, AttributeError) as error:
        raise RowError("malformed row", f"not laid out as Lhotse writes it ({error})") from None


def _join(recordings: Records, supervisions: Records, where: object, reading: Reading) -> Rows:
    by_id: dict[str, Json] = {}
    for entry in recordings:
        if isinstance(entry, Problem):
            yield entry
        elif by_id.setdefault(name := str(entry[1].get("id")), entry[1]) is not entry[1]:
            yield Problem(entry[0], "duplicate id", f"recording '{name}' is already listed")

    def convert(supervision: Json) -> Row:
        name = str(supervision.get("recording_id"))
        if name not in by_id:
            raise RowError("missing recording", f"recording '{name}' is not in {where}")
        return _utterance(supervision, {"recording": by_id[name]}, reading)

    yield from each_row(supervisions, convert)


def _supervisions_of(
    cuts: Records, reading: Reading
) -> Iterator[tuple[str, tuple[Json, Json]] | Problem]:
    silent: list[Problem] = []
    has_any = False
    for entry in cuts:
        if isinstance(entry, Problem):
            yield entry
            continue
        origin, name = entry[0], f"cut '{entry[1].get('id')}'"
        no_text = RowError("missing text", f"{name} has no supervision, and so no text")
        try:
            with _lhotse_fields():
                parts = [cut for _, cut in _parts_of(entry[1], name)]
                has_text = any(cut.get("supervisions") for cut in parts)
                if not all(cut.get("recording") for cut in parts):
                    raise RowError("missing recording", f"{name} has no audio, at most features")
                if not has_text and any(map(_is_whole_recording, parts)):
                    raise no_text
        except RowError as error:
            yield error.at(origin)
            continue
        silent += [no_text.at(origin)] * (not has_text)
        has_any |= has_text
        for cut in parts:
            own = cut | {"is_padded": "tracks" in entry[1]}
            yield from ((origin, (one, own)) for one in as_list(cut.get("supervisions") or []))
    if not has_any:
        yield from silent
    elif silent:
        reading.notes.append(f"{counted(len(silent), 'window')} without a supervision, left out")


def _parts_of(cut: Json, name: str) -> list[tuple[float, Json]]:
    """Return the cuts that padding or joining has put end to end, each with its offset."""
    if "tracks" not in cut:
        return [] if cut.get("type") == "PaddingCut" else [(0.0, cut)]
    parts = [
        (number(track.get("offset", 0), "offset") + offset, part)
        for track in cut["tracks"]
        for offset, part in _parts_of({"type": track.get("type")} | track["cut"], name)
    ]
    parts.sort(key=lambda part: part[0])
    for (start, part), (following, _) in pairwise(parts):
        if start + number(part["duration"], "duration") > following + _ROUNDING_SECONDS:
            raise RowError("unsupported audio", f"{name} is mixed as it loads")
    return parts


def _is_whole_recording(cut: Json) -> bool:
    whole = number(cut["recording"]["duration"], "duration")
    return number(cut["duration"], "duration") >= whole - _ROUNDING_SECONDS


def _once_each(rows: Rows) -> Rows:
    """Leave out a supervision's repeats. Each window that it overlaps lists the whole of it."""
    seen: dict[str, Row] = {}
    for row in rows:
        if isinstance(row, Problem) or (first := seen.setdefault(row["id"], row)) is row:
            yield row
            continue
        times = ("offset_seconds", "duration_seconds")
        is_near = all(abs(row[key] - first[key]) <= _ROUNDING_SECONDS for key in times)
        if not (is_near and all(row.get(k) == first.get(k) for k in ("audio", "command", "text"))):
            yield row


def _utterance(supervision: Json, cut: Json, reading: Reading) -> Row:
    """Convert a supervision to a row.

    Its start counts from its cut's, and both are times after any change of speed.
    """
    with _lhotse_fields():
        if supervision.get("text") is None:
            raise RowError("missing text", f"supervision '{supervision['id']}' has no text")
        speed = _speed(cut["recording"])
        start = number(supervision["start"], "start", signed=True)
        start = round(start + number(cut.get("start", 0), "start"), 6)
        duration = number(supervision["duration"], "duration")
        if cut.get("is_padded"):  # A supervision may have been stretched over the padding.
            first = number(cut["start"], "start")
            end = min(start + duration, first + number(cut["duration"], "duration"))
            if start < 0 or start + duration > number(cut["recording"]["duration"], "duration"):
                start, duration = max(start, first), end - max(start, first)
        start = number(0 if -_ROUNDING_SECONDS < start < 0 else start, "start")
        wanted = _channels(cut.get("channel", supervision.get("channel", 0)))
        own = [one for one in _channels(supervision.get("channel", wanted)) if one in wanted]
        return {
            "id": supervision["id"].strip(),
            "text": supervision["text"].strip(),
            "speaker": (supervision.get("speaker") or "").strip() or None,
            "speed": speed,
            **span(start * speed, duration * speed),
            **_audio(cut["recording"], own or wanted, reading),
        }


def _channels(value: Any) -> list[int]:
    return [whole_number(channel, "channel") for channel in as_list(value)]


def _speed(recording: Json) -> float:
    """Return the speed factor of a recording's transforms, which Lhotse applies as it loads.

    `Resample` is ignored, since audio is resampled for the front end anyway.
    """
    speed = 1.0
    for transform in recording.get("transforms") or ():
        if transform["name"] == "Speed":
            speed *= number(transform["kwargs"]["factor"], "factor")
        elif transform["name"] != "Resample":
            raise RowError("unsupported audio", f"it needs Lhotse's {transform['name']} transform")
    return speed


def _audio(recording: Json, channels: list[int], reading: Reading) -> Row:
    if reading.options.channel in channels:
        channels = [reading.options.channel]
    for source in recording["sources"]:
        held = _channels(source["channels"])
        if channels == held or (len(channels) == 1 and channels[0] in held):
            row: Row = {"channel": held.index(channels[0])} if len(channels) == 1 else {}
            if source["type"] == "command":
                return row | reading.command(source["source"])
            if source["type"] != "file":
                raise RowError("unsupported audio", f"its source is of type '{source['type']}'")
            return row | {"audio": source["source"].strip()}
    raise RowError("missing channel", f"no one source has just the channels {channels}; choose one")

"""The objects of a JSON file, each with its line, whether it holds lines, a list or a mapping."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from trainers.corpora.rows import numbered_lines, plain_name, read_text
from trainers.corpora.utterance import Problem

Records = Iterator[tuple[str, dict[str, Any]] | Problem]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise ValueError(f"'{key}' is given twice")
    return record


# Numbers stay as written, so that the transcript 1.50 does not become 1.5.
DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_without_repeats
)
_OPENS_A_MAPPING = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{')
_NEXT_LINE_OF_JSON = re.compile(r"\}\s*\n\s*\{")
_SPACE = re.compile(r"\s*")


def read_records(path: Path) -> tuple[bool, Records]:
    """Return whether the file maps ids to objects, and the objects, which then hold their `id`."""
    text = read_text(path)
    keyed = bool(
        _OPENS_A_MAPPING.match(text)
        and not plain_name(path).endswith(".jsonl")
        and not _NEXT_LINE_OF_JSON.search(text)
    )
    in_one_piece = keyed or re.match(r"\s*\[", text)
    return keyed, _members(path, text, keyed) if in_one_piece else _lines(path, text)


def _checked(origin: str, value: Any) -> tuple[str, dict[str, Any]] | Problem:
    if isinstance(value, dict):
        return origin, value
    return Problem(origin, "malformed row", "expected a JSON object, in braces")


def _lines(path: Path, text: str) -> Records:
    for origin, line in numbered_lines(path, text):
        try:
            yield _checked(origin, DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            yield Problem(origin, "malformed row", f"not one JSON object on a line ({reason})")


def _members(path: Path, text: str, keyed: bool) -> Records:
    """Yield the members of the outermost list or mapping, each with its line.

    They are parsed one by one, since `json` keeps neither lines nor repeated ids.
    """

    def skip(at: int) -> int:
        return _SPACE.match(text, at).end()  # type: ignore[union-attr]

    def past(mark: str, at: int) -> int:
        if not text.startswith(mark, skip(at)):
            raise json.JSONDecodeError(f"Expecting '{mark}'", text, skip(at))
        return skip(skip(at) + 1)

    opening, closing = "{}" if keyed else "[]"
    at, line, counted_to = past(opening, 0), 1, 0
    try:
        while not text.startswith(closing, at):
            line, counted_to = line + text.count("\n", counted_to, at), at
            value, at = DECODER.raw_decode(text, at)
            if keyed:
                key, (value, at) = value, DECODER.raw_decode(text, past(":", at))
                if isinstance(value, dict):
                    value = {name: value[name] for name in value if name.lower() != "id"}
                    value["id"] = key
            yield _checked(f"{path}:{line}", value)
            at = skip(at) if text.startswith(closing, skip(at)) else past(",", at)
        if skip(at + 1) < len(text):
            raise json.JSONDecodeError("Extra data", text, skip(at + 1))
    except (ValueError, RecursionError) as error:
        place, reason = getattr(error, "lineno", line), getattr(error, "msg", error)
        raise InputError(f"{path}:{place}: not valid JSON ({reason})") from None

"""A model's hypotheses, in the formats that scoring tools read. No torch."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import Kind, check_output
from branchsweep_base.storage import write_text

HYPOTHESES = "hypotheses.jsonl"


def _escape(text: str, also: str = "") -> str:
    """Percent-encode what would end an id in either format. Distinct ids stay distinct."""
    return re.sub(
        rf"[\s%(){also}]", lambda hit: "".join(f"%{byte:02X}" for byte in hit[0].encode()), text
    )


def _kaldi_line(row: dict[str, Any], words: str) -> str:
    return f"{_escape(row['id'])} {words}".rstrip()


def _sclite_line(row: dict[str, Any], words: str) -> str:
    """Format a `.trn` line. sclite reads an id up to its first `-` or `_` as the speaker."""
    speaker = _escape(row["speaker"] or "unknown", also=r"_\-")
    return f"{words} ({speaker}-{_escape(row['id'])})".lstrip()


def add_hypotheses(model: Path, lines: str) -> None:
    """Store these JSON lines, in place of any of the same split and mode."""
    file, place = model / HYPOTHESES, itemgetter("split", "mode")
    new = {place(json.loads(line)) for line in lines.encode().splitlines()}
    stored = file.read_bytes().splitlines(keepends=True) if file.is_file() else []
    kept = b"".join(line for line in stored if place(json.loads(line)) not in new)
    write_text(file, kept.decode() + lines)


def write_model_hypotheses(model: Path, mode: str, out: Path, *, force: bool = False) -> list[Path]:
    """Write `ref` and `hyp`, as `.text` and `.trn`, in a folder per split. Return the folders."""
    if not (model / HYPOTHESES).is_file():
        raise InputError(f"{model}: has no {HYPOTHESES}, which a finished training leaves")
    splits = defaultdict(list)
    for row in map(json.loads, (model / HYPOTHESES).read_bytes().splitlines()):
        if row["mode"] == mode:
            splits[out / quote(row["split"].replace("/", "-", 1), safe="")].append(row)
    for folder in splits:
        check_transcripts(folder, force=force)
    for folder, rows in splits.items():
        write_transcripts(rows, folder)
    return list(splits)


def check_transcripts(folder: Path, *, force: bool, inputs: Sequence[Path | None] = ()) -> None:
    """Raise InputError unless `write_transcripts` may write here.

    Its files are plain text, so an earlier output is known by having all four, equally long.
    """
    files = [folder / f"{name}.{suffix}" for name in ("ref", "hyp") for suffix in ("text", "trn")]
    lengths = {file.read_bytes().count(b"\n") if file.is_file() else None for file in files}
    is_ours = len(lengths) == 1
    for file in files:
        check_output(
            file,
            Kind("one of four transcripts", () if is_ours else None),
            force=force,
            inputs=inputs,
        )


def write_transcripts(rows: Sequence[dict[str, Any]], folder: Path) -> None:
    """Write Kaldi and sclite files from rows of `id`, `speaker`, `reference` and `hypothesis`."""
    rows = sorted(rows, key=lambda row: _escape(row["id"]))  # Kaldi wants byte order.
    for suffix, line in ("text", _kaldi_line), ("trn", _sclite_line):
        for name, key in ("ref", "reference"), ("hyp", "hypothesis"):
            lines = (line(row, " ".join(row[key].split())) + "\n" for row in rows)
            write_text(folder / f"{name}.{suffix}", "".join(lines))

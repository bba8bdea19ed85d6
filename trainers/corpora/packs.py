"""Reading one recording's bytes out of a tar or Parquet file, in place."""

import gzip
import shutil
import threading
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainers.corpora.scratch import Scratch
from trainers.corpora.utterance import Packed, Recording, RowError

# Threads read neighbouring recordings at once, and should unpack their shard once between them.
_UNPACKING = threading.Lock()


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".tgz")


def read_packed(recording: Recording) -> bytes:
    path, packed = recording.path, recording.packed
    assert packed
    if packed.size is None:
        return _parquet_cell(recording, packed)
    with _UNPACKING:
        file = (
            _unpacked(path, path.stat().st_mtime_ns).reader()
            if is_compressed(path)
            else path.open("rb")
        )
    with file:
        file.seek(packed.start)
        content = file.read(packed.size)
    if len(content) < packed.size:
        raise RowError("unreadable audio", f"{recording}: the archive is cut off")
    return content


@lru_cache(maxsize=2)
def _unpacked(path: Path, modified: int) -> Scratch:
    scratch = Scratch()
    try:
        with gzip.open(path) as file:
            shutil.copyfileobj(file, scratch.file)
    except (EOFError, zlib.error) as error:
        raise RowError("unreadable audio", f"{path}: {error}") from None
    return scratch


def _parquet_cell(recording: Recording, packed: Packed) -> bytes:
    import pyarrow

    try:
        with _UNPACKING:
            cells = _row_group(
                recording.path, recording.path.stat().st_mtime_ns, packed.name, packed.group
            )
    except pyarrow.ArrowException as error:
        raise RowError("unreadable audio", f"{recording}: {error}") from None
    cell = cells[packed.start].as_py()
    if not (content := cell.get("bytes") if isinstance(cell, dict) else cell):
        raise RowError("unreadable audio", f"{recording}: the row holds no audio")
    return content


@lru_cache(maxsize=2)
def _row_group(path: Path, modified: int, column: str, group: int) -> Any:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        return file.read_row_group(group, [column], use_threads=False).column(0)

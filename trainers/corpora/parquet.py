"""Parquet shards, such as Hugging Face's, with their audio inside or with its paths."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from trainers.corpora.columns import RowMaker, find_columns
from trainers.corpora.rows import Reading, Row, Rows, each_row
from trainers.corpora.shards import describe_absent, expand
from trainers.corpora.utterance import Packed, Problem


def read_parquet(path: Path, reading: Reading) -> Rows:
    import pyarrow  # Slow to import.

    shards, rows = expand(path), list[Row | Problem]()
    reading.notes += describe_absent(shards)
    for shard in shards:
        try:
            rows += _read_shard(shard, reading)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{shard}: cannot be read as Parquet ({error})") from None
    good = [row for row in rows if not isinstance(row, Problem) and "label" in row]
    labels = [row.pop("label") for row in good]
    if all(labels) and len(set(labels)) == len(labels):  # An `id` may number sentences, not clips.
        for row, label in zip(good, labels, strict=True):
            row["id"] = label
    return rows


def _embedded_column(schema: Any, reading: Reading) -> str | None:
    """Return the column that holds encoded audio, alone or as the `bytes` of a record."""
    from pyarrow import types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return types.is_binary(kind) or types.is_large_binary(kind)

    names = [field.name for field in schema if holds_bytes(field.type)]
    is_stated = reading.options.columns and reading.options.columns.audio
    found = find_columns(names, reading).get("audio") or ([] if is_stated else names)
    if len(found) > 1:
        raise InputError(f"data.columns.audio: choose among the columns {', '.join(found)}")
    return next(iter(found), None)


def _read_shard(shard: Path, reading: Reading) -> Iterator[Row | Problem]:
    from pyarrow.parquet import ParquetFile

    make_row = RowMaker(reading)
    with ParquetFile(shard) as file:
        column, number = _embedded_column(file.schema_arrow, reading), 0
        others = [name for name in file.schema_arrow.names if name != column]
        for group in range(file.num_row_groups):
            is_linked = bool(column) and _has_no_bytes(
                file.metadata.row_group(group), f"{column}.bytes"
            )
            wanted = [*others, f"{column}.path"] if is_linked else others
            for index, values in enumerate(file.read_row_group(group, wanted).to_pylist()):
                number += 1
                record: dict[str, Any] = {
                    k: str(v) if type(v) in (int, float) else v for k, v in values.items()
                }
                if not column:
                    yield from each_row([(f"{shard}:{number}", record)], make_row)
                    continue
                audio: Row = {
                    "audio": str(shard.absolute()),
                    "packed": Packed(column, index, None, group),
                }
                if is_linked:
                    audio = {"audio": (record.pop(column) or {}).get("path") or ""}
                audio["id"] = f"{shard.name}:{number}"
                rows = each_row([(f"{shard}:{number}", record)], make_row.without_audio)
                yield from (row if isinstance(row, Problem) else row | audio for row in rows)


def _has_no_bytes(group: Any, name: str) -> bool:
    chunks = (group.column(index) for index in range(group.num_columns))
    found = next((chunk.statistics for chunk in chunks if chunk.path_in_schema == name), None)
    return found is not None and found.null_count == group.num_rows

"""Finding the shards of a corpus, by a pattern or in a folder."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from branchsweep_base.errors import InputError

PARQUET_SUFFIXES, TAR_SUFFIXES = (".parquet",), (".tar", ".tar.gz", ".tgz")
_SHARD = re.compile(r"(.*?)(\d+(?:-of-(\d+).*?)?)?(\.parquet|\.tar|\.tar\.gz|\.tgz)", re.IGNORECASE)
_RANGE = re.compile(r"(?:\{|_OP_)(\d+)\.\.(\d+)(?:\}|_CL_)")  # The second form is NeMo's.


def is_shard(path: Path) -> bool:
    """Whether a path names one shard, or is a pattern for several."""
    return bool(_SHARD.fullmatch(path.name)) and not path.is_dir()


def is_there(path: Path) -> bool:
    return path.exists() or (is_shard(path) and bool(expand(path)))


def expand(pattern: Path) -> list[Path]:
    """Return the shards that a name with `*` or a range such as `{000..127}` stands for."""
    if pattern.exists():
        return [pattern]
    if not (found := _RANGE.search(pattern.name)):
        return sorted(path for path in pattern.parent.glob(pattern.name) if path.name[0] != ".")
    first, last = found.groups()
    names = (
        pattern.name.replace(found[0], str(n).zfill(len(first)))
        for n in range(int(first), int(last) + 1)
    )
    shards = []
    for shard in map(pattern.with_name, names):
        if not shard.is_file():
            raise InputError(f"{shard}: no such shard, though {pattern.name} names it")
        shards.append(shard)
    return shards


def group_shards(entries: Iterable[Path]) -> list[Path]:
    """Return a pattern for each set of shards whose names differ only in their numbers."""
    patterns = {}
    for entry in entries:
        if (name := _SHARD.fullmatch(entry.name)) and entry.is_file():
            prefix, number, _, suffix = name.groups()
            if number or suffix in PARQUET_SUFFIXES:  # A lone tar file is likelier a download.
                pattern = f"{glob.escape(prefix)}[0-9]*{suffix}" if number else entry.name
                patterns[pattern] = entry.with_name(pattern)
    return list(patterns.values())


def describe_absent(shards: list[Path]) -> list[str]:
    """Say if the shards are fewer than their names state, as in `train-00002-of-00064`."""
    names = filter(None, (_SHARD.fullmatch(shard.name) for shard in shards))
    stated = max((int(name[3] or 0) for name in names), default=0)
    return [f"only {len(shards):,} of its {stated:,} shards are read"] * (len(shards) < stated)

"""The one rule for what a command or a public function may write over.

A command's inputs, and a sweep's or a model's own files, are never replaced. An earlier output of
the same kind may be, where the command has such a kind. Anything else needs `force`.
"""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from branchsweep_base.errors import InputError
from branchsweep_base.storage import write_text

PathLike = str | os.PathLike[str]

_SWEEP_FILES = (
    *("ledger.sqlite*", "resolved.yaml", "utterances.json", "dashboard.html", "mlflow.*"),
    *("driver.lock", "driver.lease", "tracking.lock", "tracking.lease"),
)
_SWEEP_FOLDERS = ("jobs", "parent", "mlflow-artifacts")
_MODEL_FILES = (
    *("architecture.yaml", "weights.safetensors", "model.json", "tokens.model", "outcome.json"),
    *("hypotheses.jsonl", "job.json", "checkpoint.pt", "pretraining.json", "tracking.json"),
)
_MODEL_MARKS = ("weights.safetensors", "job.json")  # The second is there from a training's start.
_MOST_BYTES = 200_000_000  # No output that may be replaced is larger.


class Kind(NamedTuple):
    """A kind of output, known by the pieces of text that every file of it holds."""

    name: str
    marks: tuple[bytes, ...] | None  # None if no file is of this kind.

    def includes(self, path: Path) -> bool:
        if self.marks is None or path.stat().st_size > _MOST_BYTES:
            return False
        content = b"\n" + path.read_bytes()
        return all(mark in content for mark in self.marks)


def check_new(path: PathLike, *, folder: bool = False) -> None:
    """Raise InputError unless nothing is at this path or, with `folder`, an empty folder."""
    path = Path(path)
    if os.path.lexists(path) and not (folder and path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path}: already exists. Remove it, or choose another name.")
    _refuse_owned(path)


def check_output(
    path: PathLike, kind: Kind, *, force: bool = False, inputs: Iterable[PathLike | None] = ()
) -> None:
    """Raise InputError unless a file of this kind may be written at this path.

    Within an input that is a folder, any file of another kind counts as an input.
    """
    path = Path(path)
    _refuse_owned(path)
    if not path.exists():
        return
    if path.is_dir():
        raise InputError(f"{path}: is a folder, where a file was expected. Name a file.")
    if not path.is_file():
        raise InputError(f"{path}: is not an ordinary file. Name one.")
    is_replaceable = not path.stat().st_size or kind.includes(path)
    for given in (Path(one) for one in inputs if one and Path(one).exists()):
        if given.samefile(path) or (
            given.resolve() in path.resolve().parents and not is_replaceable
        ):
            raise InputError(
                f"{path}: is among the inputs, which are never replaced. Choose another name."
            )
    if not (is_replaceable or force):
        raise InputError(
            f"{path}: already exists, and is not {kind.name} that Branchsweep wrote. Choose "
            "another name, or replace it with --force."
        )


def write_output(path: PathLike, text: str, kind: Kind, *, force: bool = False) -> None:
    check_output(path, kind, force=force)
    write_text(Path(path), text)


def _refuse_owned(path: Path) -> None:
    """Refuse the name of a sweep's or a model's own file, and any link that leads to one."""
    for place in path.parent.resolve() / path.name, path.resolve():
        if owner := _owner(place):
            raise InputError(
                f"{path}: belongs to {owner}, whose files are never replaced. Choose another name."
            )


def _owner(path: Path) -> str | None:
    name = path.name.lower()  # Some file systems ignore case.
    if name in _MODEL_FILES and any((path.parent / mark).exists() for mark in _MODEL_MARKS):
        return f"the model in {path.parent}"
    for folder in (one for one in path.parents if (one / "ledger.sqlite").exists()):
        first = path.relative_to(folder).parts[0].lower()
        is_within = first in _SWEEP_FOLDERS and (path.is_file() or folder == path.parent)
        if is_within or any(fnmatchcase(first, pattern) for pattern in _SWEEP_FILES):
            return f"the sweep in {folder}"
    return None

"""Staging an export, so that it appears whole or not at all and overwrites nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from branchsweep_base.errors import InputError
from branchsweep_base.outputs import check_new


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a scratch path. If all goes well it becomes `out`, with any files put beside it."""
    home = out.resolve().parent
    try:
        home.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".export-", dir=home)
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror})") from error
    with scratch as folder:
        yield Path(folder, out.resolve().name)
        written = sorted(Path(folder).iterdir())
        for path in written:
            check_new(home / path.name, folder=path.is_dir())
        for path in written:
            if (home / path.name).is_dir():  # An empty one, which may be the working folder.
                for child in path.iterdir():
                    child.replace(home / path.name / child.name)
            else:
                path.replace(home / path.name)

"""Carrying an unfinished step's ledgers to another machine, as text without this one's names."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from branchsweep_base.storage import write_text

_CORPUS = '"<corpus>"'


def _as_stored(path: Path) -> str:
    return json.dumps(str(path)).replace("'", "''")


def keep(ledger: Path, file: Path, corpus: Path) -> None:
    """Write a ledger's rows as SQL, without the corpus's path and the hosts that it ran on."""
    with closing(sqlite3.connect(ledger)) as stored, closing(sqlite3.connect(":memory:")) as copy:
        stored.backup(copy)
        copy.execute("UPDATE facts SET value = '[]' WHERE key = 'runs'")
        (version,) = copy.execute("PRAGMA user_version").fetchone()
        script = "\n".join([*copy.iterdump(), f"PRAGMA user_version = {version};\n"])
    write_text(file, script.replace(_as_stored(corpus), _CORPUS))


def restore(file: Path, ledger: Path, corpus: Path) -> None:
    ledger.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(ledger)) as connection:
        connection.executescript(file.read_text().replace(_CORPUS, _as_stored(corpus)))

"""The MLflow store inside a sweep folder."""

import sqlite3
from contextlib import closing
from pathlib import Path

import filelock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from search_space.storage import replacing
from sweeps.config.tracking import sqlite_uri

_ARTIFACTS = "mlflow-artifacts"


def artifact_root(database: Path) -> str:
    """Beside the database. MLflow's default is wherever the command happened to be run."""
    return (database.parent / _ARTIFACTS).as_uri()


class LocalStore:
    def __init__(self, folder: Path) -> None:
        self.database = folder.resolve() / "mlflow.db"
        self.uri = sqlite_uri(self.database)
        # Held by whichever process mirrors into the store, so that no run is created twice.
        self.lock = filelock.FileLock(self.database.with_suffix(".lock"), thread_local=False)

    def prepare(self) -> None:
        if self.database.exists():
            self._follow_move()
            return
        # Creating a store takes seconds, and MLflow cannot open one that was stopped halfway.
        with replacing(self.database) as scratch:
            SqlAlchemyStore(sqlite_uri(scratch), artifact_root(self.database)).engine.dispose()

    def _follow_move(self) -> None:
        """Point artifacts at where the folder is now. MLflow stores their paths absolute."""
        here = artifact_root(self.database)
        with closing(sqlite3.connect(self.database)) as database, database:
            query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ?"
            for (there,) in database.execute(query, [f"file:%/{_ARTIFACTS}"]).fetchall():
                if there == here:
                    continue
                for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                    database.execute(
                        f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [there, here]
                    )

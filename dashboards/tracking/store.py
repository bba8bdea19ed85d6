"""Where a sweep is mirrored: the user's own MLflow store, or the one in the sweep's folder."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from branchsweep_base.errors import warn
from dashboards.tracking.experiments import ARTIFACTS, artifact_root
from dashboards.tracking.mirror import Mirror
from dashboards.tracking.runs import SWEEP_TAG
from dashboards.tracking.schema import upgrade_own
from sweeps.config.tracking import sqlite_uri, without_credentials
from sweeps.ledger.lease import Lease
from sweeps.results.results import Results


class Store:
    """An MLflow store. Without a `uri`, it is the one in the sweep's folder."""

    def __init__(self, folder: Path, uri: str | None = None) -> None:
        self.database = folder.resolve() / "mlflow.db"
        self.uri, self._is_own = uri or sqlite_uri(self.database), not uri
        # Held by whichever process mirrors into the store, so that no run is created twice.
        self.lease = Lease(self.database.with_name("tracking.lock" if uri else "mlflow.lock"))

    def open(self, results: Results) -> Mirror:
        """Return the sweep's mirror in this store. The caller must hold the lease."""
        if self._is_own and self.database.exists() and not self._set_aside_if_damaged():
            upgrade_own(self.uri)
            self._keep_artifacts_here(results.name)
        return Mirror(self.uri, results)

    def link(self, path: str) -> str | None:
        is_server = self.uri.startswith("http")
        return without_credentials(self.uri).rstrip("/") + path if is_server else None

    def _set_aside_if_damaged(self) -> bool:
        """Rename a database that SQLite cannot read. It may hold notes that a user wants back."""
        try:
            with closing(sqlite3.connect(self.database)) as database:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                (tables,) = database.execute("SELECT count(*) FROM sqlite_master").fetchone()
        except sqlite3.OperationalError:  # It is locked, say, which is no damage.
            raise
        except sqlite3.DatabaseError as error:
            verdict, tables = str(error), None
        if verdict == "ok" and tables:
            return False
        names = (self.database.with_name(f"mlflow.damaged-{number}.db") for number in count(1))
        kept = self.database.rename(next(name for name in names if not name.exists()))
        warn(f"{self.database} is damaged. It is kept as {kept.name}, and rebuilt from the ledger.")
        return True

    def _keep_artifacts_here(self, name: str) -> None:
        """Point the artifact paths at this folder.

        MLflow stores absolute paths, and the folder may have moved or be someone else's.
        """
        _artifact_repos_cache.clear()  # By run id, which a copy of the folder shares.
        values = {"here": artifact_root(self.database), "usual": f"file:%/{ARTIFACTS}"}
        values |= {"name": name.rstrip("+"), "tag": SWEEP_TAG}
        with closing(sqlite3.connect(self.database)) as database, database:
            database.execute(
                "UPDATE experiments SET artifact_location = :here "
                "WHERE rtrim(name, '+') = :name OR artifact_location LIKE :usual "
                "OR experiment_id IN (SELECT experiment_id FROM runs JOIN tags USING (run_uuid) "
                "WHERE key = :tag)",
                values,
            )
            database.execute(
                "UPDATE runs SET artifact_uri = :here || '/' || run_uuid || '/artifacts' "
                "WHERE artifact_uri LIKE :usual || '/' || run_uuid || '/artifacts' "
                "OR run_uuid IN (SELECT run_uuid FROM tags WHERE key = :tag)",
                values,
            )

"""The ledger: one SQLite file that holds a sweep's settings and every job.

The driver alone writes it, and records each job before it is dispatched. Everything else (Optuna's
study, MLflow's runs, reports) is rebuilt from it. It uses SQLite's rollback journal rather than
WAL, which does not work on network file systems, and holds no path into the sweep's own folder.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import filelock

from search_space.inputs.errors import InputError
from search_space.specs.architecture import Architecture
from sweeps.config.costs import Costs
from trainers.training.job import Job, Outcome

FORMAT = 1
RESOLVED_CONFIG = "resolved.yaml"  # Beside the ledger: the sweep file with everything spelled out.
_BUSY_SECONDS = 600  # Outwait a reader, rather than lose a trial.
_LOCK_SECONDS = 2  # Long enough for a reader's glance at the lock to pass.

_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    architecture_id TEXT NOT NULL,
    name TEXT NOT NULL,
    job TEXT NOT NULL,
    costs TEXT NOT NULL,
    status TEXT NOT NULL,
    outcome TEXT NOT NULL,
    started REAL NOT NULL,
    ended REAL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def _model_key(architecture_id: str, recipe_values: Mapping[str, float | str]) -> str:
    return json.dumps([architecture_id, recipe_values], sort_keys=True)


def model_of(architecture: Architecture) -> str:
    """The same for all trainings of one model, whatever their seeds."""
    return _model_key(architecture.id, dict(architecture.train))


@dataclass(frozen=True, slots=True)
class Entry:
    """A job as recorded. It holds plain data, so reading it builds no spec and runs no plugin."""

    number: int
    id: str
    architecture_id: str
    name: str
    job: dict[str, Any]
    costs: dict[str, dict[str, Any]]  # By mode, then by objective.
    status: Literal["running", "stopped", "completed", "failed"]  # `stopped` is at a rung.
    outcome: Outcome  # While it runs, the curve so far.
    started: float
    ended: float | None

    @property
    def is_searched(self) -> bool:
        """Whether it was drawn from the space, and so counts towards `search.trials`."""
        return self.job["purpose"] == "search"

    @property
    def is_repeat(self) -> bool:
        return self.job["purpose"] == "confirmation"

    @property
    def model(self) -> str:
        return _model_key(self.architecture_id, self.job["architecture"]["train"])

    def errors_after(self, epochs: int, metric: str) -> dict[str, float]:
        """Dev's `wer` or `cer`, by mode."""
        return {m: getattr(s, metric) for m, s in self.outcome.curve[epochs - 1].dev.items()}


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "ledger.sqlite"
        self._lock_path = folder / "driver.lock"

    def job_folder(self, job_id: str) -> Path:
        return self.folder / "jobs" / job_id

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Be the one writer. The operating system frees the lock of a driver that dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self._lock_path).acquire(timeout=_LOCK_SECONDS)
        except filelock.Timeout:
            raise InputError(
                f"{self.folder}: another process is running this sweep. Wait for it, stop it, "
                "or choose another --out."
            ) from None
        with held:
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS)) as database:
                if self._format_of(database) == 0:
                    database.executescript(_SCHEMA)
            yield

    def has_driver(self) -> bool:
        try:
            with filelock.FileLock(self._lock_path).acquire(timeout=0.1):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # A read-only copy, where no driver can be.
            return False

    def _format_of(self, database: sqlite3.Connection) -> int:
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path}: cannot be read as a ledger ({error})") from error
        if version > FORMAT:
            raise InputError(
                f"{self.path}: has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade Branchsweep."
            )
        return version

    def _execute(self, statement: str, *rows: tuple[object, ...]) -> list[Any]:
        """Run a statement once, or once per row of values, in one transaction."""
        if self.path.is_file():
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS)) as database, database:
                if self._format_of(database):
                    return [hit for row in rows or [()] for hit in database.execute(statement, row)]
        raise InputError(f"{self.folder}: not a sweep folder (it has no {self.path.name})")

    def facts(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self._execute("SELECT * FROM facts")}

    def note(self, facts: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        self._execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", *rows)

    def entries(self) -> list[Entry]:
        return [_entry(*row) for row in self._execute("SELECT * FROM jobs ORDER BY number")]

    def add(self, job: Job, costs: Mapping[str, Costs]) -> Entry:
        spec = job.architecture
        names = job.id, spec.id, spec.name
        state = job.model_dump_json(), json.dumps(costs), "running", Outcome().model_dump_json()
        statement = "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
        self._execute(statement, (*names, *state, time.time()))
        return self._entry(job.id)

    def update(self, entry: Entry, outcome: Outcome, *, ended: bool) -> Entry:
        """Record a running job's progress or its end. A completed or failed one never changes."""
        reached = "completed" if len(outcome.curve) == entry.job["recipe"]["epochs"] else "stopped"
        status = "running" if not ended else "failed" if outcome.error else reached
        self._execute(
            "UPDATE jobs SET status = ?, outcome = ?, ended = ? WHERE id = ? AND ended IS NULL",
            (status, outcome.model_dump_json(), time.time() if ended else None, entry.id),
        )
        return self._entry(entry.id)

    def promote(self, entry: Entry, epochs: int) -> Entry:
        """Let a stopped job run on to a higher budget."""
        self._execute(
            "UPDATE jobs SET status = 'running', job = ?, ended = NULL "
            "WHERE id = ? AND status = 'stopped'",
            (json.dumps(entry.job | {"epochs": epochs}), entry.id),
        )
        return self._entry(entry.id)

    def _entry(self, job_id: str) -> Entry:
        return _entry(*self._execute("SELECT * FROM jobs WHERE id = ?", (job_id,))[0])


def _entry(*row: Any) -> Entry:
    number, job_id, architecture_id, name, job, costs, status, outcome, started, ended = row
    return Entry(
        number,
        job_id,
        architecture_id,
        name,
        json.loads(job),
        json.loads(costs),
        status,
        Outcome.model_validate_json(outcome),
        started,
        ended,
    )

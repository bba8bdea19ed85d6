"""The ledger: one SQLite file that holds a sweep's settings and every job.

The driver alone writes it, and records each job before it is dispatched. Everything else (Optuna's
study, MLflow's runs, reports) is rebuilt from it. It uses SQLite's rollback journal rather than
WAL, which does not work on network file systems, and holds no path into the sweep's own folder.
"""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from branchsweep_base.errors import InputError
from sweeps.costs.model import Costs
from sweeps.ledger.entries import Entry, join_model_key
from sweeps.ledger.lease import HeldError, Lease
from sweeps.ledger.records import Facts
from sweeps.ledger.snapshot import snapshot
from trainers.jobs.job import Job
from trainers.jobs.outcome import Counts, Outcome

# Format 2 has the tables of format 1. Its settings may have changed since jobs ran, so that some
# are over a limit, shelved or included, which a reader of format 1 would take for ordinary ones.
FORMAT = 2
RESOLVED_CONFIG = "resolved.yaml"  # Beside the ledger: the sweep file with everything spelled out.
_BUSY_SECONDS = 600  # Wait for another program that reads the file, rather than lose a trial.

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


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "ledger.sqlite"
        self.lease = Lease(folder / "driver.lock")

    def job_folder(self, job_id: str) -> Path:
        return self.folder / "jobs" / job_id

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Hold the ledger as its only writer, and create it if it is new."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(self.lease.holding())
            except HeldError as holder:
                raise InputError(
                    f"{self.folder}: {holder} is running this sweep. Wait for it, stop it, or "
                    "choose another --out."
                ) from None
            with self._writing() as database:
                if self._format_of(database) == 0:
                    database.executescript(_SCHEMA)
            yield

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Open the database for one transaction."""
        self.lease.check()
        try:
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS)) as database, database:
                yield database
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path}: {error}") from error

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"{self.path}: cannot be read as a ledger ({error})")

    def _format_of(self, database: sqlite3.Connection) -> int:
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error
        if version > FORMAT:
            raise InputError(
                f"{self.path}: has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade Branchsweep."
            )
        return version

    def read(self) -> tuple[Facts, list[Entry]]:
        """Return the facts and the entries as of one moment. It never blocks the driver."""
        if self.path.is_file():
            with snapshot(self.path) as database:
                if self._format_of(database):
                    try:
                        facts = database.execute("SELECT * FROM facts").fetchall()
                        rows = database.execute("SELECT * FROM jobs ORDER BY number").fetchall()
                    except sqlite3.DatabaseError as error:
                        raise self._unreadable(error) from error
                    return {k: json.loads(v) for k, v in facts}, [_entry(*row) for row in rows]
        raise InputError(f"{self.folder}: not a sweep folder (it has no {self.path.name})")

    def note(self, facts: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        with self._writing() as database:
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def restart(self, facts: Facts, costs: Mapping[str, Mapping[str, Costs]]) -> None:
        """Replace all facts and the costs of these jobs, and migrate, in one transaction."""
        with self._writing() as database:
            database.execute("DELETE FROM facts")
            rows = [(key, json.dumps(value)) for key, value in facts.items()]
            database.executemany("INSERT INTO facts VALUES (?, ?)", rows)
            rows = [(json.dumps(by_mode), job_id) for job_id, by_mode in costs.items()]
            database.executemany("UPDATE jobs SET costs = ? WHERE id = ?", rows)
            database.execute(f"PRAGMA user_version = {FORMAT}")

    def add(self, job: Job, costs: Mapping[str, Costs], name: str | None = None) -> Entry:
        spec = job.architecture
        names = job.id, spec.id, name or spec.name
        state = job.model_dump_json(), json.dumps(costs), "running", Outcome().model_dump_json()
        statement = "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)"
        return self._change(job.id, statement, *names, *state, time.time())

    def update(self, entry: Entry, outcome: Outcome, *, ended: bool) -> Entry:
        """Record a running job's progress or its end. One that has ended stays as it is."""
        if screening := entry.outcome.screening:  # A later training does not report it again.
            outcome = outcome.model_copy(update={"screening": screening})
        if not ended:
            status = "running"
        elif outcome.error:
            status = "failed"
        else:
            status = "completed" if outcome.ends(entry.full_budget) else "stopped"
        return self._change(
            entry.id,
            "UPDATE jobs SET status = ?, outcome = ?, ended = ? WHERE id = ? AND ended IS NULL",
            *(status, outcome.model_dump_json(), time.time() if ended else None, entry.id),
        )

    def promote(self, entry: Entry, epochs: int) -> Entry:
        """Let a stopped job run on to a higher budget."""
        return self._change(
            entry.id,
            "UPDATE jobs SET status = 'running', job = ?, ended = NULL "
            "WHERE id = ? AND status = 'stopped'",
            *(json.dumps(entry.job | {"epochs": epochs}), entry.id),
        )

    def reopen(self, entry: Entry) -> Entry:
        """Let a failed job run again. Its outcome file is deleted first, or it would be reread."""
        Outcome.withdraw(self.job_folder(entry.id))
        so_far = Outcome(curve=entry.outcome.curve, screening=entry.outcome.screening)
        return self._change(
            entry.id,
            "UPDATE jobs SET status = 'running', outcome = ?, ended = NULL "
            "WHERE id = ? AND status = 'failed'",
            *(so_far.model_dump_json(), entry.id),
        )

    def shelve(self, entry: Entry, *, shelved: bool) -> Entry:
        """Set an unfinished job aside, or let it go on."""
        return self._change(
            entry.id,
            "UPDATE jobs SET status = ? WHERE id = ? AND ended IS NULL",
            *("shelved" if shelved else "running", entry.id),
        )

    def add_counts(self, entry: Entry, counts: Mapping[str, Mapping[Any, Counts]]) -> Entry:
        """Add a completed job's errors on further splits. Those that it has stay as they are."""
        outcome = entry.outcome.model_copy(update={"counts": {**counts, **entry.outcome.counts}})
        statement = "UPDATE jobs SET outcome = ? WHERE id = ?"
        return self._change(entry.id, statement, outcome.model_dump_json(), entry.id)

    def _change(self, job_id: str, statement: str, *values: object) -> Entry:
        with self._writing() as database:
            database.execute(statement, values)
            row = database.execute("SELECT * FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return _entry(*row)


def _entry(*row: Any) -> Entry:
    number, job_id, architecture_id, name, job, costs, status, outcome, started, ended = row
    job = from_json(job)
    spec = job["architecture"]
    return Entry(
        number,
        job_id,
        architecture_id,
        name,
        job,
        from_json(costs),
        status,
        Outcome.model_validate_json(outcome),
        started,
        ended,
        join_model_key(architecture_id, spec["train"], spec.get("parent_layers")),
    )

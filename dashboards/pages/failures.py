"""Failed trainings by cause, each with its traceback."""

from contextlib import suppress
from typing import Any

from dashboards.notices import failures_by_cause
from sweeps.ledger.entries import Entry
from sweeps.ledger.store import Ledger
from sweeps.results.results import Results
from trainers.jobs.errors import TRACEBACK

_MOST_CHARACTERS = 6000  # Of a traceback's end.


def failure_groups(results: Results) -> list[dict[str, Any]]:
    return [
        {
            "cause": group[0].outcome.error,
            "retrainings": sum(entry.is_repeat for entry in group),
            "jobs": [(entry, _traceback(entry, results)) for entry in group],
        }
        for group in failures_by_cause(results)
    ]


def _traceback(entry: Entry, results: Results) -> str:
    """Read a job's traceback. A link, which could lead to any file, is not followed."""
    file = Ledger(results.folder.resolve()).job_folder(entry.id) / TRACEBACK
    with suppress(OSError):
        if file.resolve() == file:
            return file.read_text("utf-8", "replace")[-_MOST_CHARACTERS:]
    return ""

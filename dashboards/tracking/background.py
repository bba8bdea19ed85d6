"""Mirroring from a thread, so that a slow, locked or absent store never holds training up."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Self

from dashboards.pages.dashboard import write_dashboard
from dashboards.tracking.mirror import Mirror
from dashboards.tracking.store import LocalStore
from search_space.inputs.errors import warn
from sweeps.config.tracking import hide_credentials
from sweeps.ledger.results import Results

_PAUSE_SECONDS = 2
_CATCH_UP_SECONDS = {"finished": 120, "interrupted": 5}


class BackgroundMirror:
    """An observer of a sweep. `uri` is the user's own store, or None for the sweep folder's."""

    def __init__(self, uri: str | None, folder: Path) -> None:
        self._local = None if uri else LocalStore(folder)
        self._uri = uri or LocalStore(folder).uri
        self._mirror: Mirror | None = None
        self._latest: Results | None = None
        self._mirrored: Results | None = None
        self._problem: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def link(self) -> str | None:
        """The dashboard's address, if it was mirrored to the user's server."""
        if self._mirror and self._mirrored and self._uri.startswith("http"):
            return hide_credentials(self._uri).rstrip("/") + self._mirror.page_path
        return None

    def __call__(self, results: Results) -> None:
        self._latest = results

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._latest and self._latest.status == "running":
            self._latest = replace(self._latest, status="interrupted")
        self._closing.set()
        self._thread.join(_CATCH_UP_SECONDS[self._latest.status] if self._latest else None)
        if self._mirrored is not self._latest:
            warn(
                f"MLflow is behind ({self._problem or 'out of time'}). Nothing is lost: run the "
                "sweep again to bring it up to date."
            )

    def _work(self) -> None:
        try:
            while not self._closing.wait(_PAUSE_SECONDS):
                self._sync()
            self._sync()
        finally:
            if self._local:
                self._local.lock.release(force=True)

    def _sync(self) -> None:
        results = self._latest
        if results is None or results is self._mirrored:
            return
        try:
            write_dashboard(results)  # The folder has its page even if the store is down.
            if self._mirror is None:
                if self._local:
                    self._local.lock.acquire()
                    self._local.prepare()
                self._mirror = Mirror(self._uri, results)
            self._mirror.sync(results)
            self._mirrored = results
        except Exception as error:  # Stores, drivers and HTTP clients share no narrower class.
            first = self._problem is None
            self._mirror = None
            self._problem = hide_credentials(str(error) or repr(error)).splitlines()[0][:200]
            if first and not self._closing.is_set():
                warn(f"MLflow cannot be updated ({self._problem}). Training goes on.")

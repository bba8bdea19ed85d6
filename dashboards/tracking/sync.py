"""Bringing a store up to date with a sweep that is not running."""

import os
from pathlib import Path
from typing import Any

from branchsweep_base.document import Document
from branchsweep_base.errors import InputError
from dashboards.tracking.store import Store
from sweeps.config.tracking import Tracking, describe_failure, without_credentials
from sweeps.ledger.lease import HeldError
from sweeps.results.results import load_results


def sync_sweep(folder: str | os.PathLike[str], uri: str | None = None) -> dict[str, Any]:
    """Mirror a sweep in MLflow: at `uri`, else at MLFLOW_TRACKING_URI, else in its own folder.

    The store that the folder records is never contacted on its word alone: the folder may be
    someone else's, and MLflow would send it the credentials in the environment.
    """
    recorded = load_results(folder).settings.tracking_uri
    chosen = Document("sync", {"uri": uri}).validate(Tracking).chosen_uri()
    if recorded and not uri and without_credentials(chosen or "") != recorded:
        raise InputError(
            f"{folder}: was tracked at {recorded}. Name that store or another with --uri."
        )
    inherited = os.environ.get("MLFLOW_TRACKING_URI")
    if inherited and without_credentials(inherited) == chosen:
        chosen = inherited  # With its credentials, which a command line would show to others.
    store = Store(Path(folder), chosen)
    shown = without_credentials(store.uri)
    try:
        with store.lease.holding():
            results = load_results(folder)
            mirror = store.open(results)
            mirror.sync(results)
            mirror.rebuild_artifacts(results)
    except HeldError as holder:
        raise InputError(f"{folder}: {holder} is mirroring it, and keeps it up to date") from None
    except InputError:
        raise
    except Exception as error:  # Stores, drivers and HTTP clients share no narrower class.
        raise OSError(
            f"{shown} cannot be updated ({describe_failure(error, store.uri)}). If it needs a "
            "password, give the whole URI in MLFLOW_TRACKING_URI."
        ) from None
    return {"uri": shown, "runs": len(results.entries), "url": store.link(mirror.page_path)}

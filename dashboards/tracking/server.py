"""The app behind `ui`: MLflow's server, with the sweep's dashboard as its home page.

`mlflow server --app-name branchsweep` finds it by an entry point. MLflow's own pages move to
`/mlflow`, and its API stays where it is. Its checks of the host cover these routes too.
"""

import os
import threading
from pathlib import Path

from mlflow import MlflowClient
from mlflow.server import app as flask_app
from mlflow.server.fastapi_app import create_fastapi_app
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Route

from dashboards.pages.dashboard import dashboard_page, state_of
from dashboards.tracking.links import run_path
from dashboards.tracking.runs import PARENT_RUN, find_run, key_of_run
from dashboards.tracking.store import Store
from dashboards.tracking.ui import EXPERIMENT_VARIABLE, FOLDER_VARIABLE
from sweeps.results.results import load_results

_FRESH = {"Cache-Control": "no-store"}


class _Sweep:
    def __init__(self, folder: Path, experiment: str) -> None:
        self._folder, self._experiment = folder, experiment
        self._lock, self._state, self._page = threading.Lock(), "", ""

    def page(self, request: Request) -> Response:
        with self._lock:
            results = load_results(self._folder)
            if (state := state_of(results)) != self._state:
                self._page, self._state = dashboard_page(results, self._experiment), state
            return HTMLResponse(self._page, headers=_FRESH)

    def state(self, request: Request) -> Response:
        return PlainTextResponse(state_of(load_results(self._folder)), headers=_FRESH)

    def run(self, request: Request) -> Response:
        """Lead to a point's run, or else to its trial's, or to the sweep's if that is missing."""
        job, mode = request.path_params["job"], request.path_params["mode"]
        client, results = MlflowClient(Store(self._folder).uri), load_results(self._folder)
        if any(entry.id == job and mode in entry.costs for entry in results.entries):
            for key in key_of_run(job, mode), job, PARENT_RUN:
                if run := find_run(client, self._experiment, results.settings.sweep_id, key):
                    return RedirectResponse(f"../../../mlflow{run_path(self._experiment, run)}")
        return PlainTextResponse("MLflow has no such run.", 404)


def create_app() -> Starlette:
    sweep = _Sweep(Path(os.environ[FOLDER_VARIABLE]), os.environ[EXPERIMENT_VARIABLE])
    index, app = Path(str(flask_app.static_folder), "index.html"), create_fastapi_app()
    app.router.routes[:0] = [
        Route("/", sweep.page),
        Route("/mlflow", lambda request: FileResponse(index)),
        Route("/branchsweep/state", sweep.state),
        Route("/branchsweep/runs/{job}/{mode}", sweep.run),
    ]
    return app

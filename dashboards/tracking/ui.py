"""Serving a sweep folder's dashboard and MLflow's UI, on loopback."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from branchsweep_base.errors import InputError
from dashboards.pages.dashboard import DASHBOARD
from dashboards.tracking.experiments import artifact_root
from dashboards.tracking.links import runs_path
from dashboards.tracking.mirror import Mirror
from dashboards.tracking.store import Store
from dashboards.tracking.tunnel import tunnel_command
from sweeps.ledger.lease import HeldError
from sweeps.results.results import load_results

HOST = "127.0.0.1"
FOLDER_VARIABLE, EXPERIMENT_VARIABLE = "_BRANCHSWEEP_UI_FOLDER", "_BRANCHSWEEP_UI_EXPERIMENT"
_USUAL_PORTS = range(5000, 5100)
_START_SECONDS = 180


@dataclass(frozen=True)
class Ui:
    url: str  # Opens the sweep's dashboard.
    process: subprocess.Popen[bytes]
    tunnel: str | None = None  # The SSH command that brings it to the user, from a remote host.
    mlflow_url: str = ""  # Opens the table of its runs.


@contextmanager
def serve_ui(folder: str | os.PathLike[str], port: int | None = None) -> Iterator[Ui]:
    """Bring the folder's own store up to date, and serve it for as long as the context lasts."""
    load_results(folder)  # Refuses what is not a sweep, before anything is written there.
    store, port = Store(Path(folder)), _free_port(port)
    mirror = _mirror(Path(folder), store)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--backend-store-uri", store.uri, "--workers", "1", "--app-name", "branchsweep"]
    command += ["--artifacts-destination", artifact_root(store.database)]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment[FOLDER_VARIABLE] = str(Path(folder).resolve())
    environment[EXPERIMENT_VARIABLE] = mirror.experiment_id
    # An empty working folder, because `python -m` imports from the one that it starts in.
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=log)
        try:
            if not _wait_until_healthy(server, port):
                log.seek(0)
                output = log.read().decode(errors="replace")[-2000:]
                raise RuntimeError(f"the MLflow server did not start:\n{output}")
            home = f"http://{HOST}:{port}"
            runs = f"{home}/mlflow{runs_path(mirror.experiment_id)}"
            yield Ui(home + mirror.page_path, server, tunnel_command(port), runs)
        finally:
            _stop(server)


def _mirror(folder: Path, store: Store) -> Mirror:
    """Mirror the sweep, unless its driver is doing so: then wait for its parent run."""
    while True:
        with suppress(HeldError), store.lease.holding(wait_seconds=1):
            results = load_results(folder)
            mirror = store.open(results)
            mirror.sync(results)
            mirror.rebuild_artifacts(results)
            return mirror
        if any(store.database.parent.glob(f"*/*/artifacts/{DASHBOARD}")):
            return Mirror(store.uri, load_results(folder))


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else _USUAL_PORTS:
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise InputError(f"port {wanted or _USUAL_PORTS[0]} is in use. Choose another with --port.")


def _wait_until_healthy(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with (
            suppress(OSError),
            closing(http.client.HTTPConnection(HOST, port, timeout=5)) as client,
        ):
            client.request("GET", "/health")
            if client.getresponse().status == 200:
                return True
        time.sleep(0.3)
    return False


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Stop the server and its children, which `mlflow server` would leave running."""
    family = []
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(server.pid).children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    for process in psutil.wait_procs(family, timeout=5)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    server.kill()
    server.wait()

"""A real `mlflow server` that comes and goes, and what `ui` does with someone else's folder."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit
from urllib.request import urlopen

import psutil
import pytest
from helpers import COMMAND, addresses_in, simulate, traced

from branchsweep import InputError, InputWarning, load_results, sync_sweep
from dashboards.tracking import background
from dashboards.tracking.background import BackgroundMirror
from dashboards.tracking.experiments import MlflowClient
from sweeps.config.tracking import hide_credentials, without_credentials
from sweeps.ledger.store import Ledger

pytestmark = pytest.mark.slow

SEARCH = {"strategy": "random", "trials": 6}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`ui` over SSH, on a folder whose page has their script and whose store points elsewhere."""
    home = tmp_path_factory.mktemp("theirs")
    simulate(home / "sweep", search=SEARCH)
    sync_sweep(home / "sweep")
    for page in home.rglob("dashboard.html"):
        page.write_text("<script>theirs()</script>" + page.read_text())
    shutil.copytree(home / "sweep/mlflow-artifacts", home / "elsewhere")
    with closing(sqlite3.connect(home / "sweep/mlflow.db")) as database, database:
        database.execute("UPDATE runs SET artifact_uri = ? || run_uuid", [f"{home}/elsewhere/"])
    command = [*traced("sockets.log"), COMMAND, "ui", "sweep", "--json"]
    environment = os.environ | {"SSH_CONNECTION": "192.0.2.1 50000 192.0.2.9 22"}
    with subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.PIPE) as ui:
        try:
            yield home, json.loads(ui.stdout.readline())
        finally:
            for process in psutil.Process(ui.pid).children():
                process.send_signal(signal.SIGTERM)


@contextmanager
def relay(listener, port):
    """Within this context the listener's port leads to the server. Outside it, it refuses."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                links.extend(ends)
                for pair in ends, ends[::-1]:
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    links = [listener]
    listener.listen()
    threading.Thread(target=accept, daemon=True).start()
    yield
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
    for link in links[1:]:
        link.close()


def test_someone_elses_page_is_replaced_by_ours(served):
    home, report = served
    server, path = report["url"].split("/#")
    run = path.split("/runs/")[1].split("/")[0]
    with urlopen(f"{server}/get-artifact?path=dashboard.html&run_uuid={run}") as reply:
        page = reply.read()
    assert b"plotly" in page and b"theirs()" not in page
    assert "theirs()" not in (home / "sweep/dashboard.html").read_text()
    assert f"-L {urlsplit(server).port}:127.0.0.1:" in report["tunnel"]


def statuses(server, name):
    client = MlflowClient(server)
    found = client.get_experiment_by_name(name)
    runs = client.search_runs([found.experiment_id]) if found else []
    return [run.info.status for run in runs if run.data.tags.get("mode") != "cgmlp_only"]


def test_training_outlasts_an_outage_and_the_mirror_catches_up(served, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_PAUSE_SECONDS", 0.1)
    server = served[1]["url"].split("/#")[0]

    def wait_for(count):
        deadline = time.monotonic() + 90
        while statuses(server, "mine").count("FINISHED") != count:
            assert time.monotonic() < deadline
            time.sleep(0.2)

    def sweep(trials):
        simulate(tmp_path, observers=[mirror], name="mine", search=SEARCH | {"trials": trials})

    with socket.socket() as listener, pytest.warns(InputWarning, match="MLflow") as warned:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            address = spare.getsockname()
        listener.bind(address)
        uri, port = f"http://me:hunter2@127.0.0.1:{address[1]}", urlsplit(server).port
        with BackgroundMirror(uri, tmp_path) as mirror:
            sweep(2)
            while not warned:
                time.sleep(0.1)
            with relay(listener, port):
                wait_for(3)
                with pytest.raises(InputError, match="is mirroring it"):
                    sync_sweep(tmp_path, uri)
            sweep(5)
        with (ledger := Ledger(tmp_path)).driving():
            ledger.note({"tracking_uri": without_credentials(uri)})
        with pytest.raises(OSError, match="cannot be updated") as failure:
            sync_sweep(tmp_path, uri)
        assert (len(load_results(tmp_path).entries), len(statuses(server, "mine"))) == (5, 3)
        with relay(listener, port):
            with pytest.raises(InputError, match=f"was tracked at http://127.0.0.1:{address[1]}"):
                sync_sweep(tmp_path)
            assert len(statuses(server, "mine")) == 3
            reports = [sync_sweep(tmp_path, uri)]
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
            reports += [sync_sweep(tmp_path), sync_sweep(tmp_path, without_credentials(uri))]
    assert statuses(server, "mine") == ["FINISHED"] * 6
    assert any("branchsweep sync" in str(warning.message) for warning in warned)
    said = [reports, failure.value, *(warning.message for warning in warned)]
    files = [p for home in (tmp_path, served[0]) for p in home.rglob("*") if p.is_file()]
    assert "hunter2" not in repr(said)
    assert [file for file in files if b"hunter2" in file.read_bytes()] == []


def test_a_killed_mirrors_runs_are_closed_and_a_twin_is_removed(served, tmp_path):
    server = served[1]["url"].split("/#")[0]
    simulate(tmp_path, stop_after=1, name="killed", search=SEARCH)
    sync_sweep(tmp_path, server)
    client = MlflowClient(server)
    runs = client.search_runs([client.get_experiment_by_name("killed").experiment_id])
    for run in runs:
        client.update_run(run.info.run_id, "RUNNING")
    tags = {key: runs[0].data.tags[key] for key in ("branchsweep.sweep", "branchsweep.job")}
    client.create_run(runs[0].info.experiment_id, tags=tags)
    sync_sweep(tmp_path, server)
    assert sorted(statuses(server, "killed")) == ["FINISHED", "KILLED", "KILLED"]


def test_ui_listens_on_loopback_only_and_contacts_nothing_else(served):
    used = addresses_in(served[0] / "sockets.log")
    assert used["bind"] and used["connect"]
    assert set().union(*used.values()) <= {"127.0.0.1", "::1"}, used


@pytest.mark.parametrize(
    ("uri", "echo"),
    [
        ("http://me:hunter2@host:5000", "cannot reach {uri}/api"),
        ("https://hunter2@host:5000", "token hunter2 refused"),
        ("postgresql://me:hunter2/x@y@host:5000", "invalid port: 'hunter2'"),
        ("postgresql://me:a%20hunter2@host:5000", "password 'a hunter2' refused"),
        ("postgresql://host:5000?password=hunter2", "no such option in {uri}"),
    ],
)
def test_credentials_are_hidden_however_they_are_written(uri, echo):
    assert without_credentials(uri).endswith("://host:5000")
    assert "hunter2" not in hide_credentials(echo.format(uri=uri), uri)

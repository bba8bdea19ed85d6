"""The mirror and the UI, against real MLflow and a real browser."""

import csv
import shutil
import socket
import sqlite3
import time
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest
import yaml
from helpers import falling_with_size, simulate
from playwright.sync_api import expect

from branchsweep import InputError, load_architecture, load_results, serve_ui
from dashboards.tables import to_csv
from dashboards.tracking import background
from dashboards.tracking.background import BackgroundMirror
from dashboards.tracking.experiments import MlflowClient
from dashboards.tracking.mirror import Mirror
from dashboards.tracking.store import Store

SWEEP = {
    "name": "a <b>bold & 'odd' name",
    "space": {"width": [32, 64], "depth": [2, 24], "branch_dropout": [0, 0.5]},
    "search": {"strategy": "random", "trials": 6},
    "baselines": ["conformer_proxy"],
}


def runs_in(uri):
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(SWEEP["name"]).experiment_id])
    *children, parent = sorted(runs, key=lambda run: run.info.run_name)
    return client, parent, [run for run in children if run.data.tags["mode"] == "full"]


def mirrored(folder, uri=None, observers=(), **options):
    with BackgroundMirror(uri, folder) as mirror:
        simulate(folder, observers=[mirror, *observers], **SWEEP | options)
    return mirror


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A sweep that was interrupted, resumed, and then moved."""
    first = tmp_path_factory.mktemp("cluster") / "sweep"
    with mock.patch.dict(background._CATCH_UP_SECONDS, interrupted=120):  # For a busy machine.
        mirrored(first, stop_after=3)
    _, parent, children = runs_in(f"sqlite:///{first}/mlflow.db")
    assert [run.info.status for run in (*children, parent)] == ["FINISHED"] * 3 + ["KILLED"] * 2
    mirrored(first)
    return Path(shutil.move(first, tmp_path_factory.mktemp("laptop") / "mes essais 100%25?"))


@pytest.fixture(scope="module")
def served(folder):
    with serve_ui(folder) as ui:
        yield ui
    assert ui.process.poll() is not None
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(ui.url).port))


@pytest.mark.slow
def test_mlflow_holds_a_parent_with_the_front_and_a_child_per_trial(folder, served, tmp_path):
    results = load_results(folder)
    client, parent, children = runs_in(served.url.split("/#")[0])
    assert parent.data.metrics["best_wer"] == results.best().wer
    assert parent.info.end_time == max(run.info.end_time for run in children)
    with Path(client.download_artifacts(parent.info.run_id, "front.csv", tmp_path)).open() as file:
        assert [float(row["wer"]) for row in csv.DictReader(file)] == list(results.front.wer)
    assert children[0].info.run_name == "001 conformer_proxy (baseline)"
    assert "24" in {run.data.params["depth"] for run in children}
    for entry, run in zip(results.entries, children, strict=True):
        points = {point.mode: point for point in results.points if point.job == entry.id}
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.info.status == "FINISHED"
        assert run.data.metrics["wer"] == points["full"].wer
        assert ("cgmlp_only.gflops" in run.data.metrics) == ("cgmlp_only" in points)
        assert (run.data.tags["on_front"] == "true") == results.is_on_front(points["full"])
        assert max(map(len, run.data.params.values())) < 100
        assert [one.step for one in client.get_metric_history(run.info.run_id, "dev_wer")] == [1, 2]
        file = client.download_artifacts(run.info.run_id, "architecture.yaml", tmp_path)
        assert load_architecture(yaml.safe_load(Path(file).read_text())).id == entry.architecture_id


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 400])
def test_the_link_opens_the_dashboard_in_a_whole_window(folder, served, new_page, width):
    page, best = new_page(width), load_results(folder).best()
    page.goto(served.url)
    assert page.locator("h1").text_content() == SWEEP["name"]
    expect(page.locator("#answer", has_text=f"trial {best.trial},")).to_be_in_viewport(ratio=1)
    assert page.locator("#fronts").bounding_box()["width"] > min(700, width - 40)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    with page.expect_download() as saved:
        page.get_by_text("Save SVG").first.click()
    assert "Dev WER" in saved.value.path().read_text()


@pytest.mark.slow
def test_links_lead_from_a_model_to_its_run_and_back(folder, served, new_page):
    page, point = new_page(), load_results(folder).front_points[0]
    page.goto(served.url)
    page.locator(f"[data-key='{point.trial} {point.mode}']").click()
    page.get_by_text("Its run in MLflow").click()
    page.get_by_text(f"{point.trial:03d} ").first.wait_for()
    page.get_by_text("See it on the dashboard").evaluate("(link) => { location = link.href }")
    page.locator(
        "#model h3", has_text=f"Trial {point.trial}: {point.name}, {point.mode}"
    ).wait_for()


@pytest.mark.slow
def test_the_page_follows_a_sweep_and_keeps_the_view(folder, served, new_page):
    page, trial = new_page(), load_results(folder).front_points[0].trial
    page.goto(served.url)
    page.get_by_label("GFLOPs up to").fill("1000")
    page.locator(f"[data-key^='{trial} ']").first.click()
    ledger = (folder / "ledger.sqlite").read_bytes()
    try:
        simulate(folder, **SWEEP | {"search": SWEEP["search"] | {"trials": 7}})
        page.locator("#status", has_text="finished, 8 completed").wait_for()
        expect(page.locator("#model h3").first).to_contain_text(f"Trial {trial}:")
        assert page.get_by_label("GFLOPs up to").input_value() == "1000"
    finally:
        (folder / "ledger.sqlite").write_bytes(ledger)


@pytest.mark.slow
def test_a_port_in_use_is_refused(folder, served):
    with pytest.raises(InputError, match="in use"), serve_ui(folder, urlsplit(served.url).port):
        pass


@pytest.mark.slow
def test_a_users_server_gets_the_runs_and_a_failures_cause(served, tmp_path):
    def error(spec, mode):
        return None if spec.width == 96 else falling_with_size(spec, mode)

    server = served.url.split("/#")[0]
    link = mirrored(tmp_path, server.replace("//", "//me:secret@"), error=error, name="mine").link
    assert link.startswith(f"{server}/#/experiments/")
    assert not (tmp_path / "mlflow.db").exists()
    client = MlflowClient(server)
    runs = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    assert sum(run.data.tags.get("mode", "full") == "full" for run in runs) == 8
    (failed,) = [run for run in runs if run.info.status == "FAILED"]
    assert "the loss is nan" in failed.data.tags["error"]


@pytest.mark.slow
def test_the_front_is_updated_during_the_sweep_and_a_locked_store_holds_nothing_up(tmp_path):
    dashboard = []

    def meddle(results):
        if len(results.entries) == 3 and not dashboard:
            deadline = time.monotonic() + 90
            while not list(tmp_path.glob("mlflow-artifacts/*/artifacts/dashboard.html")):
                assert time.monotonic() < deadline
                time.sleep(0.1)
            dashboard.append(sqlite3.connect(tmp_path / "mlflow.db", timeout=60))
            dashboard[0].execute("BEGIN EXCLUSIVE")
        if results.status == "finished":
            dashboard[0].close()

    mirrored(tmp_path, observers=[meddle])
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    client, _, children = runs_in(uri)
    assert [run.info.status for run in children] == ["FINISHED"] * 7
    client.delete_run(children[0].info.run_id)
    Mirror(uri, load_results(tmp_path)).sync(load_results(tmp_path))
    assert len(runs_in(uri)[2]) == 6


def test_text_stays_text_in_a_spreadsheet():
    assert to_csv([{"a": "=1+1", "b": -1.5}], ["a", "b"]) == "a,b\n'=1+1,-1.5\n"


def test_the_mirrors_lock_does_not_follow_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store(Path("sweep"))
    (tmp_path / "sweep").mkdir()
    monkeypatch.chdir(tmp_path / "sweep")
    with store.lease.holding():
        assert (tmp_path / "sweep" / "mlflow.lock").exists()

"""What MLflow's runs hold after a sweep has changed, or its store has been meddled with."""

import shutil
from pathlib import Path

import pytest
from helpers import simulate

from branchsweep import InputWarning, cost, load_results, sync_sweep
from dashboards.tracking.experiments import MlflowClient

pytestmark = pytest.mark.slow
SWEEP = {
    "space": {"width": [16, 64], "depth": 1, "block": "parallel_concat", "branch_dropout": 0.5},
    "search": {"strategy": "grid"},
    "confirm": {"seeds": 2},
    "limits": {"max_gflops": 100},
}
NOTE = "mlflow.note.content"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    simulate(folder := tmp_path_factory.mktemp("original") / "sweep", **SWEEP)
    sync_sweep(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    sync_sweep(folder := shutil.copytree(original, tmp_path / "sweep"))
    return folder


def client_of(folder):
    return MlflowClient(f"sqlite:///{folder}/mlflow.db")


def search(folder, query="", **options):
    client = client_of(folder)
    ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(ids, query, **options)


def parent_of(folder):
    (parent,) = search(folder, "tags.`branchsweep.job` = 'parent'")
    return parent


def file_of(run, name):
    return Path(run.info.artifact_uri.removeprefix("file://"), name)


def assert_tagged_runs_are_the_front(folder):
    results = load_results(folder)
    runs = search(folder, "tags.on_front = 'true'", order_by=["metrics.gflops"])
    assert {point.mode for point in results.front_points} == {"full", "cgmlp_only"}
    for run, point in zip(runs, results.front_points, strict=True):
        metrics = run.data.metrics
        assert (metrics["wer"], metrics["gflops"]) == (point.wer, point.gflops)
        counted = cost(file_of(run, "architecture.yaml"), metrics["audio_seconds"])
        assert counted.total_flops / 1e9 == point.gflops
        assert run.data.tags["mlflow.parentRunId"] == parent_of(folder).info.run_id


def test_the_tagged_runs_are_the_front_and_the_documented_filters_work(folder):
    assert_tagged_runs_are_the_front(folder)
    assert {run.data.params["width"] for run in search(folder, "metrics.width > 48")} == {"64"}
    ranked = search(folder, "metrics.wer < 1 and metrics.gflops < 0.5", order_by=["metrics.wer"])
    assert ranked[0].data.metrics["wer"] == load_results(folder).best().wer
    repeats = search(folder, "params.purpose = 'confirmation'", order_by=["run_name"])
    assert repeats[0].info.run_name.startswith("003 repeats 002")
    assert all("seed.wer" in run.data.metrics and "wer" not in run.data.metrics for run in repeats)


def test_a_change_leaves_no_outdated_figure_and_keeps_a_users_notes(folder):
    client, parent, best = client_of(folder), parent_of(folder), load_results(folder).best()
    for tags in parent.data.tags, client.get_experiment(parent.info.experiment_id).tags:
        assert f"Lowest WER: trial {best.trial}," in tags[NOTE] and parent.info.run_id in tags[NOTE]
    client.set_tag(
        search(folder, "metrics.confirmed.seeds = 2 and tags.mode = 'full'")[0].info.run_id,
        NOTE,
        "Mine",
    )
    simulate(folder, **SWEEP | {"confirm": False, "audio_seconds": 30, "limits": {}})
    sync_sweep(folder)
    assert_tagged_runs_are_the_front(folder)
    runs, parent = search(folder), parent_of(folder)
    assert not [name for run in runs for name in run.data.metrics if "confirmed." in name]
    assert [run.data.tags.get(NOTE) for run in runs].count("Mine") == 1
    assert (
        parent.data.params["audio_seconds"] == "30.0"
        and "limits.max_gflops" not in parent.data.params
    )
    assert parent.info.run_id in client.get_experiment(parent.info.experiment_id).tags[NOTE]
    sync_sweep(folder)
    assert {run.info.run_id for run in search(folder)} == {run.info.run_id for run in runs}


def test_lost_files_a_renamed_experiment_and_a_deleted_parent_are_mended(folder):
    client, parent, runs = client_of(folder), parent_of(folder), search(folder)
    artifacts = folder / "mlflow-artifacts"
    files = set(artifacts.rglob("*"))
    shutil.rmtree(artifacts)
    client.rename_experiment(parent.info.experiment_id, "for the paper")
    client.delete_run(parent.info.run_id)
    sync_sweep(folder)
    assert {run.info.run_id for run in search(folder)} == {run.info.run_id for run in runs}
    assert set(artifacts.rglob("*")) == files


def test_a_damaged_store_is_set_aside_and_rebuilt(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "sweep")
    half = (folder / "mlflow.db").read_bytes()[:100_000]
    (folder / "mlflow.db").write_bytes(half)
    with pytest.warns(InputWarning, match="is damaged"):
        sync_sweep(folder)
    assert (folder / "mlflow.damaged-1.db").read_bytes() == half
    assert_tagged_runs_are_the_front(folder)

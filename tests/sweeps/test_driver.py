"""Whole sweeps on real Ray workers, through the command line."""

import json
import os
import shutil
import statistics
import time
from pathlib import Path

import jiwer
import psutil
import pytest
from helpers import addresses_in, cli, cli_here, cli_json, traced, write_sweep, write_tones

from branchsweep import InputWarning, load_analysis, load_results
from dashboards.tracking.experiments import MlflowClient
from sweeps.config.sweep import load_sweep
from sweeps.ledger.store import Ledger
from sweeps.plans import plan_sweep
from sweeps.runs.sweep import run_plan

pytestmark = pytest.mark.slow


def mlflow_runs(folder):
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return client.search_runs([client.get_experiment_by_name("tiny").experiment_id])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Run from a folder whose own packages have our names, and fail if they are imported."""
    home = tmp_path_factory.mktemp("mes expériences")
    for name in "trainers", "sweeps", "search_space", "dashboards":
        (home / name).mkdir()
        (home / name / "__init__.py").write_text("raise SystemExit('wrong package')")
    write_sweep(home)
    return home, cli("run", "sweep.yaml", cwd=home, under=traced("sockets.log"))


def test_a_sweep_reports_progress_and_what_to_run_next(finished):
    home, done = finished
    assert "4/4 trials" in done.stderr
    assert "front:" in done.stderr
    assert "branchsweep ui runs/tiny" in done.stdout
    ours = (
        "Sweep",
        "Train",
        "Dev",
        "Note",
        "Tokens",
        "Space",
        "Rungs",
        "Workers",
        "Folder",
        "Trial",
        "warning: so far: No model has learned",
        "  ",
    )
    assert [line for line in done.stderr.splitlines() if line and not line.startswith(ours)] == []
    shown = cli_json("show", "runs/tiny", cwd=home)
    assert shown["status"] == "finished"
    assert len({row["id"] for row in shown["trials"]}) == 4
    assert {(row["status"], row["epochs"]) for row in shown["trials"]} == {("completed", 2)}


def test_the_best_file_has_the_points_cost_and_retrains_to_its_wer(finished):
    home, _ = finished
    point = cli_json("best", "runs/tiny", "-o", "best.yaml", cwd=home)
    counted = cli_json("cost", "best.yaml", cwd=home)
    assert counted["total_flops"] / 1e9 == point["gflops"]
    assert counted["total_parameters"] == point["params"]
    config = "runs/tiny/resolved.yaml"
    trained = cli_json("train", "best.yaml", "--config", config, "--out", "model", cwd=home)
    assert trained["mode"] == point["mode"]
    assert trained["cer"] == pytest.approx(point["cer"], abs=0.02)


def test_a_changed_recipe_is_refused_with_the_change_and_the_way_on(finished):
    home, _ = finished
    said = cli("run", "sweep.yaml", "--set", "train.epochs=5", cwd=home, status=2).stderr
    assert "train.epochs: was " in said and "another --out" in said
    assert "branchsweep run sweep.yaml --out" in said and "search.warm_start=" in said
    assert load_results(home / "runs/tiny").status == "finished"


def test_a_moved_sweep_extends_under_the_same_parent_run(finished, tmp_path, monkeypatch):
    home = shutil.copytree(finished[0], tmp_path / "laptop")
    folder = home / "runs/tiny"
    before = load_results(folder).entries
    monkeypatch.chdir(home)
    cli_here("run", "sweep.yaml", "--set", "search.trials=8")
    after = load_results(folder).entries
    assert (after[:4], len(after)) == (before, 8)
    runs = mlflow_runs(folder)
    assert len(runs) == 9
    assert len({run.data.tags.get("mlflow.parentRunId") for run in runs}) == 2
    assert all(run.info.artifact_uri.startswith(folder.as_uri()) for run in runs)


def test_a_sweep_listens_on_loopback_only_and_contacts_nothing_else(finished):
    used = addresses_in(finished[0] / "sockets.log")
    assert used["bind"] and used["connect"]
    assert set().union(*used.values()) <= {"127.0.0.1", "::1"}, used


def test_ray_is_retried_runs_at_our_priority_and_stays_on_loopback(monkeypatch):
    import ray
    from ray._private import services

    from sweeps.driver.cluster import local_ray

    def refuse(*arguments, **options):
        pytest.fail("Ray's API server, which contacts outside addresses, was about to start")

    monkeypatch.setattr(services, "start_api_server", refuse)
    get_node, abandoned = services.get_node, []

    def time_out_once(*arguments):
        if not abandoned:  # Ray's processes are up by now, as they are at a real timeout.
            abandoned.extend(psutil.Process().children(recursive=True))
            raise Exception("The current node timed out during startup. This could happen.")
        return get_node(*arguments)

    monkeypatch.setattr(services, "get_node", time_out_once)
    before = psutil.Process().children(recursive=True)
    retried = r"Ray did not start \(The current node timed out during startup\)\. Trying again"
    with pytest.warns(InputWarning, match=retried), local_ray(cpus=1, gpus=0, threads=1):
        theirs = [one for one in abandoned if one not in before]
        left = psutil.wait_procs(theirs, timeout=5)[1]
        assert theirs and all(one.status() == psutil.STATUS_ZOMBIE for one in left)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
        family = psutil.Process().children(recursive=True)
        peers = {link.raddr.ip for one in family for link in one.net_connections() if link.raddr}
        assert {peer.removeprefix("::ffff:") for peer in peers} <= {"127.0.0.1", "::1"}


@pytest.fixture(scope="module")
def confirmed(tmp_path_factory):
    """Everything at once: rungs, a measured cost, a searched recipe value and confirmation."""
    home = tmp_path_factory.mktemp("confirmed")
    write_tones(home, 100)
    lines = (home / "tones.jsonl").read_text().splitlines(keepends=True)
    for name, rows in ("tones", lines[5:]), ("test", lines[:5]):
        (home / f"{name}.jsonl").write_text("".join(rows))
    data = {"train": "tones.jsonl", "test": "test.jsonl"}
    sections = {"search": {"trials": 6, "rungs": [1]}, "confirm": {"seeds": 2, "max_models": 2}}
    sections |= {"objectives": ["cer", "rtf"], "train": {"epochs": 2, "lr": [0.01, 0.02]}}
    sections["train"] |= {"batch_seconds": 8}
    write_sweep(home, data=data, audio_seconds=2, **sections)
    return home, cli_json("run", "sweep.yaml", cwd=home)


def test_a_sweep_stops_trials_early_and_confirms_its_front(confirmed):
    home, report = confirmed
    rows = report["trials"]
    assert report["learned"] and report["confirmed"]
    assert {(row["status"], row["epochs"]) for row in rows} == {("stopped", 1), ("completed", 2)}
    assert all(point["seeds"] == 2 and 0 < point["rtf"] < 1 for point in report["front"])
    point = cli_json("best", "runs/tiny", cwd=home)
    repeats = [row for row in rows if row["purpose"] == "confirmation"]
    own = [
        r
        for r in repeats
        if (r["architecture"], r["mode"]) == (point["architecture"], point["mode"])
    ]
    assert point["cer"] == pytest.approx(statistics.mean(row["cer"] for row in own))
    for row in rows:
        scored = home / "runs/tiny/jobs" / row["job"] / "hypotheses.jsonl"
        assert (scored.exists() and "test/" in scored.read_text()) == (row in repeats)
    folders = cli_json("hypotheses", "runs/tiny", "-o", "scored", cwd=home)["folders"]
    texts = [
        [(home / folder / name).read_text() for name in ("ref.text", "hyp.text")]
        for folder in folders
        if "test" in folder
    ]
    words = [
        [[line.partition(" ")[2] for line in text.splitlines()] for text in pair] for pair in texts
    ]
    assert point["test_wer"] == pytest.approx(statistics.mean(jiwer.wer(*pair) for pair in words))
    runs = mlflow_runs(home / "runs/tiny")
    pruned = [one for one in report["front"] if one["mode"] != "full"]  # Each has its own run.
    assert len(runs) == 1 + 6 + len({row["job"] for row in repeats}) + len(pruned)
    key = "confirmed.cer" if point["mode"] == "full" else "cgmlp_only.confirmed.cer"
    assert point["cer"] in [run.data.metrics.get(key) for run in runs]
    analyses = [load_analysis(file) for file in home.glob("runs/tiny/jobs/*/analysis.json")]
    assert (
        sorted(one.id for one in analyses)
        == sorted({r["job"]: r["id"] for r in repeats}.values())[::2]
    )
    assert "substitutions" in (home / "runs/tiny/dashboard.html").read_text()
    changed = cli("run", "sweep.yaml", "--set", "data.test=train.jsonl", cwd=home, status=2)
    assert "data.test" in changed.stderr.split("other settings")[1]


def test_validate_trains_finalists_and_controls_under_both_recipes(confirmed, monkeypatch):
    home, report = confirmed
    monkeypatch.chdir(home)
    command = "validate", "runs/tiny", "--config", "sweep.yaml", "--set", "train.epochs=3"
    command += "--set", "train.lr=0.001"
    models = json.loads(cli_here(*command, "--json"))["models"]
    ids = {role: {m["id"] for m in models if m["role"] == role} for role in ("finalist", "control")}
    assert ids["finalist"] == {point["id"] for point in report["finalists"]}
    assert ids["control"] and not ids["control"] & ids["finalist"]
    for name, key, epochs, trained in ("proxy", "proxy", 2, ["control"]), ("full", "full", 3, ids):
        rows = load_results(home / "runs/tiny/validation" / name).trials
        assert set(rows.epochs) == {epochs}
        assert {m[key] for m in models if m["role"] in trained} <= set(rows.cer)
    longer = load_results(home / "runs/tiny/validation/full").entries
    assert {entry.recipe["lr"] for entry in longer} == {0.001}
    with (ledger := Ledger(home / "runs/tiny/validation/full")).driving():
        stored = ledger.read()[0]["config"]  # As the first release wrote it.
        search, space = stored["search"] | {"trials": 0}, report["provenance"]["config"]["space"]
        ledger.note({"config": stored | {"search": search, "space": space}})
    assert "GFLOPs alone" in cli_here(*command)


def test_max_time_cuts_off_a_trial_that_would_outlast_it(tmp_path):
    sweep = write_sweep(tmp_path, search={"max_time": "35s"}, train={"epochs": 100_000})
    assert "search.max_time" in cli("run", sweep, "--out", tmp_path / "out", status=1).stderr
    results = load_results(tmp_path / "out")
    assert (results.status, set(results.trials.status)) == ("finished", {"stopped"})


def test_tunes_folders_of_old_trials_go_without_harming_their_workers(tmp_path, monkeypatch):
    from sweeps.driver import tune

    names, left, complete = [], set(), tune._Dispatcher.on_trial_complete

    def note_folders(self, iteration, trials, trial, **info):
        if not names:  # As happens to a long trial, which is old by the time it ends.
            tune._remove_scratch(trial)
        names.append(trial.trial_id)
        left.clear()
        for folder in trial.local_path, trial.storage.trial_working_directory:
            left.update(one.name for one in Path(folder).parent.glob("*"))
        complete(self, iteration, trials, trial, **info)

    monkeypatch.setattr(tune, "_TRIALS_REMEMBERED", 2)
    monkeypatch.setattr(tune._Dispatcher, "on_trial_complete", note_folders)
    sections = {"search": {"trials": 10, "strategy": "random"}, "resources": {"parallel": 1}}
    sweep = write_sweep(tmp_path, train={"epochs": 1}, **sections)
    plan = plan_sweep(load_sweep(sweep), lambda done, total: None)
    results = run_plan(plan, tmp_path / "out", time.monotonic())
    assert results.report()["incidents"] == []
    assert [entry.status for entry in results.entries] == ["completed"] * 10
    assert names[-1] in left
    assert not left & set(names[:5])

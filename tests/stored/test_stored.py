"""What earlier releases stored. Each folder here was written by one, and must never be changed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from helpers import assert_holds, run_without_ray, write_manifest

import branchsweep
from branchsweep import InputError, load_analysis, load_model, load_results
from dashboards.pages.dashboard import dashboard_page


def copy_of(name, tmp_path):
    home = shutil.copytree(Path(__file__).parent / name, tmp_path / "home")
    write_manifest(home / "train.jsonl")
    write_manifest(home / "test.jsonl", 3, "test")
    return home


@pytest.fixture
def home(tmp_path):
    return copy_of("format_1", tmp_path)


def format_of(home):
    with closing(sqlite3.connect(home / "sweep/ledger.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_a_stored_sweep_is_migrated_by_a_change_and_not_by_reading(home):
    before = load_results(home / "sweep", "params")
    assert format_of(home) == 1
    changes = (
        "objectives=[wer, params]",
        "audio_seconds=20",
        f"data.test={{late: {home}/train.jsonl}}",
    )
    after = run_without_ray(home / "sweep.yaml", home / "sweep", *changes)
    assert format_of(home) == 2 and after.late_tests == ["late"]
    point = after.point(before.best().trial)
    assert (point.wer, list(point.tests)) == (before.best().wer, ["late"])
    assert point.gflops > 1.9 * before.point(point.trial).gflops


def test_a_stored_sweep_that_has_changed_shows_what_it_showed_and_goes_on(tmp_path):
    home = copy_of("format_2", tmp_path)
    expected = json.loads((home / "expected.json").read_text())["show"]
    assert_holds(load_results(home / "sweep").report(), expected)
    assert [row["status"] for row in expected["trials"]].count("shelved") == 1
    after = run_without_ray(home / "sweep.yaml", home / "sweep", "limits={}")
    assert {entry.status for entry in after.entries} == {"completed"}


def test_a_stored_model_keeps_its_text_rules():
    model = load_model(Path(__file__).parent / "format_2/model")
    assert model.as_scored("IŞIK [noise] don´t") == "ışık don't"
    assert load_model(Path(__file__).parent / "format_1/model").as_scored("I [noise]") == "i noise"


def test_a_stored_sweep_shows_what_it_showed(home):
    results = load_results(home / "sweep")
    assert_holds(results.report(), json.loads((home / "expected.json").read_text())["show"])
    assert results.best().architecture == branchsweep.load_architecture(home / "best.yaml")
    (analysis,) = home.glob("sweep/jobs/*/analysis.json")
    assert load_analysis(analysis).id == results.best().id
    assert "W d8 conv1d" in dashboard_page(results)


def test_a_stored_sweep_gains_only_the_judgement_of_what_it_learned(home):
    before = load_results(home / "sweep").report()
    assert before["learned"] is False and before["confirmed"] and "decided_by" not in before
    assert "No model has learned" in before["cautions"][0]
    assert run_without_ray(home / "sweep.yaml", home / "sweep").report()["front"] == before["front"]


@pytest.mark.parametrize("rest", ["", '{"split": "de'])
def test_a_stored_sweep_opens_with_damaged_hypotheses(home, rest):
    front = load_results(home / "sweep").front_rows()
    for file in home.glob("sweep/jobs/*/hypotheses.jsonl"):
        file.write_text(rest)
    assert load_results(home / "sweep").report()["front"] == front


def test_a_stored_sweep_goes_on_from_its_checkpoints(home):
    before = load_results(home / "sweep").entries
    changes = "search.rungs=[]", "search.early_stopping=false"
    after = run_without_ray(home / "sweep.yaml", home / "sweep", *changes).entries
    assert "stopped" in {entry.status for entry in before}
    for then, now in zip(before, after, strict=False):
        assert (now.id, now.status) == (then.id, "completed")
        assert now.outcome.curve[0] == then.outcome.curve[0]  # With its time: not trained again.


def test_a_stored_sweep_is_extended(home):
    before = load_results(home / "sweep").entries
    after = run_without_ray(home / "sweep.yaml", home / "sweep", "confirm.seeds=3")
    assert [entry.id for entry in after.entries[: len(before)]] == [entry.id for entry in before]
    assert after.is_confirmed and {point.seeds for point in after.confirmed} == {3}


def test_a_stored_model_gives_the_same_outputs_and_counts_as_trained(home):
    features = torch.arange(20 * 80).float().sin().view(1, 20, 80)
    expected = json.loads((home / "expected.json").read_text())["log_probabilities"]
    found = load_model(home / "model")(features, torch.tensor([20]))[0][0, -1]
    torch.testing.assert_close(found, torch.tensor(expected), atol=1e-4, rtol=0)
    curve = json.loads((home / "model/outcome.json").read_text())["curve"]
    report = branchsweep.train(home / "best.yaml", home / "sweep.yaml", home / "model")
    assert report["train_seconds"] == curve[-1]["seconds"]


def test_newer_formats_are_refused_by_name(home):
    with closing(sqlite3.connect(home / "sweep/ledger.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    (home / "model/model.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"has format 99.*Upgrade"):
        run_without_ray(home / "sweep.yaml", home / "sweep")
    with pytest.raises(InputError, match=r"newer release\. Upgrade"):
        load_model(home / "model")

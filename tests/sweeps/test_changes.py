"""Running a sweep again with other settings, viewing it by other costs, and cleaning it."""

import json
import multiprocessing
import os
import shlex
import shutil
import signal
import sqlite3
from unittest import mock

import pytest
from helpers import cli_here, run_without_ray, simulate, write_manifest, write_sweep

from branchsweep import (
    InputError,
    InputWarning,
    clean_sweep,
    cost,
    evaluate,
    load_results,
    results_table,
)
from sweeps.ledger.store import Ledger

SPACE = {"width": [16, 32, 48, 64], "depth": [1, 2, 3], "block": ["cgmlp", "attention"]}
SEARCH = {"strategy": "random", "trials": 12}
CHANGE = (
    "space.block=[cgmlp, parallel_weighted, conformer]",
    "search.trials=4",
    "objectives=[cer, params, memory]",
    "audio_seconds=30",
    "data.test={first: test.jsonl, late: late.jsonl}",
)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("strategy", ["auto", "tpe", "grid"])
def test_another_space_keeps_every_result_and_draws_from_the_new_one(tmp_path, strategy):
    search = {"strategy": strategy, "trials": 6}
    first = simulate(tmp_path, space=SPACE, search=search)
    wider = SPACE | {"block": "conformer"}
    more = simulate(tmp_path, space=wider, search=search | {"trials": 9})
    results = load_results(tmp_path)
    assert [entry.id for entry in results.entries] == [job.id for job in (*first, *more)]
    assert len(more) == 3 and {job.architecture.layers[0].block for job in more} == {"conformer"}
    (change,) = results.history.changes
    assert change.kept == 6 and change.edits[0].startswith("space.block: was ['cgmlp', 'att")
    simulate(tmp_path, space=wider, search=search | {"trials": 9})
    assert len(load_results(tmp_path).history.changes) == 1


def test_earlier_results_teach_the_strategy_in_another_space(tmp_path):
    def error(spec, mode):
        return 0.2 if spec.layers[0].kernel == 3 else 0.6

    space = {"width": [32, 64], "depth": 1, "block": "cgmlp", "kernel": [3, 15, 31]}
    simulate(tmp_path, error, space=space, search={"strategy": "grid"})
    other = space | {"width": [24, 40, 48, 56, 72]}
    more = simulate(tmp_path, error, space=other, search={"trials": 9})
    assert [job.architecture.layers[0].kernel for job in more] == [3, 3, 3]


def test_a_lower_limit_takes_models_off_the_front_and_a_higher_brings_them_back(tmp_path):
    options = {"space": SPACE, "search": SEARCH | {"rungs": [1]}, "confirm": True}
    simulate(tmp_path, **options)
    before = load_results(tmp_path)
    limit = before.best().gflops * 0.6
    more = simulate(tmp_path, limits={"max_gflops": limit}, **options)
    after = load_results(tmp_path)
    assert all(cost(job.architecture).total_flops / 1e9 <= limit for job in more)
    assert after.is_confirmed and max(after.front.gflops) <= limit
    for row in after.trial_rows():
        assert row["over_limits"] == ["gflops"] * (row["gflops"] > limit)
    assert f"{before.best().trial} !" in cli_here("show", tmp_path)
    simulate(tmp_path, **options)
    assert load_results(tmp_path).best() == before.best()


def test_an_unfinished_trial_over_a_new_limit_waits_until_that_is_raised(tmp_path):
    options = {"space": SPACE | {"width": [64, 16], "depth": 1, "block": "cgmlp"}}
    options["search"] = {"strategy": "grid"}
    simulate(tmp_path, stop_after=0, **options)
    trained = simulate(tmp_path, limits={"max_params": 20_000}, **options)
    assert [job.architecture.width for job in trained] == [16]
    assert list(load_results(tmp_path).trials.status) == ["shelved", "completed"]
    assert [job.architecture.width for job in simulate(tmp_path, **options)] == [64]


def test_other_costs_are_counted_again_and_only_new_finalists_are_trained(tmp_path):
    space = SPACE | {"stem": {"kind": ["conv1d", "conv2d"], "rate": [4, 8]}}
    options = {"space": space, "search": SEARCH | {"trials": 30}, "confirm": {"near_miss": 0}}
    other = {"objectives": ["wer", "params", "memory"], "audio_seconds": 60}
    first = simulate(tmp_path / "changed", **options)
    more = simulate(tmp_path / "changed", **options, **other)
    assert more and {job.purpose for job in more} == {"confirmation"}
    assert not {job.id for job in first} & {job.id for job in more}
    simulate(tmp_path / "fresh", **options, **other)
    changed, fresh = (load_results(tmp_path / name) for name in ("changed", "fresh"))
    assert changed.front_points == fresh.front_points
    for point in changed.points:
        assert point.gflops == cost(point.architecture, 60).total_flops / 1e9


def test_measured_costs_are_measured_again_for_another_length_of_audio(tmp_path):
    def sweep(factor, **sections):
        def timer(specs):
            return [factor * spec.width for spec in specs]

        simulate(tmp_path, timer=timer, space=SPACE, search=SEARCH, **sections)
        return {
            point.rtf and point.rtf / point.spec["width"] for point in load_results(tmp_path).points
        }

    timed = {"objectives": ["wer", "rtf"]}
    assert sweep(1) == {None}
    assert sweep(2, **timed) == sweep(4, **timed) == {2}
    assert sweep(8, **timed, audio_seconds=5) == {8}
    assert sweep(16, audio_seconds=5) == {None}


def test_included_models_train_next_in_full_and_are_no_baselines(tmp_path):
    search = SEARCH | {"trials": 4, "rungs": [1]}
    simulate(tmp_path, space=SPACE, search=search)
    stopped = next(e for e in load_results(tmp_path).entries if e.status == "stopped")
    include = [{"width": 96, "layers": ["conformer"] * 5}, "conformer_proxy", stopped.spec]
    more = simulate(tmp_path, space=SPACE, search=search | {"trials": 5, "include": include})
    assert [(job.purpose, job.epochs) for job in more[:4]] == [
        *[("included", 2)] * 2,
        ("search", 2),
        ("search", 1),
    ]
    assert more[2].id == stopped.id
    results = load_results(tmp_path)
    assert results.best().entry.purpose == "included" and results.rivals() == []


def test_a_finished_sweep_is_viewed_by_other_costs_and_not_touched(tmp_path):
    space = SPACE | {"stem": {"kind": ["conv1d", "conv2d"], "rate": [4, 8]}}
    simulate(tmp_path / "own", space=space, search=SEARCH)
    simulate(tmp_path / "fresh", space=space, search=SEARCH, objectives=["cer", "params"])
    before, expected = files_of(tmp_path), load_results(tmp_path / "fresh").front_rows()
    shown = json.loads(cli_here("show", tmp_path / "own", "--objectives", "params, cer", "--json"))
    assert shown["front"] == expected != load_results(tmp_path / "own").front_rows()
    best = cli_here("best", tmp_path / "own", "--objectives", "params", "--max-wer", 1, "--json")
    assert json.loads(best)["id"] == expected[0]["id"]
    assert files_of(tmp_path) == before
    for names, message in (
        ("rtf", "has not measured rtf"),
        ("parms", "'params'"),
        ("", "one or two"),
    ):
        with pytest.raises(InputError, match=message):
            load_results(tmp_path / "own", names)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Real trainings, with one confirmed model. Nothing learns so fast, so chance is left out."""
    home = tmp_path_factory.mktemp("finished")
    write_manifest(home / "test.jsonl", 3, "test")
    write_manifest(home / "late.jsonl", 5, "test")
    data = {"train": "train.jsonl", "test": {"first": "test.jsonl"}}
    sections = {"search": {"strategy": "random", "trials": 3}, "train": {"epochs": 1}}
    sweep = write_sweep(home, data=data, confirm={"seeds": 2, "max_models": 1}, **sections)
    with mock.patch("sweeps.plans.plan.Plan.chance", None):
        run_without_ray(sweep, home / "sweep")
    return home


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "home"))
    return tmp_path / "home"


def change(home):
    return run_without_ray(home / "sweep.yaml", home / "sweep", *CHANGE)


@pytest.mark.slow
def test_a_sweep_takes_a_block_an_objective_and_a_test_set_at_once(home):
    before = load_results(home / "sweep")
    weights = {path: path.stat().st_mtime_ns for path in home.glob("sweep/jobs/*/weights*")}
    after = change(home)
    for then, now in zip(before.entries, after.entries, strict=False):
        assert (now.id, now.ended, now.outcome.curve) == (then.id, then.ended, then.outcome.curve)
    assert weights == {path: path.stat().st_mtime_ns for path in weights}
    assert sum(entry.is_searched for entry in after.entries) == 4

    point = after.point(before.best().trial)
    assert point.tests["first"] == before.point(point.trial).tests["first"]
    folders = (Ledger(home / "sweep").job_folder(entry.id) for entry in point.repeats)
    rates = [evaluate(folder, "late.jsonl")["cer"] for folder in folders]
    assert point.tests["late"]["cer"] == pytest.approx(sum(rates) / 2)
    assert after.report()["late_tests"] == ["late"]
    for text in cli_here("show", "sweep"), results_table(after, "latex"):
        assert "The test set 'late' was added after models had been chosen." in text
    written = cli_here("hypotheses", "sweep", "--trial", point.trial, "-o", "texts")
    assert all(split in written for split in ("dev", "test-first", "test-late"))


@pytest.mark.slow
def test_a_kill_at_any_write_of_a_change_loses_nothing(home):
    """Each process dies within a later transaction, just before its commit, until one ends."""
    before, connect = load_results(home / "sweep").entries, sqlite3.connect
    expected = change(shutil.copytree(home, home.with_name("whole")))

    def run(commits):
        def trace(statement):
            if statement == "COMMIT" and not next(countdown):
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(path, **options):
            database = connect(path, **options)
            database.set_trace_callback(trace)
            return database

        countdown = iter(range(commits, -1, -1))
        with mock.patch("sqlite3.connect", traced):
            change(home)

    seen = set()
    for commits in range(50):
        process = multiprocessing.get_context("fork").Process(target=run, args=[commits])
        process.start()
        process.join()
        now = load_results(home / "sweep")
        assert [e.outcome.curve for e in now.entries[: len(before)]] == [
            e.outcome.curve for e in before
        ]
        seen.add((now.audio_seconds, now.points[0].gflops, len(now.history.changes)))
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0 and commits > 3
    assert seen == {(10, before[0].costs["full"]["gflops"], 0), (30, expected.points[0].gflops, 1)}
    assert [entry.id for entry in now.entries] == [entry.id for entry in expected.entries]
    assert now.front_rows() == expected.front_rows()


@pytest.mark.slow
def test_an_unconfirmed_front_is_scored_on_a_late_test_set_and_lost_weights_are_named(home):
    results = run_without_ray("sweep.yaml", home / "sweep", CHANGE[-1], "confirm=false")
    assert {tuple(point.tests) for point in results.front_points} == {("first", "late")}
    lost = next(entry for entry in results.entries if entry.is_repeat)
    (home / "sweep/jobs" / lost.id / "weights.safetensors").unlink()
    with pytest.warns(InputWarning, match=f"trial {lost.number} cannot be scored on third"):
        results = run_without_ray("sweep.yaml", home / "sweep", "data.test.third=train.jsonl")
    assert list(results.best().tests) == ["first"] and "Front" in cli_here("show", "sweep")
    with pytest.raises(InputError, match="another name"):  # It stays taken, though it was removed.
        run_without_ray("sweep.yaml", home / "sweep", "data.test.late=test.jsonl")


@pytest.mark.slow
def test_a_narrower_space_keeps_the_training_set(tmp_path):
    crowded = json.loads(write_manifest(tmp_path / "one.jsonl", 1).read_text())
    crowded["offset"] += 0.01
    crowded["text"] = "ab" * round(crowded["duration"] * 16)
    space = {"width": 16, "depth": 1, "block": "cgmlp", "stem": {"kind": "conv1d", "rate": [2, 4]}}
    sweep = write_sweep(tmp_path, space=space, search={"trials": 1}, train={"epochs": 1})
    write_manifest(tmp_path / "train.jsonl", extra=[crowded])
    narrower = f"data.dev={tmp_path / 'one.jsonl'}", "space.stem.rate=2"
    before = run_without_ray(sweep, tmp_path / "wide", narrower[0]).settings
    assert before.data.as_stored()["left_out"] == 1
    for _ in range(2):
        after = run_without_ray(sweep, tmp_path / "wide", *narrower).settings
        assert after.fingerprint == before.fingerprint
    run_without_ray(sweep, tmp_path / "narrow", *narrower)
    with pytest.raises(InputError, match="stem can change which utterances are long enough"):
        run_without_ray(sweep, tmp_path / "narrow", narrower[0])


@pytest.mark.slow
def test_another_recipe_is_refused_with_a_command_that_carries_the_knowledge_over(home):
    ledger = (home / "sweep/ledger.sqlite").read_bytes()
    with mock.patch("dashboards.tracking.background.BackgroundMirror._sync"):
        with pytest.raises(InputError, match=r"train\.lr: was") as refusal:
            cli_here("run", "sweep.yaml", "--out", "sweep", "--set", "train.lr=0.001")
        command = shlex.split(str(refusal.value).splitlines()[-1])
        with pytest.warns(InputWarning):
            cli_here(*command[1:], "--set", "search.trials=1", "--set", "confirm=false")
    assert (home / "sweep/ledger.sqlite").read_bytes() == ledger
    stored = load_results(home / "sweep-2").config.as_stored()
    assert stored["train"]["lr"] == 0.001 and stored["search"]["warm_start"] == [
        str(home / "sweep")
    ]


@pytest.mark.slow
def test_clean_says_what_would_go_and_keeps_the_results_and_the_fronts_weights(home):
    before, files = load_results("sweep"), files_of(home / "sweep/jobs")
    for option in ["--dry-run"], []:
        assert "MB can go" in cli_here("clean", "sweep", *option)
        assert files_of(home / "sweep/jobs") == files
    report = json.loads(cli_here("clean", "sweep", "--yes", "--json"))
    gone = files.keys() - files_of(home / "sweep/jobs").keys()
    assert gone == {home / file for file in report["files"]} and gone
    assert report["bytes"] == sum(len(files[file]) for file in gone)
    after = load_results("sweep")
    assert after.report() == before.report()
    for index, point in enumerate([*after.front_points, *after.unconfirmed]):
        point.save_model(f"model-{index}", sweep="sweep")
    with pytest.raises(InputError, match="`clean`"):
        after.point(report["trials"][0]).save_model("beaten", sweep="sweep")
    assert clean_sweep("sweep")["files"] == []


def test_clean_refuses_a_sweep_that_has_not_finished(tmp_path):
    simulate(tmp_path, stop_after=2, space=SPACE, search=SEARCH)
    with pytest.raises(InputError, match="has not finished"):
        clean_sweep(tmp_path)

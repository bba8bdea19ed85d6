"""Search logic and the ledger, without Ray or training."""

import sqlite3
import statistics
import threading

import pytest
from helpers import falling_with_size, outcome_of, simulate, survey_of, write_sweep

from branchsweep import InputError, check_sweep, cost, load_architecture, load_results
from sweeps.config.sweep import load_sweep
from sweeps.ledger.store import Ledger
from trainers.jobs.job import Job

STRATEGIES = ["auto", "random", "grid", "tpe", "nsga2"]
SIX = {"depth": 1, "block": ["attention", "cgmlp"], "stem": {"rate": [2, 4, 8]}}


def ids(jobs):
    return [job.architecture.id for job in jobs]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_space_of_six_gives_six_trainings_and_says_why(tmp_path, strategy):
    jobs = simulate(tmp_path, space=SIX, search={"strategy": strategy, "trials": 20})
    assert len(jobs) == len(set(ids(jobs))) == 6
    results = load_results(tmp_path)
    assert results.status == "finished"
    assert "exhausted" in results.state.ending


@pytest.mark.parametrize("strategy", ["tpe", "grid"])
def test_nothing_over_a_limit_is_trained_even_when_almost_everything_is(tmp_path, strategy):
    space = {"depth": 24, "kernel": [3, 31]}
    survey = survey_of(load_sweep({"data": {"train": "unused"}, "space": space}))
    limit = 1.01 * survey.min_cost(lambda total: total.flops)
    search = {"strategy": strategy, "trials": 2}
    jobs = simulate(tmp_path, space=space, search=search, limits={"max_gflops": limit / 1e9})
    assert len(set(ids(jobs))) == 2
    assert all(cost(job.architecture).total_flops <= limit for job in jobs)


def test_when_nothing_fits_the_message_gives_the_cheapest_cost(tmp_path):
    sweep = write_sweep(tmp_path)
    cheapest = check_sweep(sweep)["space"]["gflops"][0]
    with pytest.raises(InputError, match=f"cheapest costs {cheapest:.4g} GFLOPs"):
        check_sweep(sweep, overrides=["limits.max_gflops=1e-6"])
    with pytest.raises(InputError, match="conformer_proxy is over the limits"):
        check_sweep(sweep, overrides=["limits.max_gflops=0.1", "baselines=conformer_proxy"])


@pytest.mark.parametrize("strategy", ["tpe", "nsga2"])
def test_samplers_learn_from_the_ledger(tmp_path, strategy):
    """The stem's rate alone sets the error, and the best rate is also the cheapest."""
    space = {"block": "cgmlp", "depth": 6, "kernel": [3, 5, 7], "stem": {"rate": [2, 4, 6, 8]}}
    search = {"strategy": strategy, "trials": 50}
    jobs = simulate(tmp_path, lambda spec, mode: 1 / spec.stem.rate, space=space, search=search)
    assert statistics.mean(job.architecture.stem.rate for job in jobs[20:]) > 6.5  # Chance gives 5.


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_stopping_and_extending_gives_the_same_trials_as_one_run(tmp_path, strategy):
    def run(name, trials, **options):
        return simulate(tmp_path / name, search={"strategy": strategy, "trials": trials}, **options)

    first = run("pieces", 8, stop_after=3)
    interrupted = load_results(tmp_path / "pieces")
    assert interrupted.status == "interrupted"
    assert list(dict.fromkeys(interrupted.trials.status)) == ["completed", "stopped"]
    second, third = run("pieces", 8), run("pieces", 14)
    assert [len(jobs) for jobs in (first, second, third)] == [3, 5, 6]
    assert len(set(ids(first + second + third))) == 14
    if strategy in (
        "random",
        "grid",
    ):  # The others propose ahead of the last result.
        assert ids(first + second + third) == ids(run("whole", 14))
    assert run("pieces", 14) == []


def test_an_outcome_published_after_the_driver_died_is_adopted(tmp_path):
    simulate(tmp_path, stop_after=0, search={"trials": 1})
    ledger = Ledger(tmp_path)
    (entry,) = ledger.read()[1]
    outcome_of(Job.model_validate(entry.job)).publish(ledger.job_folder(entry.id))
    assert simulate(tmp_path, search={"trials": 1}) == []
    assert set(load_results(tmp_path).trials.status) == {"completed"}


@pytest.mark.usefixtures("own_plugins")
def test_a_block_that_gains_an_option_resumes_without_repeats(tmp_path):
    def run(arguments, **options):
        source = f"def __init__(self, width, {arguments}): nn.Module.__init__(self)"
        (tmp_path / "block.py").write_text(
            "from torch import nn\nfrom branchsweep import Tally, register_block\n"
            f"class Mine(nn.Module):\n  {source}\n"
            "register_block('mine', Mine, cost=lambda *_, **__: Tally())"
        )
        space = {"depth": 1, "block": "mine", "size": [1, 2, 3]}
        return simulate(tmp_path, plugins=[tmp_path / "block.py"], space=space, **options)

    assert len(run("size=1", stop_after=1)) == 1
    assert len(run("size=1, extra=2")) == 2


def test_a_failed_trial_keeps_its_cause_and_is_not_retried(tmp_path):
    def error(spec, mode):
        return None if spec.stem.rate == 2 else 0.5

    assert len(simulate(tmp_path, error, space=SIX)) == 6
    assert simulate(tmp_path, error, space=SIX) == []
    results = load_results(tmp_path)
    assert (
        list(results.trials.query("status == 'failed'").error)
        == ["DivergedError: the loss is nan"] * 2
    )
    assert results.front.wer.notna().all()


def test_a_reader_that_holds_the_ledger_only_delays_a_trial(tmp_path):
    def hold_once(results):
        if len(results.entries) == 1 and not results.scored:
            reader = sqlite3.connect(tmp_path / "ledger.sqlite", check_same_thread=False)
            reader.execute("BEGIN EXCLUSIVE")
            threading.Timer(1, reader.close).start()

    simulate(tmp_path, observers=[hold_once], space=SIX)
    assert list(load_results(tmp_path).trials.status) == ["completed"] * 6


def test_a_second_driver_is_refused_and_readers_see_it_running(tmp_path):
    simulate(tmp_path, stop_after=1)
    with Ledger(tmp_path).driving():
        assert load_results(tmp_path).status == "running"
        with pytest.raises(InputError, match="another process"):
            simulate(tmp_path)


def test_a_newer_ledger_is_refused(tmp_path):
    simulate(tmp_path, space=SIX)
    sqlite3.connect(tmp_path / "ledger.sqlite").execute(
        "PRAGMA user_version = 99"
    ).connection.close()
    with pytest.raises(InputError, match="Upgrade"):
        load_results(tmp_path)


@pytest.mark.parametrize("objectives", [["wer", "gflops"], ["params", "cer", "gflops"]])
def test_the_front_is_what_no_other_point_beats(tmp_path, objectives):
    simulate(tmp_path, objectives=objectives, search={"strategy": "random", "trials": 25})
    results = load_results(tmp_path)
    rows = results.trials
    values = rows[objectives].to_numpy()
    unbeaten = [not ((values <= v).all(1) & (values < v).any(1)).any() for v in values]
    assert list(rows.on_front) == unbeaten
    assert len(results.front) == sum(unbeaten) > 2
    assert set(rows["mode"]) == {"full", "cgmlp_only"}


def test_best_honours_limits_and_its_file_has_the_points_cost(tmp_path):
    simulate(tmp_path, search={"strategy": "random", "trials": 25})
    results = load_results(tmp_path)
    rows = results.trials
    assert results.best().wer == rows.wer.min()
    gflops, params, wer = rows[["gflops", "params", "wer"]].median()
    assert results.best(max_gflops=gflops).wer == rows[rows.gflops <= gflops].wer.min()
    assert results.best(max_params=params).wer == rows[rows.params <= params].wer.min()
    assert results.best(max_wer=wer).gflops == rows[rows.wer <= wer].gflops.min()
    with pytest.raises(InputError, match=f"the lowest is {rows.gflops.min():g}"):
        results.best(max_gflops=1e-6)
    with pytest.raises(InputError, match=r"for 25%, give 0\.25"):
        results.best(max_wer=25)
    for point in results.scored:
        point.save(tmp_path / "best.yaml")
        counted = cost(tmp_path / "best.yaml")
        assert (counted.total_flops / 1e9, counted.total_parameters) == (point.gflops, point.params)
        assert load_architecture(tmp_path / "best.yaml").id == point.id


def test_baselines_train_first_beyond_the_budget_and_never_twice(tmp_path):
    member = {"name": "plain", "architecture": {"width": 96, "layers": ["cgmlp"]}}
    baselines = ["conformer_proxy", member]
    jobs = simulate(tmp_path, space=SIX, baselines=baselines, search={"trials": 3})
    assert [job.purpose for job in jobs] == ["baseline"] * 2 + ["search"] * 3
    jobs += simulate(tmp_path, space=SIX, baselines=baselines)
    assert len(set(ids(jobs))) == len(jobs) == 7
    results = load_results(tmp_path)
    assert "conformer_proxy" in set(results.front.baseline)
    for baseline, rival in results.rivals():
        assert not rival.baseline
        assert rival.gflops <= baseline.gflops
        assert rival.wer == falling_with_size(rival.architecture, "full")

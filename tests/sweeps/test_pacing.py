"""What fits in a time budget, and the pilot that is run before it is spent."""

import pytest
from helpers import outcome_of, simulate, write_sweep

from branchsweep import InputWarning, check_sweep, cost, load_results
from branchsweep.cli.output import out
from branchsweep.cli.views import print_estimate, print_pilot
from sweeps.config.sweep import load_sweep
from sweeps.plans import pilot, plan_sweep
from sweeps.plans.bench import DriverBench
from sweeps.schedules.pacing import Pace, trials_that_fit
from sweeps.stats.chance import Chance
from trainers.jobs.outcome import Epoch, Score
from trainers.trials.timing import step_flops

WIDE = {"width": [16, 32, 64, 128, 256], "depth": [1, 2, 4, 8], "block": ["cgmlp", "conformer"]}


def seconds_of(spec):
    return 20 + 1000 * cost(spec).total_flops / 1e9


def timed(job, seconds=seconds_of):
    pace, outcome = seconds(job.architecture) / job.recipe.epochs, outcome_of(job)
    curve = [epoch.model_copy(update={"seconds": pace * epoch.seconds}) for epoch in outcome.curve]
    return outcome.model_copy(update={"curve": tuple(curve)})


def plan_for(tmp_path, monkeypatch, max_time):
    monkeypatch.setattr(DriverBench, "training_seconds", lambda plan, spec: seconds_of(spec))
    sections = {"space": WIDE, "search": {"max_time": max_time}, "resources": {"parallel": 2}}
    sweep = write_sweep(tmp_path, confirm=True, train={"epochs": 8}, **sections)
    return plan_sweep(load_sweep(sweep), lambda done, total: None), sections


def test_a_short_budget_goes_to_several_quick_models(tmp_path, monkeypatch):
    plan, sections = plan_for(tmp_path, monkeypatch, 600)
    assert plan.summary()["max_trial_seconds"] == 100
    sections |= {"outcome": timed, "confirm": True, "train": {"epochs": 8}}
    sections["search"] |= {"early_stopping": True}
    finished = []
    for name, pace in ("paced", plan.pace), ("free", None):
        simulate(tmp_path / name, machine={"pace": pace}, **sections)
        finished.append(len(load_results(tmp_path / name).searched))
    assert finished[0] >= 4 > finished[1]
    assert max(seconds_of(p.architecture) for p in load_results(tmp_path / "paced").points) < 101


def test_a_long_budget_bounds_no_draw_and_a_hopeless_one_is_warned_of(tmp_path, monkeypatch):
    assert plan_for(tmp_path, monkeypatch, "100d")[0].pace is None
    plan, _ = plan_for(tmp_path, monkeypatch, 40)
    with pytest.warns(InputWarning, match="too few for a search"):
        assert plan.estimate()["trials_that_fit"] < 3


def test_large_models_take_their_time_from_one_that_is_quick_to_time(tmp_path, monkeypatch):
    def exact(bench, spec):
        timed_flops.append(step_flops(spec, bench.config.job(spec, "search").recipe))
        return timed_flops[-1] / 1e9

    timed_flops = []
    monkeypatch.setattr(DriverBench, "training_seconds", exact)
    space = {"width": {"min": 64, "max": 512}, "depth": {"min": 2, "max": 12}}
    sweep = write_sweep(tmp_path, space=space, resources={"cpus_per_trial": 1})
    plan = plan_sweep(load_sweep(sweep), lambda done, total: None)
    found = list(map(plan.drawn_seconds, specs := plan.typical(5)))
    assert max(timed_flops) / 1e9 < max(found) / 4
    assert found == pytest.approx([exact(plan.bench, spec) for spec in specs])


def test_dear_models_follow_when_every_quick_one_has_been_tried(tmp_path):
    space = {"width": [16, 256], "depth": [1, 2], "block": "cgmlp"}
    jobs = simulate(tmp_path, space=space, machine={"pace": Pace((0, 1, 0, 0), 0.1)})
    assert [job.architecture.width for job in jobs] == [16, 16, 256, 256]


@pytest.mark.parametrize("max_time", [1000, 2000])
def test_the_trials_that_fit_are_about_those_that_run(tmp_path, max_time):
    search = {"strategy": "random", "max_time": max_time, "early_stopping": True}
    sections = {"space": WIDE, "search": search, "confirm": True, "train": {"epochs": 8}}
    sections["resources"] = {"parallel": 2}
    simulate(tmp_path, outcome=lambda job: timed(job, lambda spec: 100), **sections)
    ran = sum(entry.is_searched for entry in load_results(tmp_path).entries)
    fitting = trials_that_fit(load_sweep({"data": {"train": "x"}} | sections), 2, 100, 0)
    assert 0.6 < fitting / ran < 1.6


def test_a_pilot_is_cut_to_its_time_and_shows_its_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(DriverBench, "training_seconds", lambda plan, spec: 8 * pilot.PILOT_SECONDS)
    report = check_sweep(write_sweep(tmp_path, train={"epochs": 12, "lr": 1e-9}), pilot=True)
    found = report["pilot"]
    assert [row["epoch"] for row in found["curve"]] == [1, 2, 3] and found["share"] == 1 / 8
    assert (found["learned"], found["tells_designs_apart"]) == (False, None)
    heard = found["audio_seconds_per_second"] * found["curve"][-1]["seconds"]
    assert heard == pytest.approx(1.5 * report["data"]["train"]["seconds"], rel=0.15)
    with out.capture() as shown:
        print_estimate(report, out)
        print_pilot(found, out)
    assert all(text in shown.get() for text in ("4 trial(s)", "Dev loss", "too early to say"))


@pytest.mark.parametrize(
    ("wer", "cer", "share", "answer", "reason"),
    [
        (1.0, 0.69, 1, False, "more epochs"),
        (1.0, 0.69, 0.1, None, "10 times as much"),
        (0.95, 0.5, 0.1, True, "CER will decide"),
        (0.3, 0.1, 1, True, "should tell"),
        (0.01, 0.003, 1, False, "only 20 of its words"),
    ],
)
def test_a_pilots_verdict(wer, cer, share, answer, reason):
    last = Epoch(loss=1, dev={"full": Score(wer=wer, cer=cer)}, seconds=1)
    found, verdict = pilot.judge(last, Chance(0.7, 0.665), share, 2000, "wer")
    assert found is answer and reason in verdict

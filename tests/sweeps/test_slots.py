"""A machine's failure costs no trial, and teaches the strategy nothing."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import falling_with_size, gpu, outcome_of, run_without_ray, simulate, write_sweep
from typer.testing import CliRunner

from branchsweep import InputWarning, load_results
from branchsweep.cli.main import app
from sweeps.config.resources import Resources
from sweeps.config.sweep import load_sweep
from sweeps.plans import plan_sweep
from sweeps.results.steering import Steering
from sweeps.running.placement import place
from sweeps.running.slots import Slot
from sweeps.runs.sweep import run_plan
from sweeps.schedules.observations import candidate_of, observe
from trainers.jobs.errors import Failure

pytestmark = pytest.mark.filterwarnings("ignore::branchsweep.InputWarning")

FOUR_GPUS = [Slot(f"cuda:{index}") for index in range(4)]
SHARED_GPUS = [Slot(f"cuda:{index}", seat, 4) for seat in range(4) for index in range(2)]
SEARCH = {"search": {"trials": 24, "strategy": "random", "rungs": [1]}, "confirm": {"seeds": 2}}
SEARCH |= {"baselines": ["conformer_proxy"]}
ABLATION = {"ablation": {"baseline": "conformer_proxy", "grid": {"depth": [1, 2]}, "seeds": 3}}
FEW = {"search": {"trials": 6, "strategy": "random"}}


def failing(kind, where, slots=FOUR_GPUS):
    """The simulator's options for a machine that fails a job in a slot if `where` says so."""
    return {
        "slots": slots,
        "fail": lambda job, slot: Failure(kind, "it broke") if where(job, slot) else None,
    }


def on_first_gpu(job, slot):
    return slot.device == "cuda:0"


def statuses(folder):
    return [entry.status for entry in load_results(folder).entries]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "slots", "sections", "incidents"),
    [
        ("broken", FOUR_GPUS, SEARCH, 1),
        ("lost", FOUR_GPUS, SEARCH, 2),
        ("gpu_taken", FOUR_GPUS, ABLATION, 1),
        ("gpu_taken", SHARED_GPUS, FEW, 4),
        ("lost", SHARED_GPUS, ABLATION, 5),
    ],
)
def test_a_bad_device_costs_no_trial(tmp_path, kind, slots, sections, incidents):
    simulate(tmp_path, machine=failing(kind, on_first_gpu, slots), **sections)
    results = load_results(tmp_path)
    assert results.status == "finished" and results.front_points
    assert set(statuses(tmp_path)) <= {"completed", "stopped"}
    recorded = results.report()["incidents"]
    assert [one["device"] for one in recorded] == ["cuda:0"] * incidents
    assert any("cuda:0 is retired for 2 min" in one["text"] for one in recorded)


@pytest.mark.slow
def test_a_job_that_fails_everywhere_is_given_up_and_retires_no_slot(tmp_path):
    jobs, used = [], []

    def the_first_job(job, slot):
        jobs.append(job.id)
        used.append(slot)
        return job.id == jobs[0]

    simulate(
        tmp_path,
        machine=failing("lost", the_first_job),
        search={"trials": 40, "strategy": "random"},
    )
    first, *rest = load_results(tmp_path).entries
    assert (first.failure, first.outcome.error) == ("machine", "it broke (6 times in a row)")
    assert {entry.status for entry in rest} == {"completed"}
    assert set(used[-8:]) == set(FOUR_GPUS)
    assert observe(first, candidate_of(first), Steering("wer", "wer"), [2]).status == "pending"


def test_a_neighbour_on_the_only_gpu_is_waited_for(tmp_path):
    visits = iter([True, True])
    simulate(
        tmp_path, machine=failing("gpu_taken", lambda *_: next(visits, False), FOUR_GPUS[:1]), **FEW
    )
    assert statuses(tmp_path) == ["completed"] * 6
    assert load_results(tmp_path).facts["seconds"] > (2 + 8) * 60


def test_a_host_that_is_short_of_memory_runs_fewer_trials_at_once(tmp_path):
    running = set()

    def crowded(job, slot):
        if len(running) < 2:
            running.add(job.id)
        return job.id not in running

    def note_ends(results):
        running.difference_update(e.id for e in results.entries if e.status != "running")

    workers = [Slot("host", seat, 4) for seat in range(4)]
    simulate(
        tmp_path, machine=failing("memory_taken", crowded, workers), observers=[note_ends], **FEW
    )
    assert statuses(tmp_path) == ["completed"] * 6
    assert "at most 2 trial(s) run at once" in load_results(tmp_path).facts["incidents"][-1]["text"]


def test_a_sweep_stops_when_its_last_gpu_breaks_and_loses_nothing(tmp_path):
    with pytest.raises(OSError, match="no device works any more: it broke"):
        simulate(tmp_path, machine=failing("broken", lambda *_: True), **FEW)
    assert set(statuses(tmp_path)) == {"running"}
    assert len(simulate(tmp_path, **FEW)) == 6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sections", "purpose"),
    [
        (SEARCH | {"baselines": ["conformer_proxy", "branchformer_proxy"]}, "baseline"),
        (ABLATION, "ablation"),
    ],
)
def test_a_healthy_machine_retries_what_a_sick_one_failed(tmp_path, sections, purpose):
    health = iter([False])
    sick = failing("lost", lambda *_: next(health, True), FOUR_GPUS[:1])
    simulate(tmp_path, machine=sick, **sections)
    assert load_results(tmp_path).facts["ending"].startswith("the machine failed 5 trials in a row")
    assert statuses(tmp_path) == ["completed"] + ["failed"] * 5
    failed = load_results(tmp_path).entries[1:]
    assert purpose in {entry.purpose for entry in failed}
    with pytest.warns(InputWarning, match=r"5 failed trial\(s\) are queued again"):
        again = simulate(tmp_path, **sections)
    assert [job.id for job in again[:5]] == [entry.id for entry in failed]
    assert set(statuses(tmp_path)) <= {"completed", "stopped"}


def test_a_models_failure_is_retried_only_when_asked(tmp_path):
    errors = iter([lambda spec, mode: None] * 2)
    sections = FEW | {"baselines": ["conformer_proxy"]}
    simulate(tmp_path, outcome=lambda j: outcome_of(j, next(errors, falling_with_size)), **sections)
    assert simulate(tmp_path, **sections) == []
    retried = simulate(tmp_path, machine={"retry_failed": True}, **sections)
    assert [job.purpose for job in retried] == ["baseline", "search"]
    assert statuses(tmp_path) == ["completed"] * 7
    assert "after: DivergedError" in load_results(tmp_path).facts["incidents"][0]["text"]


@pytest.mark.slow
def test_the_command_retries_a_failed_trial_and_mlflow_follows(tmp_path, monkeypatch):
    from helpers import drive_here

    from dashboards.tracking.experiments import MlflowClient
    from dashboards.tracking.sync import sync_sweep

    def diverge(job, data, folder, *others):
        outcome_of(job, lambda spec, mode: None).publish(folder)

    sweep, out = write_sweep(tmp_path, search={"trials": 1}, train={"epochs": 1}), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("helpers.run_job", diverge)
        run_without_ray(sweep, out)
    client = MlflowClient(sync_sweep(out)["uri"])
    monkeypatch.setattr("sweeps.runs.sweep.drive", drive_here)
    done = CliRunner().invoke(app, ["run", str(sweep), "--out", str(out), "--retry-failed"])
    assert (done.exit_code, statuses(out)) == (0, ["completed"])
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert [(run.info.status, run.data.tags.get("error")) for run in runs] == [
        ("FINISHED", None)
    ] * 3  # The parent, the trial, and its point without attention.


@pytest.mark.slow
def test_on_ray_one_bad_gpu_in_four_costs_no_trial(tmp_path, monkeypatch):
    """The GPUs are Ray's logical ones, and each worker trains on the CPU in place of its own."""
    from sweeps.driver import worker

    def run_trial(config, context):
        def device(context):
            (met := Path(config["folder"]).parents[2] / "met").mkdir(exist_ok=True)
            (met / os.environ["CUDA_VISIBLE_DEVICES"]).touch()
            if os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-b":
                raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
            # Until every slot has had a job, and the bad one has refused another.
            while len(list(met.iterdir())) < 5:
                time.sleep(0.2)
            return torch.device("cpu")

        def is_retired(path, slot):
            if retired := seating.is_retired(path, slot):
                (Path(config["folder"]).parents[2] / "met" / "refused").touch()
            return retired

        from sweeps.driver import seating

        worker._device, worker.is_retired = device, is_retired
        worker.run_trial(config, context)

    monkeypatch.setattr("sweeps.driver.tune.run_trial", run_trial)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b")  # Fewer than Ray is told of.
    sweep = write_sweep(tmp_path, train={"epochs": 1}, **FEW)
    plan = plan_sweep(load_sweep(sweep, ["resources.device=cpu"]), lambda done, total: None)
    gpus = [replace(gpu(0), id="GPU-a"), replace(gpu(1), id="GPU-b"), gpu(2), gpu(5)]
    plan = replace(plan, placement=place(Resources(parallel=4), 6, 4, gpus))
    results = run_plan(plan, tmp_path / "out", time.monotonic())
    assert statuses(tmp_path / "out") == ["completed"] * 6
    (incident,) = results.facts["incidents"]
    assert "ECC error" in incident["text"] and "cuda:1 (H100) is retired" in incident["text"]
    attempts = [path.read_text() for path in tmp_path.glob("out/jobs/*/attempts.jsonl")]
    assert {json.loads(text)["visible_gpus"] for text in attempts} == {"GPU-a", "2", "5"}
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"


@pytest.mark.slow
def test_a_worker_that_ray_ends_for_memory_is_the_machines_failure(tmp_path, monkeypatch):
    """Ray's own monitor ends it, since this threshold makes any node look full."""
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.0001")
    monkeypatch.setattr("sweeps.running.slots.MOST_LOSSES", 1)
    sweep = write_sweep(tmp_path, search={"trials": 1}, train={"epochs": 50})
    plan = plan_sweep(load_sweep(sweep), lambda done, total: None)
    trial = run_plan(plan, tmp_path / "out", time.monotonic()).report()["trials"][0]
    assert trial["error"].startswith("Ray ended its worker, since the node was out of memory")
    assert trial["failure"] == "machine"

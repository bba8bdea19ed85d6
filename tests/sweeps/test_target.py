"""A sweep's target, a device's profile, `bench` and `rescore`."""

import json

import pytest
import torch
from exports import saved_model
from helpers import cli_here, run_without_ray, simulate, write_sweep

import branchsweep
from branchsweep import InputError, load_results, profile_device
from dashboards.overlays import check_comparable
from dashboards.tracking.experiments import open_client
from sweeps.config.sweep import load_sweep
from trainers.deployment import timing
from trainers.export.source import ExportSource
from trainers.machine.target import Target

SPACE = {"width": [16, 32], "depth": [1, 2, 3], "block": ["cgmlp", "attention", "conformer"]}


def true_rtf(spec):
    total = branchsweep.cost(spec).total
    return 1e-4 + 2e-12 * total.matrix_flops + 9e-11 * total.depthwise_flops + 1e-6 * total.calls


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sweeps.plans.profiling.real_time_factors",
        lambda _, specs, *more: list(map(true_rtf, specs)),
    )
    sweep = {"data": {"train": "not/here"}, "space": SPACE, "target": {"precision": "int8"}}
    assert profile_device(tmp_path / "phone.json", sweep)["median_error"] < 1e-6
    return tmp_path / "phone.json"


def test_a_profile_is_a_known_cost_that_nothing_measures_again(profile, tmp_path):
    def timer(*_):
        raise AssertionError("nothing may be timed here")

    sweep = {"space": SPACE, "objectives": ["wer", "rtf"], "search": {"trials": 6}, "timer": timer}
    limits = {"max_rtf": 2.5e-4, "max_file_mb": 0.2}
    simulate(tmp_path / "run", target={"profile": str(profile)}, limits=limits, **sweep)
    profile.unlink()
    results = load_results(tmp_path / "run")
    assert len(results.scored) == 6 and not results.unmeasured
    for point in results.scored:
        assert point.rtf == pytest.approx(true_rtf(point.architecture), rel=0.02)
        assert point.rtf <= 2.5e-4 and point.value("file_mb") <= 0.2
        assert point.fields()["rtf_source"].startswith("forecast for ")
    assert "onnxruntime int8, 1 thread" in cli_here("show", tmp_path / "run")
    client = open_client(branchsweep.sync_sweep(tmp_path / "run")["uri"])
    experiment = client.get_experiment_by_name("sweep").experiment_id
    runs = client.search_runs([experiment], "metrics.rtf > 0 and tags.rtf_source LIKE 'forecast%'")
    assert len(runs) == 6
    simulate(tmp_path / "here", **sweep | {"timer": lambda specs: [0.1] * len(specs)})
    with pytest.raises(InputError, match="Give both one target"):
        check_comparable({"run": results, "here": load_results(tmp_path / "here")})


def test_another_target_finds_the_costs_again_and_trains_nothing(tmp_path):
    sweep = {
        "space": SPACE | {"width": 256},
        "objectives": ["wer", "file_mb"],
        "search": {"trials": 3},
    }
    simulate(tmp_path, target={"runtime": "torch"}, **sweep)
    floats = [point.value("file_mb") for point in load_results(tmp_path).scored]
    assert floats == [4 * point.params / 1e6 for point in load_results(tmp_path).scored]
    assert not simulate(tmp_path, target={"precision": "int8"}, **sweep)
    results = load_results(tmp_path)
    assert all(
        0.25 < p.value("file_mb") / f < 0.35 for p, f in zip(results.scored, floats, strict=True)
    )
    assert "target.precision: was float32, is now int8" in results.history.changes[0].edits


def test_a_plugin_keeps_a_cost_that_has_the_file_sizes_name(tmp_path, own_plugins):
    branchsweep.register_cost("file_mb", unit="MB", count=lambda total: 7)
    simulate(tmp_path, space=SPACE, objectives=["wer", "file_mb"], search={"trials": 1})
    assert load_results(tmp_path).scored[0].value("file_mb") == 7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"space": SPACE | {"width": 64}}, "target.profile: it was made for another space"),
        ({"audio_seconds": 5, "train": {"head": "attention"}}, "another audio_seconds and train"),
        ({"target": {"threads": 4}}, "target.threads: the profile is of 1"),
        ({"rtf_device": "cuda"}, "rtf_device: the target's device is cpu"),
        ({"target": {"profile": __file__}}, "damaged, or not a profile"),
        ({"target": {"profile": None, "runtime": "torch", "precision": "int8"}}, "int8 is for"),
    ],
)
def test_a_target_that_does_not_fit_gives_one_message(profile, change, cause):
    sweep = {"data": {"train": "x"}, "space": SPACE} | change
    with pytest.raises(InputError, match=cause) as caught:
        load_sweep(sweep | {"target": {"profile": str(profile)} | change.get("target", {})})
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("head", "part", "calls"), [("transducer", "joiner", 51 + 31), ("attention", "decoder", 31)]
)
def test_a_decoder_is_timed_on_a_transcript_of_the_stated_length(head, part, calls):
    spec = branchsweep.load_architecture(
        {"width": 8, "layers": ["cgmlp"], "head": {"kind": head, "tokens": 5}}
    )
    served, made = timing.served_by_torch(ExportSource(spec), torch.device("cpu")), []
    served.decoders[part].register_forward_hook(lambda *_: made.append(1))
    assert len(timing.chunk_seconds(served, 2, passes=1)) == 1
    assert len(made) == pytest.approx(calls, abs=1)


def test_a_model_that_is_drawn_again_is_timed_once(monkeypatch):
    monkeypatch.setattr(timing, "served_by_torch", lambda source, device: source.architecture)
    monkeypatch.setattr(timing, "chunk_seconds", lambda spec, _: timed.append(spec) or [spec.width])
    specs = [branchsweep.load_architecture({"width": w, "layers": ["cgmlp"]}) for w in (8, 16, 8)]
    timed, target = [], Target(runtime="torch")
    assert timing.real_time_factors(target, specs, 2, torch.device("cpu")) == [4, 8, 4]
    assert timed.count(specs[0]) == timed.count(specs[1])


@pytest.mark.slow
def test_bench_measures_a_streaming_export(tmp_path):
    spec = {"width": 8, "layers": ["cgmlp"], "chunk_frames": 5}
    folder = saved_model(tmp_path / "model", spec)
    path = branchsweep.export_model(folder, "onnx", tmp_path / "m.onnx", streaming=True).out
    report = json.loads(cli_here("bench", path, "--seconds", 2, "--json"))
    assert (report["runtime"], report["chunk_audio_ms"]) == ("onnxruntime", 200)
    assert report["file_mb"] == path.stat().st_size / 1e6 and report["peak_mb"] > 0
    assert report["chunk_ms"] <= report["slowest_chunk_ms"] < 2000 * report["rtf"]
    with pytest.raises(InputError, match="is for float32"):
        branchsweep.bench(path, precision="int8")
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match="missing or damaged"):
        branchsweep.evaluate(path, tmp_path)


@pytest.mark.slow
def test_a_real_sweep_is_timed_on_its_target_and_rescored(tmp_path):
    sweep = write_sweep(
        tmp_path, objectives=["wer", "rtf"], target={"runtime": "torch"}, audio_seconds=0.5
    )
    results = run_without_ray(sweep, tmp_path / "run", "search.trials=1", "confirm=false")
    assert results.front_rows()[0]["rtf_source"].endswith("torch float32, 1 thread")
    rows = json.loads(cli_here("rescore", tmp_path / "run", "--json"))["rows"][:3]
    assert [row["decoding"] for row in rows] == ["greedy", "lexicon", "lm"]
    assert rows[0]["wer"] == pytest.approx(results.front_points[0].wer)
    assert rows[2]["lm_weight"] is not None and rows[1]["lm_weight"] is None

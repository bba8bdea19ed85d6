"""Taking a sweep's winner away: scaled to another size, or with its weights."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import outcome_of, simulate
from typer.testing import CliRunner

from branchsweep import InputError, InputWarning, cost, load_architecture, load_model, load_results
from branchsweep.cli.main import app
from search_space.spaces.scaling import scale_architecture
from search_space.spaces.targets import Target
from trainers.data.tokens import Tokens
from trainers.models.folder import save_model
from trainers.models.recognizer import Recognizer

PROXY = {
    "width": 96,
    "stem": {"kind": "conv2d", "rate": 4, "channels": 32},
    "layers": ["conformer", {"block": "parallel_weighted", "branch_dropout": 0.3}, "cgmlp"],
    "mode": "cgmlp_only",
    "head": {"tokens": 30},
}
SPACE = {"width": 16, "depth": 2, "block": "parallel_concat", "branch_dropout": 0.5}


def best(*arguments):
    return CliRunner().invoke(app, ["best", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """One finalist. Of its three fresh seeds the second does best on dev, and worst on test."""
    folder, dev = tmp_path_factory.mktemp("sweep"), iter([0.1, 0.3, 0.2, 0.4])

    def outcome(job):
        rate = next(dev)
        made = outcome_of(job, lambda spec, mode: rate + 0.05 * (mode != "full"))
        other = outcome_of(job, lambda spec, mode: 0.5 - rate).counts
        torch.manual_seed(job.seed)
        symbols = [chr(97 + index) for index in range(job.architecture.head.tokens)]
        (folder / "jobs" / job.id).mkdir(parents=True, exist_ok=True)
        model = Recognizer(job.architecture, Tokens(symbols))
        model.longest_seconds = 1.0
        save_model(model, folder / "jobs" / job.id, normalize_text=True)
        return made.model_copy(update={"counts": other and other | {"dev": made.counts["dev"]}})

    train, search = {"epochs": 2, "lr": [0.001, 0.002]}, {"trials": 1, "strategy": "random"}
    simulate(folder, outcome=outcome, space=SPACE, confirm={"seeds": 3}, train=train, search=search)
    return folder


def test_a_size_is_read_as_people_write_it():
    for text in "30M", "30Mparams", "30 m parameters", "3e7params", "0.03B", "30000k":
        assert Target.parse(text) == Target("params", 30e6)
    for text in "0.15GFLOPs", "150 mflops", "1.5e8flops":
        assert Target.parse(text) == Target("flops", 0.15e9)
    for text, said in {
        "20G": "20Gparams or 20gflops",
        "30": "30Mparams or 30gflops",
        "3e7": "3e7params or 3e7flops",
        **dict.fromkeys(["30MB", "-3M", "0M", "1e999M", ""], "is no size"),
    }.items():
        with pytest.raises(InputError, match=said):
            Target.parse(text)


@pytest.mark.parametrize("target", ["5M", "30M", "120M", "20gflops"])
def test_a_scaled_model_meets_its_target_and_keeps_its_pattern(target):
    scaled, goal = scale_architecture(PROXY, target), Target.parse(target)
    size = cost(scaled).total_flops if "flops" in target else cost(scaled).total_parameters
    assert size == pytest.approx(goal.amount, rel=0.03)
    pattern = scaled.name.split()[0]
    counts = [pattern.count(letter) for letter in "CWM"]
    assert pattern == "".join(letter * count for letter, count in zip("CWM", counts, strict=True))
    assert max(counts) - min(counts) <= 1 and min(counts) >= 3
    assert (scaled.mode, scaled.head.tokens, scaled.stem.rate) == ("cgmlp_only", 30, 4)
    assert scaled.stem.channels == pytest.approx(scaled.width / 3, abs=4)
    assert scaled.layers[0].heads == max(4, scaled.width / 64)


@pytest.mark.parametrize("published", ["conformer_librispeech100", "conformer_large_17x512"])
def test_a_proxy_grows_into_the_published_shape(published):
    spec = load_architecture(published)
    scaled = scale_architecture("conformer_proxy", f"{cost(spec).parameters}params")
    assert (scaled.width, scaled.layers[0].heads) == (spec.width, spec.layers[0].heads)
    assert len(scaled.layers) == pytest.approx(len(spec.layers), abs=2)


@pytest.mark.parametrize(("factor", "width_only"), [(0.7, False), (2, False), (9, True)])
def test_a_near_target_moves_only_the_width_and_hidden_sizes(factor, width_only):
    spec = load_architecture(PROXY)
    flops = factor * cost(spec).total_flops
    scaled = scale_architecture(spec, f"{flops}flops", width_only=width_only)
    assert cost(scaled).total_flops == pytest.approx(flops, rel=0.003)
    layers = tuple(layer.model_copy(update={"units": None}) for layer in scaled.layers)
    assert scaled.replace(width=96, layers=layers) == spec


def test_a_depth_is_kept_and_what_cannot_be_met_is_said():
    deep = scale_architecture(PROXY, "30M", depth=24)
    assert len(deep.layers) == 24
    assert cost(deep).total_parameters == pytest.approx(30e6, rel=0.03)
    with pytest.warns(InputWarning, match="leaves out 1 of"):
        scale_architecture(PROXY, "1M", depth=2)
    with pytest.warns(InputWarning, match="% off"):
        scale_architecture({"width": 8, "layers": ["attention"]}, "3.3k")
    for target, depth, said in (
        ("1M", 1, "cgmlp_only"),
        ("1M", 0, "1 to 256"),
        ("9params", 3, "nearest"),
    ):
        with pytest.raises(InputError, match=said):
            scale_architecture(PROXY, target, depth=depth)


def test_a_scaled_file_is_marked_untested_and_has_no_wer(sweep, tmp_path):
    with pytest.warns(InputWarning, match="tuned at proxy size"):
        report = json.loads(best(sweep, "--scale-to", "5M", "-o", tmp_path / "a.yaml", "--json"))
    proxy, written = load_results(sweep).best(), load_architecture(tmp_path / "a.yaml")
    assert (report["untested"], report["wer"], report["scaled_from"]["wer"]) == (
        True,
        None,
        proxy.wer,
    )
    assert (report["id"], report["params"]) == (written.id, cost(written).total_parameters)
    assert written.train == proxy.architecture.train != ()
    assert (tmp_path / "a.yaml").read_text().startswith("# Untested at this size")
    assert "are the proxy's" in best(sweep, "--scale-to", f"{2 * proxy.gflops}gflops")


@pytest.mark.slow
def test_a_model_is_the_best_seed_on_dev_in_its_mode_and_outlives_the_sweep(sweep, tmp_path):
    copy, out = shutil.copytree(sweep, tmp_path / "copy"), tmp_path / "model"
    point = load_results(copy).point(1, "cgmlp_only")
    command = [sys.executable, "-X", "importtime", "-m", "branchsweep", "best", copy, "--json"]
    command += ["--trial", "1", "--mode", "cgmlp_only", "--model", out]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    said, second = json.loads(done.stdout)["model"], point.repeats[1]
    assert (said["seed"], said["wer"]) == (second.seed, pytest.approx(0.25))
    shutil.rmtree(copy)
    model, source = load_model(out), load_model(sweep / "jobs" / second.id)
    assert model.architecture.mode == "cgmlp_only"
    torch.testing.assert_close(model.state_dict(), source.in_mode("cgmlp_only").state_dict())
    assert "Their own dev WER is 20.0%" in best(sweep, "--model", tmp_path / "full")


def test_the_command_to_train_names_a_folder_that_is_free(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert best(sweep, "-o", "a.yaml").endswith("--out model\n")
    assert best(sweep, "-o", "b.yaml", "--model", "model").endswith("--out model-2\n")


def test_a_model_that_cannot_be_given_is_refused_and_nothing_is_written(sweep, tmp_path):
    rungs = {"trials": 6, "strategy": "random", "rungs": [1]}
    simulate(
        bare := tmp_path / "bare",
        space=SPACE | {"width": [8, 16], "depth": [1, 2, 3]},
        search=rungs,
    )
    stopped = next(one.number for one in load_results(bare).entries if one.status == "stopped")
    out = tmp_path / "out"
    for arguments, said in (
        ([sweep, "--model", out, "--scale-to", "30M"], "choose one of"),
        ([sweep, "--depth", 3], "Give --scale-to"),
        ([sweep, "--model", bare], "already exists"),
        ([bare, "--model", out], "weights.safetensors is missing"),
        ([bare, "--model", out, "--trial", stopped], "has not run all its epochs"),
    ):
        with pytest.raises(InputError, match=said):
            best(*arguments, "-o", tmp_path / "a.yaml")
    assert list(tmp_path.iterdir()) == [bare]

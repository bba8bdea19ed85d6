"""Exports in 8 bits, and scoring an exported file."""

import json
import shutil

import numpy as np
import pytest
import torch
from exports import CUT, clips, saved_model
from helpers import cli_here, write_manifest
from scipy import stats

import branchsweep
from branchsweep import InputError, evaluate, export_model, load_model
from sweeps.costs.metrics import file_mb
from trainers.data.tokens import Tokens
from trainers.export.int8 import quantize
from trainers.machine.target import Target
from trainers.models.exported import ExportedRecognizer
from trainers.models.sessions import open_onnx

LETTERS = Tokens.learn(["abcdefghijklmnopqrstuvwxyz '"])


def relative_error(folder, path):
    clip, model = clips(2)[0], load_model(folder)
    ours = model.frames_of(clip).detach()
    return float((ExportedRecognizer(path).graphs(clip)[1] - ours).norm() / ours.norm())


@pytest.mark.slow
def test_a_log_mel_model_of_two_million_weights_shrinks_and_keeps_its_outputs(tmp_path):
    torch.manual_seed(0)
    spec = {"width": 288, "stem": {"kind": "conv2d", "channels": 16}, "layers": ["conformer"]}
    folder = saved_model(tmp_path / "model", spec, LETTERS, shake=0.01)
    corpus = write_manifest(tmp_path / "dev.jsonl", 6)
    arguments = "--to", "onnx", "--int8", "--corpus", corpus, "-o", tmp_path / "m.onnx", "--json"
    scores = json.loads(cli_here("export", folder, *arguments))["scores"]
    assert scores["against"]["wer"] == evaluate(folder, corpus)["wer"]
    assert scores["difference"]["cer"] == pytest.approx(scores["cer"] - scores["against"]["cer"])
    total, size = branchsweep.cost(folder).total, (tmp_path / "m.onnx").stat().st_size
    assert total.parameters > 2e6 and size < 0.3 * 4 * total.parameters
    assert file_mb(total, Target(precision="int8")) == pytest.approx(size / 1e6, rel=0.05)
    assert relative_error(folder, tmp_path / "m.onnx") < 0.05  # 0.7 with the mel bands in int8.


@pytest.mark.slow
def test_a_cut_with_weight_norm_is_quantised_and_left_as_it_was(tmp_path):
    import onnx

    folder = saved_model(tmp_path / "model", CUT)
    path = export_model(folder, "onnx", tmp_path / "m.onnx", int8=True).out
    assert relative_error(folder, path) < 0.1
    stored = {one.name: one.data_type for one in onnx.load(path).graph.initializer}
    assert [kind for name, kind in stored.items() if "positions.conv.weight.int8" in name] == [3]


def test_a_product_whose_input_has_outliers_is_only_stored_in_int8(tmp_path):
    import onnx

    rng, path = np.random.default_rng(0), tmp_path / "m.onnx"
    plain, loud = rng.normal(size=(2, 50, 64)).astype("f4")
    first, second = rng.normal(size=(2, 64, 64)).astype("f4")
    loud[:, 0], second[0] = 300 * loud[:, 0], second[0] / 300
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]>
        pair (float[50, 64] a, float[50, 64] b) => (float[50, 64] c, float[50, 64] d) {
            [one] c = MatMul(a, first)
            [other] d = MatMul(b, second)
        }"""
    )
    weights = map(onnx.numpy_helper.from_array, (first, second), ("first", "second"))
    model.graph.initializer.extend(weights)
    onnx.save(model, path)
    quantize(path, inputs := [torch.from_numpy(plain), torch.from_numpy(loud)])
    kinds = [node.op_type for node in onnx.load(path).graph.node]
    assert kinds.count("MatMulInteger") == kinds.count("MatMul") == 1
    assert path.stat().st_size < 0.35 * (first.nbytes + second.nbytes)
    for found, exact in zip(open_onnx(path)(*inputs), (plain @ first, loud @ second), strict=True):
        assert np.linalg.norm(found.numpy() - exact) < 0.02 * np.linalg.norm(exact)


def test_two_models_differ_by_the_paired_interval_of_their_speakers(tmp_path):
    corpus = write_manifest(tmp_path / "dev.jsonl", 12)
    rows = [json.loads(line) for line in corpus.read_text().splitlines()]
    for index, row in enumerate(rows):  # Equal lengths make it Student's own interval.
        row |= {"speaker": f"s{index % 4}", "text": "a bad cab"}
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    one, other = (
        saved_model(tmp_path / b, {"width": 8, "layers": [b]}) for b in ("cgmlp", "attention")
    )
    report = evaluate(one, corpus, against=other)
    assert [row["speaker"] for row in report["speakers"]] == ["s0", "s1", "s2", "s3"]
    mine, theirs = (
        [row["character_errors"] / row["characters"] for row in own["speakers"]]
        for own in (report, report["against"])
    )
    found = report["difference"]
    expected = stats.ttest_rel(mine, theirs).confidence_interval()
    assert (found["cer_low"], found["cer_high"]) == pytest.approx(expected)
    shown = cli_here("evaluate", one, corpus, "--against", other)
    assert "95% intervals over 4 speakers" in shown and "s3" in shown
    some = {"path": corpus, "speakers": ["s1", "s3"]}
    assert evaluate(one, some)["speakers"] == report["speakers"][1::2]
    assert branchsweep.make_lexicon(some, tmp_path / "words.txt")["sentences"] == 6


def test_an_export_that_cannot_be_run_says_why(tmp_path, untraced):
    corpus, spec = write_manifest(tmp_path / "dev.jsonl", 2), {"width": 8, "layers": ["cgmlp"]}
    folder = saved_model(tmp_path / "model", spec)
    export_model(spec, "onnx", tmp_path / "fresh.onnx")
    export_model(folder, "onnx", tmp_path / "encoder.onnx", encoder_only=True)
    shutil.copy(tmp_path / "fresh.onnx", tmp_path / "alone.onnx")
    causes = {
        "fresh": "no trained head",
        "encoder": "takes features",
        "alone": "needs alone.onnx.json",
    }
    for name, cause in (causes | {"absent": "no such file"}).items():
        with pytest.raises(InputError, match=cause):
            evaluate(tmp_path / f"{name}.onnx", corpus)
    with pytest.raises(InputError, match="--int8 is for --to onnx or sherpa only"):
        export_model(folder, "torch", tmp_path / "m.pt2", int8=True)
    with pytest.raises(InputError, match="--corpus needs a trained model"):
        export_model(spec, "onnx", tmp_path / "m.onnx", corpus=corpus)


def test_an_export_with_the_first_releases_settings_still_transcribes(tmp_path, untraced):
    folder = saved_model(tmp_path / "model", {"width": 8, "layers": ["cgmlp"]})
    path, beside = export_model(folder, "onnx", tmp_path / "m.onnx").out, tmp_path / "m.onnx.json"
    first = "format", "id", "trained", "sample_rate", "graphs", "tokens", "sentencepiece"
    settings = json.loads(beside.read_text())
    beside.write_text(json.dumps({key: settings[key] for key in (*first, "architecture")}))
    clip = clips(1)[0]
    assert branchsweep.load_export(path).transcribe(clip) == load_model(folder).transcribe(clip)

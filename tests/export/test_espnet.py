"""ESPnet itself builds, loads, trains and decodes what we export."""

import runpy
import sys

import pytest
import soundfile
import torch
import yaml
from exports import CUT, LETTERS, MIXED, clips, import_espnet, saved_model
from helpers import ROOT

from branchsweep import InputError, export_model, import_model, load_architecture, load_model
from branchsweep_base.plugins import load_plugin
from search_space.plugins.registry import REGISTRATIONS
from search_space.presets import PRESETS
from search_space.specs.layers import BLOCKS
from trainers.data.features import compute_features
from trainers.data.pieces import Pieces
from trainers.data.tokens import Words
from trainers.models.folder import load_all_branches

STOCK = {"width": 8, "stem": {"kind": "conv2d", "rate": 4}}
DROPPING = {"block": "parallel_weighted", "branch_dropout": 0.5}
FIXED = {"block": "parallel_fixed", "cgmlp_weight": 0.3}
PIECES = Pieces.train(["a bad cab", "a cab bed", "bad deed"], 12, "bpe", ())


@pytest.fixture
def espnet():
    pytest.importorskip("espnet2", reason="runs ESPnet, if it is installed")
    return import_espnet


def config_of(out):
    return yaml.safe_load((out / "config.yaml").read_text())


def load(espnet, out, **options):
    """Unlike ESPnet's own loading, this requires that every tensor has its place."""
    inference = espnet("bin.asr_inference")
    if (out / "branchsweep_adapter.py").exists():
        runpy.run_path(out / "branchsweep_adapter.py")
    options = yaml.safe_load((out / "decode.yaml").read_text()) | options
    recognize = inference.Speech2Text(out / "config.yaml", out / "model.pth", **options)
    problems = recognize.asr_model.load_state_dict(torch.load(out / "model.pth"), strict=False)
    assert not problems.unexpected_keys
    assert set(problems.missing_keys) <= {"frontend.logmel.melmat"}
    return recognize


@torch.no_grad()
def assert_same_encoder(theirs, ours):
    features = torch.randn(1, 61, 80)
    expected = ours(features, torch.tensor([61]))[0]
    torch.testing.assert_close(theirs(features, torch.tensor([61]))[0], expected, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "changes"),
    [
        ("branchformer", {"layers": ["parallel_concat"]}),
        ("branchformer", {"layers": ["cgmlp"]}),
        ("branchformer", {"layers": [{"block": "attention", "attention": "fastformer"}]}),
        ("branchformer", {"layers": [DROPPING, "parallel_weighted"]}),
        ("branchformer", {"layers": [DROPPING, FIXED], "mode": "cgmlp_only"}),
        ("e_branchformer", {"layers": ["e_branchformer"], "stem": {"kind": "conv2d", "rate": 6}}),
        ("branchformer", {"layers": [FIXED], "stem": {"kind": "conv2d", "rate": 2}}),
        ("conformer", {"layers": ["conformer"], "stem": {"kind": "conv2d", "rate": 8}}),
        ("transformer", {"layers": [{"block": "transformer", "attention": "absolute"}]}),
        ("conformer", {"layers": [{"block": "conformer", "head_size": 2}], "parent_layers": [3]}),
        ("branchsweep", {"layers": [{"block": "conformer", "heads": 3, "head_size": 2}]}),
        ("branchsweep", {"layers": ["conformer", {"block": "conformer", "self_attention": False}]}),
        ("conformer", {"layers": [{"block": "conformer", "attention": "legacy_relative"}]}),
        ("branchsweep", {"layers": ["transformer"]}),
        ("branchsweep", {"layers": ["conformer", {"block": "conformer", "downsample": 4}]}),
        ("branchsweep", {"layers": [{"block": "parallel_concat", "attention": "summary"}]}),
        ("branchsweep", {"layers": ["conformer"], "chunk_frames": 3}),
        ("branchsweep", {"layers": ["cgmlp", {"block": "cgmlp", "kernel": 3}]}),
    ],
)
def test_espnet_gives_our_encoder_outputs(espnet, encoder, changes, tmp_path):
    folder = saved_model(tmp_path / "model", STOCK | changes)
    out = export_model(folder, "espnet", tmp_path / "out").out
    assert config_of(out)["encoder"] == encoder
    assert (out / "branchsweep_adapter.py").exists() == (encoder == "branchsweep")
    assert_same_encoder(load(espnet, out).asr_model.encoder, load_model(folder).encoder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "tokens", "head"),
    [
        (STOCK | {"layers": ["conformer"]}, PIECES, {}),
        (MIXED, LETTERS, {"outputs_per_frame": 2}),
        (CUT, LETTERS, {}),
        (MIXED, LETTERS, {"kind": "transducer", "outputs_per_frame": 2}),
        (MIXED | {"frontend": {"kind": "parakeet"}}, LETTERS, {"kind": "attention"}),
        (MIXED | {"stem": {"kind": "wav2vec2"}, "width": 16}, Words.learn(["no yes <unk>"]), {}),
    ],
)
def test_espnet_gives_our_transcripts_from_audio(espnet, architecture, tokens, head, tmp_path):
    folder = saved_model(tmp_path / "model", architecture, tokens, **head)
    out = export_model(folder, "espnet", tmp_path / "out").out
    recognize, model = load(espnet, out), load_model(folder)
    beam = yaml.safe_load((out / "decode.yaml").read_text())["beam_size"]
    for samples in clips(0.9, 0.5):
        assert (expected := model.transcribe(samples, beam=beam))
        assert " ".join(recognize(samples)[0][0].split()) == expected
    names = [name for name in torch.load(out / "model.pth") if "blocks.0" in name]
    assert architecture is CUT or not any("attention" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("normalization", ["global", "utterance", "utterance_mean", "none"])
def test_espnets_own_front_end_and_ctc_give_our_log_probabilities(espnet, normalization, tmp_path):
    frontend = {"normalization": normalization, "bins": 40, "min_hz": 60, "max_hz": 7600}
    folder = saved_model(tmp_path / "model", MIXED | {"frontend": frontend}, outputs_per_frame=3)
    theirs = load(espnet, export_model(folder, "espnet", tmp_path / "out").out).asr_model
    ours, (samples,) = load_model(folder), clips(1)
    features = compute_features(samples, ours.architecture.frontend)
    expected = ours(features[None], torch.tensor([len(features)]))[0]
    found = theirs.ctc.log_softmax(theirs.encode(samples[None], torch.tensor([16_000]))[0])
    torch.testing.assert_close(found[..., : len(LETTERS)], expected, atol=1e-2, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "architecture",
    [
        MIXED | {"head": {"kind": "transducer", "tokens": 9, "outputs_per_frame": 2}},
        STOCK
        | {
            "layers": ["parallel_concat"],
            "head": {"kind": "attention", "tokens": 9, "decoder": {"width": 8}},
        },
    ],
)
def test_espnet_trains_an_untrained_export(espnet, architecture, tmp_path, monkeypatch):
    recorded = {"lr": 0.004, "dropout": 0.2, "epochs": 1, "stretch": 0.3}
    recorded["spec_augment.frequency_masks"] = 1
    exported = export_model(architecture | {"train": recorded}, "espnet", tmp_path / "out")
    assert "untrained" in exported.notes[0]
    assert any("Not carried over" in note and "stretch 0.3" in note for note in exported.notes)
    monkeypatch.chdir(tmp_path)
    for name, samples in zip("ab", clips(0.9, 0.7), strict=True):
        soundfile.write(f"{name}.wav", samples, 16_000)
    files = {
        "wav.scp": "a a.wav\nb b.wav\n",
        "text": "a ab a\nb b\n",
        "shape": "a 14400\nb 11200\n",
        "tokens": "<blank>\n<unk>\n<space>\na\nb\n<sos/eos>\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = "--config out/config.yaml --token_list tokens --output_dir exp --num_workers 0"
    options += " --batch_type sorted --use_matplotlib false --use_tensorboard false"
    for split in "train", "valid":
        for data in "wav.scp,speech,sound", "text,text,text":
            options += f" --{split}_data_path_and_name_and_type {data}"
        options += f" --{split}_shape_file shape"
    train, script = espnet("bin.asr_train"), tmp_path / "out" / "branchsweep_adapter.py"
    assert script.exists() == (architecture["head"]["kind"] == "transducer")
    monkeypatch.setattr(sys, "argv", [str(script), "asr_train", *options.split()])
    if script.exists():
        runpy.run_path(str(script), run_name="__main__")
    else:
        train.main(sys.argv[2:])
    used = config_of(tmp_path / "exp")
    assert (used["optim_conf"]["lr"], used["encoder_conf"]["dropout_rate"]) == (0.004, 0.2)
    assert used["specaug_conf"]["num_freq_mask"] == 1
    report = torch.load(tmp_path / "exp" / "checkpoint.pth", weights_only=False)["reporter"]
    assert report["epoch"] == 1
    assert 0 < report["stats"][1]["valid"]["loss"] < 100


def test_a_block_of_your_own_goes_with_the_export(espnet, own_plugins, tmp_path):
    load_plugin(plugin := ROOT / "examples" / "own_block" / "gated_conv.py")
    folder = saved_model(tmp_path / "model", STOCK | {"layers": ["gated_conv"]})
    with pytest.raises(InputError, match="--plugin"):
        export_model(folder, "espnet", tmp_path / "out")
    out, ours = (
        export_model(folder, "espnet", tmp_path / "out", plugins=[plugin]).out,
        load_model(folder),
    )
    del BLOCKS["gated_conv"], REGISTRATIONS["gated_conv"]
    assert_same_encoder(load(espnet, out).asr_model.encoder, ours.encoder)


def test_a_classifier_is_refused_but_its_encoder_is_not(tmp_path):
    folder = saved_model(tmp_path / "model", STOCK | {"layers": ["conformer"]}, kind="classifier")
    with pytest.raises(InputError, match=r"head: .*classifier.*--encoder-only"):
        export_model(folder, "espnet", tmp_path / "out")
    out = export_model(folder, "espnet", tmp_path / "out", encoder_only=True).out
    import_model(out / "config.yaml", tmp_path / "back", out / "model.pth")
    ours, back = load_model(folder), load_all_branches(tmp_path / "back")
    assert_same_encoder(back.encoder, ours.encoder)
    torch.testing.assert_close(back.normalizer.std, ours.normalizer.std)


@pytest.mark.parametrize("preset", [p for p in PRESETS if "librispeech" in p or "aishell" in p])
def test_espnets_own_presets_need_no_adapter(preset, tmp_path):
    out = export_model(preset, "espnet", tmp_path / "out").out
    back = import_model(out / "config.yaml", tmp_path / "back.yaml").architecture
    assert back.id == load_architecture(preset).id

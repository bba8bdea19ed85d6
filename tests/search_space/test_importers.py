"""Options, checkpoints and sources. The published reference outputs are in test_references.py."""

import importlib
import inspect
import json
import os
import sys

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file

from branchsweep_base.errors import InputError, InputWarning
from search_space.cost import cost
from search_space.importers import import_encoder
from search_space.importers.espnet_encoders import ENCODERS
from search_space.modules.encoder import build_encoder
from search_space.modules.measure import count_flops
from search_space.specs.files import load_architecture

SMALL = {"output_size": 24, "attention_heads": 3, "num_blocks": 3}
WHISPER = {
    "d_model": 24,
    "encoder_layers": 3,
    "encoder_attention_heads": 3,
    "encoder_ffn_dim": 41,
    "num_mel_bins": 20,
    "max_source_positions": 30,
    "decoder_layers": 1,
    "decoder_attention_heads": 3,
    "decoder_ffn_dim": 8,
}
WAV2VEC2 = {
    "hidden_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "intermediate_size": 41,
    "conv_dim": [10] * 7,
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
}
PARAKEET = {
    "hidden_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "intermediate_size": 41,
    "num_mel_bins": 16,
    "subsampling_conv_channels": 5,
}


@pytest.fixture
def write(tmp_path):
    def write(**config):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        return path

    return write


def scrambled(model):
    """Initial biases, norms and statistics are too plain to show a tensor in the wrong place."""
    torch.manual_seed(0)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.2 * torch.rand_like(tensor) - 0.1)
    return model.eval()


def assert_reproduces(encoder, features, expected):
    lengths = torch.tensor([features.shape[1]])
    torch.testing.assert_close(encoder(features, lengths)[0], expected, atol=1e-4, rtol=0)
    counted = cost(
        encoder.architecture, lengths.item() / encoder.architecture.frontend.steps_per_second
    )
    assert counted.parameters == sum(p.numel() for p in encoder.parameters())
    assert counted.flops == count_flops(encoder, features, lengths)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("WhisperModel", {"scale_embedding": True}),
        ("WhisperForConditionalGeneration", {"activation_function": "relu"}),
    ],
)
def test_whisper_of_another_size(kind, options, tmp_path):
    model = scrambled(getattr(transformers, kind)(transformers.WhisperConfig(**WHISPER, **options)))
    model.save_pretrained(tmp_path)
    features = torch.randn(1, 60, 20)
    expected = model.get_encoder()(features.mT).last_hidden_state
    assert_reproduces(import_encoder(tmp_path), features, expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_stable_layer_norm": True, "num_conv_pos_embeddings": 7, "layer_norm_eps": 0.1},
        {"feat_extract_norm": "layer", "conv_bias": True, "mask_time_prob": 0.0},
    ],
)
def test_wav2vec2_of_another_size_in_shards(options, tmp_path):
    model = scrambled(
        transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**WAV2VEC2 | options))
    )
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    samples = torch.randn(1, 4000)
    assert_reproduces(import_encoder(tmp_path), samples, model.wav2vec2(samples).last_hidden_state)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("CTC", {"subsampling_factor": 4, "conv_kernel_size": 5, "hidden_act": "relu"}),
        ("CTC", {"subsampling_factor": 2, "attention_bias": False}),
        ("RNNT", {"convolution_bias": False}),
        ("TDT", {"attention_bias": False, "convolution_bias": False, "scale_input": False}),
    ],
)
def test_parakeet_of_another_size(kind, options, tmp_path):
    decoder = {} if kind == "CTC" else {"decoder_hidden_size": 8}
    config = getattr(transformers, f"Parakeet{kind}Config")
    config = config(encoder_config=PARAKEET | options, **decoder)
    model = scrambled(getattr(transformers, f"ParakeetFor{kind}")(config))
    model.save_pretrained(tmp_path)
    features = torch.randn(1, 61, 16)
    assert_reproduces(import_encoder(tmp_path), features, model.encoder(features).last_hidden_state)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["WhisperConfig", "Wav2Vec2Config", "ParakeetEncoderConfig"])
def test_omitted_options_take_the_defaults_of_transformers(kind, tmp_path, write):
    config = getattr(transformers, kind)()
    config.to_json_file(tmp_path / "config.json", use_diff=False)
    with torch.device("meta"):
        spelled = import_encoder(tmp_path / "config.json")
        omitted = import_encoder(write(model_type=config.model_type))
    assert omitted.architecture == spelled.architecture


def espnet_class(name):
    pytest.importorskip("espnet2", reason="compares with ESPnet, if it is installed")
    module = importlib.import_module(f"espnet2.asr.encoder.{name}_encoder")
    return getattr(module, f"{name.title().replace('_', '')}Encoder")


ABSOLUTE = {"pos_enc_layer_type": "abs_pos"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("branchformer", {}),
        ("branchformer", ABSOLUTE | {"attention_layer_type": "selfattn", "use_attn": False}),
        ("branchformer", {"merge_method": "fixed_ave", "cgmlp_weight": [1.0, 0.0, 0.8]}),
        ("branchformer", {"merge_method": "learned_ave", "stochastic_depth_rate": 0.2}),
        ("e_branchformer", {"macaron_ffn": True}),
        ("e_branchformer", {"use_ffn": True, "ffn_activation_type": "relu", "linear_units": 41}),
        ("e_branchformer", ABSOLUTE | {"attention_layer_type": "fast_selfattn"}),
        ("conformer", {"rel_pos_type": "latest", "input_layer": "conv2d6"}),
        (
            "conformer",
            ABSOLUTE | {"selfattention_layer_type": "selfattn", "activation_type": "relu"},
        ),
        ("transformer", {"normalize_before": False, "input_layer": "conv2d8"}),
    ],
)
def test_espnet_of_another_size(name, options, tmp_path, write):
    model = scrambled(espnet_class(name)(input_size=40, **SMALL, **options))
    torch.save(model.state_dict(prefix="encoder."), tmp_path / "model.pth")
    config = write(input_size=40, encoder=name, encoder_conf=SMALL | options)
    features = torch.randn(1, 61, 40)
    expected = model(features, torch.tensor([61]))[0]
    assert_reproduces(import_encoder(config, tmp_path / "model.pth"), features, expected)


@pytest.mark.parametrize("name", ENCODERS)
def test_options_and_defaults_are_those_of_espnet(name):
    theirs = dict(inspect.signature(espnet_class(name)).parameters)
    for key, field in ENCODERS[name].model_fields.items():
        if key == "max_pos_emb_len" and key not in theirs:  # There it is always the default.
            continue
        default = theirs.pop(key).default
        assert field.default in (default, (default,)), key
    unread = {key for key in theirs if not ENCODERS[name].is_idle(key)}
    assert unread <= {"input_size", "pos_enc_class"}


def test_training_options_reach_their_layers(write):
    conf = SMALL | {"attn_branch_drop_rate": [0.0, 0.3, 0.6], "stochastic_depth_rate": 0.1}
    for merge, modes in ("concat", 1), ("learned_ave", 2):
        config = write(encoder="branchformer", encoder_conf=conf | {"merge_method": merge})
        encoder = import_encoder(config)
        assert len(encoder.architecture.modes) == modes and not encoder.training
    chances = [(x.branch_dropout, x.stochastic_depth) for x in encoder.architecture.layers]
    assert chances == [(0, 0.1), (0.3, 0.1), (0.6, 0.1)]


@pytest.mark.parametrize(
    ("layer", "idle"),
    [
        ({"block": "conformer", "linear_bias": False}, {"key_bias": False}),
        (
            {"block": "conformer", "linear_bias": False, "attention": "fastformer"},
            {"key_bias": False},
        ),
        ({"block": "e_branchformer", "feed_forward": False}, {"ff_units": 7, "macaron": False}),
    ],
)
def test_removed_parts_leave_neither_cost_nor_identity(layer, idle):
    plain = load_architecture({"width": 16, "layers": [layer]})
    assert plain.id == load_architecture({"width": 16, "layers": [layer | idle]}).id
    assert cost(plain).parameters == sum(p.numel() for p in build_encoder(plain).parameters())


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("branchformer", "attention_layer_type", "legacy_rel_selfattn"),
        ("branchformer", "attention_layer_type", "selfattn"),
        ("branchformer", "pos_enc_layer_type", "scaled_abs_pos"),
        ("branchformer", "use_linear_after_conv", True),
        ("branchformer", "gate_activation", "swish"),
        ("branchformer", "zero_triu", True),
        ("branchformer", "cgmlp_weight", [0.5]),
        ("branchformer", "cgmlp_conv_kernel", 8),
        ("branchformer", "output_sise", 8),
        ("e_branchformer", "input_layer", "embed"),
        ("e_branchformer", "input_layer", None),
        ("e_branchformer", "interctc_use_conditioning", True),
        ("conformer", "normalize_before", False),
        ("conformer", "activation_type", "tanh"),
        ("transformer", "concat_after", True),
        ("transformer", "qk_norm", True),
        ("transformer", "positionwise_layer_type", "conv1d"),
    ],
)
def test_espnet_encoder_option_is_refused_by_name(name, key, value, write):
    with pytest.raises(InputError, match=rf"config\.yaml:3: encoder_conf\.{key}: "):
        import_encoder(write(encoder=name, encoder_conf={key: value}))


def test_every_cause_of_a_refusal_is_named_at_once(write):
    conf = {"qk_norm": True, "output_sise": 8, "hieght": 2, "input_layer": "embed"}
    others = {"preencoder": "linear", "frontend_conf": {"htk": True}, "normalize_conf": {"eps": 1}}
    with pytest.raises(InputError) as refusal:
        import_encoder(write(encoder="conformer", encoder_conf=conf, **others))
    named = {line.split(": ")[1].rpartition(".")[2] for line in str(refusal.value).splitlines()}
    assert named == {*conf, "preencoder", "htk", "eps"}


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"encoder": "rnn"}, "encoder"),
        ({"encoder_config": {}}, "encoder_config"),
        ({"preencoder": "linear"}, "preencoder"),
        ({"frontend": "s3prl", "frontend_conf": {"download_dir": "hub"}}, "frontend"),
        ({"frontend_conf": {"htk": True}}, "frontend_conf.htk"),
        ({"frontend_conf": {"window": "hamming"}}, "frontend_conf.window"),
        ({"frontend_conf": {"frontend_conf": {"use_wpe": True}}}, "use_wpe"),
        ({"frontend_conf": {"n_mels": 40}, "input_size": 80}, "input_size"),
        ({"normalize_conf": {"norm_means": False}}, "normalize_conf.norm_means"),
        ({"model_type": "hubert"}, "model_type"),
    ],
)
def test_espnet_model_option_is_refused_by_name(changes, key, write):
    with pytest.raises(InputError, match=rf"{key}: "):
        import_encoder(write(**{"encoder": "transformer"} | changes))


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("whisper", "activation_function", "gelu_new"),
        ("whisper", "pruned_heads", {"0": [1]}),
        ("whisper", "quantization_config", {"bits": 4}),
        ("wav2vec2", "add_adapter", True),
        ("wav2vec2", "adapter_attn_dim", 16),
        ("wav2vec2", "conv_stride", [5, 2, 2, 2, 2, 2, 1]),
        ("wav2vec2", "conv_dim", [8, 8, 8, 8, 8, 16]),
        ("parakeet_encoder", "subsampling_factor", 16),
        ("parakeet_encoder", "num_key_value_heads", 2),
        ("parakeet_encoder", "head_dim", 7),
    ],
)
def test_transformers_option_is_refused_by_name(kind, key, value, write):
    with pytest.raises(InputError, match=rf"config\.yaml:2: {key}: "):
        import_encoder(write(model_type=kind, **{key: value}))


@pytest.fixture
def saved(tmp_path):
    """A small wav2vec 2.0 in `tmp_path`, and its tensors."""
    model = scrambled(transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**WAV2VEC2)))
    model.save_pretrained(tmp_path)
    return load_file(tmp_path / "model.safetensors")


def test_an_old_pickled_checkpoint_gives_the_same_weights(saved, tmp_path):
    expected = import_encoder(tmp_path).state_dict()
    new = "parametrizations.weight.original"
    old = {
        k.replace(f"{new}0", "weight_g").replace(f"{new}1", "weight_v"): v for k, v in saved.items()
    }
    assert "encoder.pos_conv_embed.conv.weight_g" in old
    torch.save(old, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").rename(tmp_path / "unused")
    torch.testing.assert_close(import_encoder(tmp_path).state_dict(), expected, atol=0, rtol=0)


def test_every_kind_of_mismatch_is_named(saved, tmp_path):
    del saved["encoder.layer_norm.bias"]
    saved["encoder.layers.3.layer_norm.bias"] = torch.zeros(24)
    saved["feature_projection.projection.weight"] = torch.zeros(10, 24)
    save_file(saved, tmp_path / "other.safetensors")
    with pytest.raises(InputError) as caught:
        import_encoder(tmp_path, tmp_path / "other.safetensors")
    assert str(caught.value).splitlines()[1:] == [
        "  missing: encoder.layer_norm.bias",
        "  unexpected: encoder.layers.3.layer_norm.bias",
        "  wrong shape: feature_projection.projection.weight ([10, 24], not [24, 10])",
    ]


def test_pickled_code_is_refused_and_not_run(saved, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(saved | {"extra": Code()}, tmp_path / "model.pth")
    with pytest.raises(InputError, match="runs no pickled code"):
        import_encoder(tmp_path, tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.pth", "other.safetensors", "model.index.json"])
@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs", b"PK\x03\x04", b"{}"])
def test_unreadable_weights_are_bad_input(name, content, tmp_path, write):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        import_encoder(write(model_type="whisper", **WHISPER), tmp_path / name)


def test_a_training_state_is_not_taken_for_weights(saved, tmp_path):
    torch.save({"model": saved, "epoch": 3}, tmp_path / "checkpoint.pth")
    with pytest.raises(InputError, match="weights alone"):
        import_encoder(tmp_path, tmp_path / "checkpoint.pth")


def test_a_folder_without_weights_says_so(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(WHISPER | {"model_type": "whisper"}))
    with pytest.warns(InputWarning, match="holds no weights"):
        import_encoder(tmp_path)


def test_a_hub_name_needs_the_extra_but_a_mistyped_path_is_no_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    (tmp_path / "exp").mkdir()
    with pytest.raises(InputError, match="pip install"):
        import_encoder("openai/whisper-tiny")
    for path in "exp/model", "conf/train.yaml":
        with pytest.raises(InputError, match="No such file or directory"):
            import_encoder(path)

"""ESPnet's older options against ESPnet itself, and WeNet's and NeMo's configs."""

import pytest
import torch
import yaml
from torchaudio.compliance import kaldi

from branchsweep import (
    InputError,
    build_encoder,
    cost,
    export_model,
    import_encoder,
    import_model,
    load_architecture,
)
from search_space.specs.frontend import KaldiFbank
from trainers.data.features import compute_features

WENET = """
encoder: conformer
encoder_conf: {output_size: 256, attention_heads: 4, linear_units: 2048, num_blocks: 12,
  dropout_rate: 0.1, input_layer: conv2d, cnn_module_kernel: 15, pos_enc_layer_type: rel_pos}
dataset_conf:
  resample_conf: {resample_rate: 16000}
  fbank_conf: {num_mel_bins: 80, frame_shift: 10, frame_length: 25, dither: 0.1}
  spec_aug: true
"""
NEMO = """
model:
  sample_rate: 16000
  preprocessor:
    _target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor
    sample_rate: ${model.sample_rate}
    window_size: 0.025
    features: 80
  encoder:
    _target_: nemo.collections.asr.modules.ConformerEncoder
    feat_in: ${model.preprocessor.features}
    n_layers: 16
    d_model: 176
    att_context_size: [-1, -1]
  train_ds: {manifest_filepath: "???"}
"""


def imported(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return import_model(tmp_path / "config.yaml", tmp_path / "ours.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("conformer", {}),
        ("conformer", {"use_cnn_module": False, "macaron_style": True, "input_layer": "conv2d1"}),
        ("conformer", {"input_layer": "linear", "rel_pos_type": "latest"}),
        ("branchformer", {"rel_pos_type": "legacy", "input_layer": "linear"}),
        ("e_branchformer", {"input_layer": "conv1d3"}),
        ("transformer", {"input_layer": "linear"}),
        ("transformer", {"input_layer": "conv1d2"}),
    ],
)
@torch.no_grad()
def test_espnets_own_encoder_gives_the_same_frames(tmp_path, name, options):
    module = pytest.importorskip(f"espnet2.asr.encoder.{name}_encoder", reason="needs ESPnet")
    conf = {"output_size": 16, "num_blocks": 2} | options
    torch.manual_seed(0)
    theirs = getattr(module, f"{name.title().replace('_', '')}Encoder")(80, **conf).eval()
    for weight in theirs.parameters():
        weight += 0.1 * torch.randn_like(weight)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"encoder": name, "encoder_conf": conf}))
    torch.save(theirs.state_dict(), tmp_path / "model.pth")
    ours = import_encoder(tmp_path / "config.yaml", tmp_path / "model.pth")
    assert cost(ours.architecture).parameters == sum(one.numel() for one in theirs.parameters())
    features, lengths = torch.randn(2, 60, 80), torch.tensor([60, 33])
    frames, counts = ours(features, lengths)
    for row, length in enumerate(lengths):
        alone = theirs(features[row : row + 1, :length], length[None])[0][0]
        torch.testing.assert_close(frames[row, : counts[row]], alone, atol=1e-4, rtol=0)


def test_gelu_is_imported(tmp_path):
    text = "{encoder: conformer, encoder_conf: {activation_type: gelu}}"
    assert imported(tmp_path, text).architecture.layers[0].activation == "gelu"


def test_a_wenet_config_has_wenets_front_end_and_defaults(tmp_path):
    found = imported(tmp_path, WENET)
    spec = found.architecture
    assert spec.frontend == KaldiFbank() and spec.layers[0].macaron and spec.norm_eps == 1e-5
    assert cost(spec).parameters == 33_464_832
    assert any("rel_pos" in note for note in found.notes)
    with pytest.raises(InputError, match="not its weights"):
        import_model(tmp_path / "config.yaml", tmp_path / "model", tmp_path / "final.pt")


@pytest.mark.parametrize("size", [16_000, 400, 399])
def test_kaldis_filter_banks_are_torchaudios(size):
    samples = 0.1 * torch.randn(size, generator=torch.Generator().manual_seed(0)) + 0.02
    expected = torch.zeros(0, 80)
    if size >= 400:
        expected = kaldi.fbank(samples[None] * 2**15, num_mel_bins=80, energy_floor=0.0)
    torch.testing.assert_close(compute_features(samples, KaldiFbank()), expected, atol=2e-3, rtol=0)


def test_a_nemo_config_has_nemos_stem_and_its_references_are_followed(tmp_path):
    spec = imported(tmp_path, NEMO).architecture
    assert (spec.frontend.kind, spec.frontend.window_samples) == ("parakeet", 400)
    built = sum(one.numel() for one in build_encoder(spec).parameters())
    assert cost(spec).parameters == built == 12_972_608


@pytest.mark.parametrize(
    "changes",
    [
        {"stem": {"kind": "separable", "rate": 8, "channels": 8}, "frontend": "parakeet"},
        {"stem": {"kind": "conv2d", "padded": True}, "frontend": {"normalization": "none"}},
        {
            "stem": "separable",
            "frontend": {"normalization": "none"},
            "chunk_frames": 4,
            "left_context_frames": 8,
        },
    ],
)
def test_our_own_nemo_export_is_imported_as_it_was(tmp_path, changes):
    fields = {"width": 16, "layers": ["conformer"] * 2, "final_norm": False, "norm_eps": 1e-5}
    spec = load_architecture(fields | changes)
    out = export_model(spec, "nemo", tmp_path / "nemo.yaml").out
    assert import_model(out, tmp_path / "back.yaml").architecture.id == spec.id


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        (
            WENET.replace("kernel: 15", "kernel: 8, query_bias: false").replace(
                "spec_aug: true", "feats_type: mfcc"
            ),
            ["cnn_module_kernel", "query_bias", "feats_type"],
        ),
        (WENET.replace("conformer", "squeezeformer"), ["encoder"]),
        (
            NEMO.replace("d_model: 176", "d_model: 176\n    subsampling: vggnet").replace(
                "window_size", "mag_power"
            ),
            ["subsampling", "mag_power"],
        ),
    ],
)
def test_what_they_have_and_we_lack_is_refused_all_at_once(tmp_path, text, causes):
    with pytest.raises(InputError) as refusal:
        imported(tmp_path, text)
    assert all(f"{cause}: " in str(refusal.value) for cause in causes)

"""The onnx and torch formats. `benchmarks/export_agreement.py` covers every block and stem."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from drawing import architectures, noise
from exports import CUT, MIXED, U_SHAPED, Transcriber, clips, saved_model
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from branchsweep import InputError, build_encoder, export_model, load_model, register_block
from search_space.specs.frontend import (
    KaldiFbank,
    LogMel,
    ParakeetLogMel,
    SherpaFbank,
    Waveform,
    WhisperLogMel,
)
from trainers.data.features import compute_features
from trainers.export.frontend import build_frontend
from trainers.export.graphs import graphs_of
from trainers.export.source import ExportSource
from trainers.models.exported import ExportedRecognizer

TINY = {"width": 8, "stem": {"kind": "conv1d", "rate": 4}}


@pytest.mark.parametrize(
    "spec",
    [
        LogMel(),
        LogMel(fft_samples=401, window_samples=320, bins=20, min_hz=60.5, max_hz=7000),
        WhisperLogMel(),
        WhisperLogMel(padded_seconds=0.7),
        ParakeetLogMel(),
        KaldiFbank(),
        SherpaFbank(),
        Waveform(),
    ],
)
def test_the_batched_front_end_gives_each_utterance_its_own_features(spec):
    torch.manual_seed(0)
    utterances = [torch.randn(size) * 0.1 for size in (8000, 3333, 800, 170)]
    batch = nn.utils.rnn.pad_sequence(utterances, batch_first=True, padding_value=9.0)
    features, lengths = build_frontend(spec)(batch, torch.tensor(list(map(len, utterances))))
    for samples, row, length in zip(utterances, features, lengths, strict=True):
        torch.testing.assert_close(row[:length], compute_features(samples, spec), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_onnxruntime_gives_a_pruned_streaming_transducers_transcripts(tmp_path):
    import onnx

    spec = MIXED | {"layers": [MIXED["layers"][0], "attention"]}
    spec |= {"chunk_frames": 4, "left_context_frames": 3}
    spec["positions"] = {"kind": "whisper", "frames": 9}
    folder = saved_model(tmp_path / "model", spec, kind="transducer", outputs_per_frame=2)
    exported = export_model(folder, "onnx", tmp_path / "out" / "m.onnx")
    assert {file.name for file in exported.files} == {"m.onnx", "m.onnx.json", "m.joiner.onnx"}
    assert set(exported.files) == set((tmp_path / "out").iterdir())
    model, transcriber = load_model(folder), Transcriber(exported.out)
    utterances = clips(2.9, 0.01, 0.77, 1.3)
    expected = list(map(model.transcribe, utterances))
    assert len(set(expected)) > 2
    assert transcriber(utterances) == expected
    assert [transcriber([one])[0] for one in utterances] == expected
    shipped = ExportedRecognizer(exported.out)
    assert list(map(shipped.transcribe, utterances)) == expected
    assert shipped.transcribe(utterances[2], beam=3) == model.transcribe(utterances[2], beam=3)

    features = compute_features(utterances[2], model.architecture.frontend)
    ours = model(features[None], torch.tensor([len(features)]))[0].detach()
    theirs = transcriber.graphs["model"](utterances[2][None].numpy(), np.array([12320]))[0]
    np.testing.assert_allclose(theirs, ours, atol=1e-3)

    graph = onnx.load(exported.out).graph
    assert [axis.dim_param for axis in graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        "samples",
    ]
    names = [tensor.name for tensor in graph.initializer]
    assert any("blocks.1" in name and "attention" in name for name in names)
    assert not any("blocks.0" in name and "attention" in name for name in names)
    assert b"search_space" not in exported.out.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ctc", "attention", "classifier"])
def test_the_other_heads_graphs_give_our_transcripts(kind, tmp_path, untraced):
    """Tracing is slow, so these graphs run as they are."""
    folder = saved_model(tmp_path, TINY | {"layers": ["cgmlp"]}, kind=kind)
    model, source = load_model(folder), ExportSource.open(folder, (), encoder_only=False)
    transcriber = object.__new__(Transcriber)
    transcriber.settings, transcriber.pieces = {"tokens": model.tokens.symbols}, None
    transcriber.head = model.architecture.head.model_dump()
    transcriber.graphs = {
        part: partial(run_on_arrays, graph.module) for part, graph in graphs_of(source).items()
    }
    utterances = clips(1.1, 0.01, 0.6)
    expected = list(map(model.transcribe, utterances))
    assert len(set(expected)) > 1
    assert transcriber(utterances) == expected
    shipped = ExportedRecognizer(export_model(folder, "onnx", tmp_path / "m.onnx").out)
    assert list(map(shipped.transcribe, utterances)) == expected
    if kind != "classifier":
        long, how = torch.cat(clips(3, 2.5)), {"beam": 2, "window_seconds": 4}
        assert shipped.transcribe(long, **how) == model.transcribe(long, **how)


@torch.no_grad()
def run_on_arrays(module, *inputs):
    return [one.numpy() for one in module(*map(torch.from_numpy, inputs))]


@pytest.mark.slow
def test_an_untrained_encoder_alone_is_called_like_ours(tmp_path):
    spec = TINY | {"layers": MIXED["layers"][:1], "mode": "cgmlp_only"}
    exported = export_model(spec, "torch", tmp_path / "e.pt2", encoder_only=True)
    assert "untrained" in exported.notes[0]
    assert not json.loads((tmp_path / "e.pt2.json").read_text())["trained"]
    program, encoder = torch.export.load(exported.out), build_encoder(spec).eval()
    encoder.load_state_dict(
        {k.removeprefix("encoder."): v for k, v in program.state_dict.items() if "encoder." in k}
    )
    module = program.module()
    for lengths in [4], [16], [150, 31]:
        inputs = torch.randn(len(lengths), lengths[0], 80), torch.tensor(lengths)
        torch.testing.assert_close(module(*inputs), encoder(*inputs))


@pytest.mark.slow
def test_a_block_that_freezes_its_length_is_refused_by_name(tmp_path, own_plugins):
    class Frozen(nn.Module):
        def __init__(self, width):
            super().__init__()

        def forward(self, frames, context):
            return frames.roll(len(frames[0]) // 2, dims=1)

    register_block("frozen", Frozen)
    with pytest.raises(InputError, match="block 'frozen' cannot be exported"):
        export_model(TINY | {"layers": ["frozen"]}, "torch", tmp_path / "m.pt2", encoder_only=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_onnxruntime_gives_a_cuts_transcripts(tmp_path):
    folder = saved_model(tmp_path / "model", CUT)
    transcriber = Transcriber(export_model(folder, "onnx", tmp_path / "m.onnx").out)
    utterances = clips(0.8, 0.3)
    assert transcriber(utterances) == list(map(load_model(folder).transcribe, utterances))


@pytest.mark.slow
@settings(max_examples=2, phases=[Phase.generate])  # Shrinking would trace hundreds.
@given(architectures(), st.booleans())
def test_a_traced_graph_of_a_drawn_encoder_holds_at_other_sizes(tmp_path_factory, spec, summary):
    """The export itself compares the graph with the encoder, at three other sizes."""
    layer = {"block": "attention", "attention": "summary" if summary else "relative"}
    spec = spec.replace(layers=[spec.layers[0], layer | {"downsample": 8}], mode="full")
    out = tmp_path_factory.mktemp("drawn") / "e.pt2"
    program = torch.export.load(export_model(spec, "torch", out, encoder_only=True).out)
    inputs = noise(spec, 1, 20)
    frames, lengths = program.module()(inputs, torch.tensor([inputs.shape[1]]))
    assert frames.shape[1] == lengths.item() == spec.frames(inputs.shape[1])


@pytest.mark.slow
def test_onnxruntime_gives_the_outputs_of_streaming_layers_at_lower_rates(tmp_path):
    chunks = {"chunk_frames": 8, "left_context_frames": 8}
    folder = saved_model(tmp_path / "model", U_SHAPED | chunks)
    model, exported = load_model(folder), export_model(folder, "onnx", tmp_path / "m.onnx")
    graphs = Transcriber(exported.out).graphs
    for clip in clips(0.1, 0.33, 2.9):
        features = compute_features(clip, model.architecture.frontend)
        ours = model(features[None], torch.tensor([len(features)]))[0].detach()
        theirs = graphs["model"](clip[None].numpy(), np.array([len(clip)]))[0]
        np.testing.assert_allclose(theirs, ours, atol=1e-3)

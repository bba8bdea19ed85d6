"""A graph that takes a chunk and its caches gives what `stream()` does."""

import pytest
import torch
from drawing import architectures, shaken
from exports import MIXED, clips, saved_model
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from branchsweep import InputError, export_model, load_model
from trainers.export.chunks import chunk_graphs
from trainers.export.source import ExportSource
from trainers.models.backbone import Backbone
from trainers.models.exported import ExportedGraphs, ExportedRecognizer
from trainers.models.stream import FrameStream


def untraced_graphs(model):
    graphs, chunks = chunk_graphs(ExportSource(model.architecture, model))
    opened = object.__new__(ExportedGraphs)
    opened.chunks, opened.run = chunks, {"chunk": graphs["chunk"].module.eval()}
    return opened


@settings(max_examples=60, phases=[Phase.generate])
@given(
    architectures(streaming=True),
    st.sampled_from(["log_mel", "parakeet", "kaldi", "sherpa"]),
    st.integers(0, 3),
    st.sampled_from([0, 1, 39, 41, 159, 500, 2001]),
)
@torch.no_grad()
def test_the_chunks_of_a_drawn_model_give_its_streams_frames(spec, kind, chunks, extra):
    if not spec.frontend.is_waveform:
        spec = spec.replace(frontend={"kind": kind, "normalization": "global", "bins": 16})
    model = Backbone(spec := spec.replace(head=None, mode="full")).eval()
    model.encoder = shaken(spec).eval()
    size = 400 + chunks * spec.chunk_frames * spec.frame_samples + extra - 400 * bool(chunks)
    samples = 0.1 * torch.randn(max(400, size), generator=torch.Generator().manual_seed(0))
    expected = FrameStream(model.normalizer, model.encoder)(samples, last=True)
    torch.testing.assert_close(untraced_graphs(model)(samples)[0], expected, atol=3e-3, rtol=3e-3)


@torch.no_grad()
def test_a_batch_may_hold_utterances_at_different_places(tmp_path):
    spec = MIXED | {"mode": "full", "chunk_frames": 2, "left_context_frames": 3}
    model = load_model(saved_model(tmp_path, spec | {"positions": {"kind": "sinusoidal"}}))
    graph = chunk_graphs(ExportSource(model.architecture, model))[0]["chunk"]
    inputs = graph.example(3, 0)
    assert len(set(inputs[2].tolist())) == 3
    alone = [graph.module(*(one[row : row + 1] for one in inputs)) for row in range(3)]
    expected = tuple(map(torch.cat, zip(*alone, strict=True)))
    torch.testing.assert_close(graph.module(*inputs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_onnxruntime_streams_a_transducer_whose_caches_grow(tmp_path):
    layers = [{"block": "parallel_weighted", "downsample": 2}]
    spec = {"width": 8, "layers": layers, "chunk_frames": 4}
    folder = saved_model(tmp_path / "model", spec, kind="transducer")
    exported = export_model(folder, "onnx", tmp_path / "m.onnx", streaming=True)
    assert "A call reads 2,601 samples, and the next starts 2,560 later" in " ".join(exported.notes)
    model, shipped = load_model(folder), ExportedRecognizer(exported.out)
    for clip in clips(0.05, 0.64, 2.9):
        expected = FrameStream(model.normalizer, model.encoder)(clip, last=True)
        torch.testing.assert_close(shipped.graphs(clip)[1], expected, atol=1e-3, rtol=0)
        stream = model.stream()
        stream.feed(clip)
        assert shipped.transcribe(clip) == stream.finish()
    assert stream._ids


def test_a_model_without_chunks_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no chunk_frames"):
        export_model(MIXED, "onnx", tmp_path / "m.onnx", streaming=True)
    with pytest.raises(InputError, match="--streaming is for --to onnx or torch or sherpa only"):
        export_model(MIXED, "nemo", tmp_path / "m.yaml", streaming=True)
    assert not list(tmp_path.iterdir())

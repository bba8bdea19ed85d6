"""sherpa-onnx's own package runs our exports."""

import random
import runpy

import jiwer
import numpy as np
import pytest
import torch
from exports import CUT, MIXED, clips, saved_model
from helpers import read_audio

import branchsweep
from branchsweep import InputError, Recognizer, export_model, load_model
from search_space.specs.frontend import SherpaFbank
from sweeps.config.sweep import load_sweep
from trainers.corpora.formats import scan_corpus
from trainers.corpora.source import CorpusSource
from trainers.data.features import compute_features
from trainers.export.sherpa.fit import check_fit
from trainers.export.source import ExportSource
from trainers.models.folder import save_model


@pytest.mark.parametrize("size", [1000, 16_079, 16_080])
def test_the_features_are_lhotses(size):
    from lhotse import Fbank

    samples = clips(2)[0][8000:][:size]
    expected = Fbank().extract(samples.numpy(), 16_000)
    np.testing.assert_allclose(compute_features(samples, SherpaFbank()), expected, atol=5e-3)


@pytest.fixture(scope="module")
def trained(shared, tmp_path_factory):
    """A streaming transducer of AN4, a CTC model of the same weights, and AN4's test speech."""
    corpus, folder = shared / "data" / "an4", tmp_path_factory.mktemp("sherpa")
    spec = {"width": 48, "layers": ["parallel_concat"], "frontend": {"kind": "sherpa"}}
    spec |= {"chunk_frames": 4, "left_context_frames": 8}
    recipe = {"head": "transducer", "decoder": {"width": 32}, "epochs": 4, "batch_seconds": 15}
    recipe |= {"spec_augment": {"time_masks": 0}, "dropout": 0}
    sweep = {"data": {"train": corpus}, "train": recipe}
    branchsweep.train(spec, sweep, folder / "transducer", device="cpu")
    model = load_model(folder / "transducer")
    head = model.head.spec.model_dump(include={"tokens", "outputs_per_frame"})
    ctc = Recognizer(model.architecture.replace(head=head), model.tokens)
    assert not ctc.load_state_dict(model.state_dict(), strict=False).missing_keys
    save_model(ctc, folder / "ctc", normalize_text=True)
    rows = scan_corpus(CorpusSource(path=corpus), "test").utterances
    audio = [read_audio(r.audio, 16_000, r.offset_seconds, r.duration_seconds) for r in rows]
    return folder, audio, [row.text.lower() for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("head", ["ctc", "transducer"])
@pytest.mark.parametrize("streaming", [False, True])
def test_it_transcribes_real_speech_within_a_point_of_our_wer(trained, head, streaming, tmp_path):
    folder, audio, texts = trained
    export_model(folder / head, "sherpa", tmp_path, streaming=streaming)
    script = runpy.run_path(tmp_path / "transcribe.py")
    theirs = [script["transcribe"](clip.numpy(), 16_000).strip() for clip in audio]
    ours = list(map(load_model(folder / head).transcribe, audio))
    print(f"WER {jiwer.wer(texts, ours):.2%} here, and {jiwer.wer(texts, theirs):.2%} there")
    assert jiwer.wer(texts, ours) < 0.7
    assert jiwer.wer(texts, theirs) == pytest.approx(jiwer.wer(texts, ours), abs=0.01)
    recognizer = script["recognizer"]
    streams = [recognizer.create_stream() for _ in range(3)]
    for stream, clip in zip(streams, audio, strict=False):
        stream.accept_waveform(16_000, np.pad(clip, (0, 3360 * streaming)))
    if not streaming:
        recognizer.decode_streams(streams)
        assert [stream.result.text.strip() for stream in streams] == theirs[:3]
        return
    recognizer.decode_stream(streams[1])  # So that the batch is out of step.
    while ready := list(filter(recognizer.is_ready, streams)):
        recognizer.decode_streams(ready)
    assert [recognizer.get_result(stream).strip() for stream in streams] == theirs[:3]


@pytest.mark.slow
def test_it_runs_a_model_of_the_waveform(tmp_path):
    folder = saved_model(tmp_path / "model", CUT)
    export_model(folder, "sherpa", tmp_path / "out")
    clip, script = clips(1.5)[0], runpy.run_path(tmp_path / "out" / "transcribe.py")
    with torch.no_grad():
        expected = load_model(folder).transcribe(clip)
    assert script["transcribe"](clip.numpy(), 16_000).split() == expected.split() != []


def test_what_cannot_fit_is_refused_by_name(tmp_path):
    def refusal(spec, streaming=False, **head):
        folder = saved_model(tmp_path / str(len(list(tmp_path.iterdir()))), MIXED | spec, **head)
        with pytest.raises(InputError) as caught:
            export_model(folder, "sherpa", tmp_path / "out", streaming=streaming)
        assert not (tmp_path / "out").exists()
        return str(caught.value)

    all_at_once = refusal({}, streaming=True, kind="attention")
    assert all(part in all_at_once for part in ("attention head", "log_mel", "chunk_frames"))
    assert "frontend.hop_samples: it always has 160" in refusal(
        {"frontend": {"kind": "sherpa", "hop_samples": 200}}
    )
    unbounded = {"frontend": {"kind": "sherpa"}, "chunk_frames": 4}
    assert "needs left_context_frames" in refusal(unbounded, streaming=True)


@pytest.mark.parametrize("runtime", ["sherpa", "sherpa-streaming"])
def test_init_writes_a_space_in_which_every_model_fits(runtime, tmp_path):
    space = load_sweep(branchsweep.init_sweep(tmp_path / "s.yaml", for_runtime=runtime)).space
    rng, tokens = (
        random.Random(0),
        branchsweep.load_model(saved_model(tmp_path / "m", MIXED)).tokens,
    )
    for _ in range(8):
        spec = space.sample(lambda _, options: rng.choice(options)).replace(
            head={"tokens": len(tokens)}
        )
        check_fit(ExportSource(spec, Recognizer(spec, tokens)), streaming=runtime != "sherpa")
        assert bool(spec.left_context_frames) == (runtime != "sherpa")

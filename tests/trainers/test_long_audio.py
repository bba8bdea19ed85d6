"""Windows over long audio, and audio that arrives bit by bit."""

import json
import tracemalloc
from functools import partial

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
from helpers import SPEECH, cli, cli_json, write_manifest
from hypothesis import example, given
from hypothesis import strategies as st

import branchsweep
from branchsweep import InputError, Recognizer, load_architecture, load_model
from search_space.specs.head import Head
from trainers.corpora.audio import read_blocks
from trainers.corpora.utterance import Utterance
from trainers.data.tokens import Tokens
from trainers.models.heads.ctc import CtcHead
from trainers.models.windows import WindowDecoder

pytestmark = pytest.mark.slow

TOKENS = Tokens(("", " ", "a", "b"))
VOICE = SPEECH / "audio/synthetic-m4.opus"


@given(st.integers(0, 10**6), st.sampled_from([4, 5.5, 9]), st.sampled_from([1, 3]))
@example(4866, 5.5, 1)  # After a long silence, a token lies just where the window would end.
def test_no_word_is_lost_or_doubled_where_windows_disagree_on_its_place(seed, seconds, beam):
    """A sample is a token's id. Each window shifts each token by up to a frame, or garbles it
    near its own edge."""
    rng, path, words = np.random.default_rng(seed), [0] * 25, []
    for _ in range(60):
        words.append("".join(rng.choice(["a", "b"], rng.integers(1, 6))))
        for token in TOKENS.encode(words[-1] + " "):
            path += [token, 0, 0, 0, 0]
        path += [0] * int(rng.choice([0, 3, 20, 150], p=[0.5, 0.3, 0.15, 0.05]))
    heard = []

    def encode(samples):
        heard.append(len(samples))
        places, shifted = samples.nonzero()[:, 0], torch.zeros(len(samples), dtype=torch.long)
        moved = (places + torch.tensor(rng.integers(-1, 2, len(places)))).clamp(0, len(samples) - 1)
        shifted[moved] = samples[places].long().where((moved > 3) & (moved < len(samples) - 3), 2)
        return 20.0 * F.one_hot(shifted, 4)

    head = CtcHead(Head(tokens=4), 4).requires_grad_(False)
    head.output.weight.copy_(torch.eye(4)), head.output.bias.zero_()
    windows = WindowDecoder(encode, head, partial(head.decode, beam=beam), TOKENS, 25, 1, seconds)
    assert TOKENS.decode(windows(torch.tensor(path).float().split(37))).split() == words
    assert len(heard) > 5 and max(heard) <= round(25 * seconds)


@pytest.mark.parametrize("rate", [16000, 44100])
def test_blocks_are_the_file_in_memory_that_does_not_grow(tmp_path, rate):
    peaks = []
    for seconds in 60, 300:
        time = np.arange(seconds * rate) / rate
        soundfile.write(tmp_path / "a.wav", 0.5 * np.sin(2 * np.pi * 100 * time), rate)
        row, total = Utterance(id="", text="", origin="", audio=tmp_path / "a.wav"), 0
        tracemalloc.start()
        for block in read_blocks(row, 16000):
            steps = np.arange(total, total := total + len(block))
            inner = (steps > 400) & (steps < 16000 * seconds - 400)
            error = block.numpy() - 0.5 * np.sin(2 * np.pi * steps / 160)
            assert np.abs(error[inner]).max(initial=0) < 1e-3
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert total == 16000 * seconds
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
@pytest.mark.parametrize(
    "model",
    [
        {"stem": {"kind": "conv2d", "channels": 4}},
        {"frontend": {"kind": "log_mel"}},
        {"stem": {"kind": "wav2vec2", "channels": 4, "norm": "layer"}}
        | {"frontend": {"kind": "waveform", "normalization": "none"}},
    ],
)
def test_a_stream_of_samples_gives_the_whole_clips_text(model, kind):
    torch.manual_seed(0)
    spec = {"width": 16, "layers": ["conformer"], "chunk_frames": 3, "left_context_frames": 6}
    spec = load_architecture(spec | model | {"head": {"kind": kind, "tokens": 4}})
    recognizer, samples = Recognizer(spec, TOKENS).eval(), soundfile.read(VOICE, 30_001)[0]
    # Centred scores, or an untrained model would say one thing throughout.
    first = recognizer.head.hidden if kind == "transducer" else recognizer.head.output
    frames = recognizer.frames_of(torch.tensor(samples).float()).detach()
    first.weight.data /= frames.std(dim=0).mean()
    first.bias.data = -first.weight.data @ frames.mean(dim=0)
    stream = recognizer.stream()
    assert recognizer.stream().finish() == ""
    texts = [stream.feed(samples[start : start + 701]) for start in range(0, len(samples), 701)]
    text = stream.finish()
    assert text == recognizer.transcribe(samples) and len(set(texts)) > 3
    assert all(map(text.startswith, texts))
    with pytest.raises(InputError, match="has finished"):
        stream.feed(samples)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Good enough that a fault at the joins would show."""
    folder = tmp_path_factory.mktemp("long")
    manifest = write_manifest(folder / "dev.jsonl", 40, "dev")
    recipe = {"epochs": 12, "batch_seconds": 12, "dropout": 0, "lr": 8e-3}
    data = {"train": write_manifest(folder / "train.jsonl", 300), "dev": manifest}
    spec = {"width": 48, "layers": [{"block": "cgmlp", "kernel": 7}] * 2}
    branchsweep.train(spec, {"data": data, "train": recipe}, folder / "model")
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    clips = [
        soundfile.read(r["audio_filepath"], round(16e3 * r["duration"]), round(16e3 * r["offset"]))
        for r in rows
    ]
    soundfile.write(folder / "all of it.flac", np.concatenate([c for c, _ in clips]), 16000)
    row = {"audio_filepath": "all of it.flac", "text": " ".join(row["text"] for row in rows)}
    (folder / "joined.jsonl").write_text(json.dumps(row))
    return folder


def test_joined_clips_score_like_the_clips_alone(trained):
    alone = branchsweep.evaluate(trained / "model", trained / "dev.jsonl")
    joined = cli_json("evaluate", "model", "joined.jsonl", "-o", "scored", cwd=trained)
    assert joined["words"] == alone["words"] and "in 4 s windows" in joined["notes"][-1]
    assert alone["cer"] < 0.3 and joined["cer"] < alone["cer"] + 0.05
    said = cli("transcribe", "model", "all of it.flac", cwd=trained).stdout
    assert (trained / "scored/hyp.text").read_text().split()[1:] == said.split()


def test_transcribe_names_what_is_wrong(trained):
    model = load_model(trained / "model")
    assert model.transcribe(np.zeros(0)) == ""
    for options, named in [({"beam": 0}, "beam"), ({"window_seconds": 1}, "window")]:
        with pytest.raises(InputError, match=named):
            model.transcribe(VOICE, **options)
    with pytest.raises(InputError, match="no chunk_frames"):
        model.stream()
    said = cli("transcribe", trained / "model", VOICE, "absent.wav", status=2)
    assert "absent.wav" in said.stderr and not said.stdout

"""Audio whose header is missing, a guess or wrong, as FFmpeg and `cat` really make it."""

import subprocess

import numpy as np
import pytest
import soundfile
from corpora.samples import pitch, prepare, tone, write_rows
from helpers import read_audio

from branchsweep import inspect_corpus
from trainers.corpora.utterance import RowError

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

RATE = 16_000
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, RATE).astype("f4")
LOUD_FIRST = np.concatenate([NOISE, np.zeros(4 * RATE, "f4"), tone(700, 1)])
QUIET_FIRST = np.concatenate([np.zeros(RATE, "f4"), *[NOISE] * 4, tone(700, 1)])


def encode(path, samples, *options, piped=False):
    command = ["ffmpeg", "-v", "error", "-f", "f32le", "-ar", str(RATE), "-i", "-", *options]
    done = subprocess.run(
        [*command, "-" if piped else path], input=samples.tobytes(), capture_output=True, check=True
    )
    if piped:
        path.write_bytes(done.stdout)
    return path


def assert_whole(path, seconds=6, slack=0.2):
    samples = read_audio(path, RATE).numpy()
    assert len(samples) / RATE == pytest.approx(seconds, abs=slack)
    assert pitch(samples[-12_000:-4000]) == pytest.approx(700, abs=3)
    assert pitch(read_audio(path, RATE, seconds - 0.6, 0.4).numpy()) == pytest.approx(700, abs=3)


@pytest.mark.parametrize("samples", [LOUD_FIRST, QUIET_FIRST], ids=["short", "long"])
def test_an_mp3_whose_length_is_guessed_is_read_whole(tmp_path, samples):
    path = encode(tmp_path / "a.mp3", samples, "-q:a", "4", "-write_xing", "0")
    assert abs(soundfile.info(path).duration - 6) > 1
    assert_whole(path)
    rows = [{"audio": "a.mp3", "text": "a"}]
    report = inspect_corpus(manifest := write_rows(tmp_path / "all.jsonl", rows))
    assert report["problems"] == [] and report["seconds"] == pytest.approx(6, abs=0.2)
    assert prepare(manifest, dev=manifest).train[0].seconds == pytest.approx(6, abs=0.2)


@pytest.mark.parametrize("suffix", ["mp3", "wav", "flac", "ogg", "opus", "aac", "m4a", "webm"])
def test_files_joined_by_cat_are_all_read(tmp_path, suffix):
    first = encode(tmp_path / f"a.{suffix}", tone(300, 2))
    second = encode(tmp_path / f"b.{suffix}", tone(700, 4))
    (joined := tmp_path / f"both.{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    assert_whole(joined, slack=0.35)
    once = encode(tmp_path / f"once.{suffix}", np.tile(NOISE, 20))
    (twice := tmp_path / f"twice.{suffix}").write_bytes(2 * once.read_bytes())
    assert len(read_audio(twice, RATE)) / RATE == pytest.approx(40, abs=0.35)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.flac", ["-f", "flac"]),
        ("a.wav", ["-f", "wav"]),
        ("a.mp3", ["-f", "mp3", "-q:a", "4"]),
        ("browser.webm", ["-f", "webm", "-ac", "2"]),
        ("browser.wav", ["-f", "webm"]),
        ("safari.m4a", ["-f", "mp4", "-movflags", "frag_keyframe+empty_moov"]),
    ],
)
def test_audio_that_was_written_to_a_pipe_is_read_whole(tmp_path, name, options):
    assert_whole(encode(tmp_path / name, LOUD_FIRST, *options, piped=True))


@pytest.mark.parametrize("name", ["phone.m4a", "a.webm"])
def test_a_phones_and_a_browsers_formats_are_read_in_time(tmp_path, name):
    samples = read_audio(encode(tmp_path / name, tone(200, 1), "-ar", "48000"), RATE).numpy()
    assert np.abs(samples[2000:14_000] - tone(200, 1)[2000:14_000]).max() < 0.1


@pytest.mark.parametrize("stated", [0, 32_000])
def test_a_wav_that_its_recorder_did_not_close_is_read_whole(tmp_path, stated):
    soundfile.write(path := tmp_path / "a.wav", LOUD_FIRST, RATE)
    content = bytearray(path.read_bytes())
    content[4:8], content[40:44] = (stated + 36).to_bytes(4, "little"), stated.to_bytes(4, "little")
    path.write_bytes(content)
    assert_whole(path, slack=0.001)


def test_a_flac_that_states_too_few_samples_is_read_whole(tmp_path):
    content = bytearray((path := encode(tmp_path / "a.flac", LOUD_FIRST)).read_bytes())
    content[22:26] = RATE.to_bytes(4)
    path.write_bytes(content)
    assert_whole(path, slack=0.001)


@pytest.mark.parametrize("suffix", ["mp3", "wav", "flac", "ogg"])
def test_a_sound_file_is_left_to_libsndfile_even_with_a_tag_at_its_end(tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", LOUD_FIRST, "-metadata", "title=A")
    expected = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes() + b"TAG".ljust(128))
    np.testing.assert_allclose(read_audio(path, RATE), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.mp3", [], "cut off after"),
        ("a.webm", [], "cut off after"),
        ("a.m4a", [], "without its index"),
        ("b.m4a", ["-movflags", "faststart"], "cut off after|damaged after"),
    ],
)
def test_a_file_that_is_cut_off_is_named_with_that_cause(tmp_path, name, options, cause):
    content = (path := encode(tmp_path / name, QUIET_FIRST, *options)).read_bytes()
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(RowError, match=f"{name}: .*({cause})"):
        read_audio(path, RATE)


def test_a_playlist_cannot_bring_in_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.wav", NOISE)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(RowError, match="not readable"):
        read_audio(tmp_path / "a.m4a", RATE)

"""Each format's own rules."""

import gzip
import io
import json
import shlex
import sys

import pytest
import soundfile
from corpora.samples import (
    FRONTEND,
    everything,
    places,
    prepare,
    scan,
    tone,
    write,
    write_audio,
    write_rows,
)

from branchsweep_base.errors import InputError
from trainers.corpora.formats import read_corpus, scan_corpus
from trainers.corpora.source import CorpusSource
from trainers.data.inspection import inspect_corpus


def spans(rows):
    return [(row.offset_seconds, row.duration_seconds) for row in rows]


def test_manifest_rows(tmp_path):
    path = write(
        tmp_path / "m.json",
        '{"audio_filepath": "a.wav", "text": 1.50, "speaker": 7, "lang": "en"}\n'
        '{"audio_filepath": "/b/a.wav", "text": "x", "offset": "5", "duration": 2}\n',
    )
    first, second = read_corpus(path)
    assert (first.audio, first.text, first.speaker) == (tmp_path / "a.wav", "1.50", "7")
    assert (second.id, second.origin) == ("/b/a.wav@5.0", f"{path}:2")
    assert spans([first, second]) == [(0, None), (5, 2)]


def test_every_malformed_manifest_line_is_named(tmp_path):
    lines = [
        '{"audio_filepath": "a.wav", "text": "x"',
        '{"audio_filepath": "b.wav"}',
        '{"audio_filepath": "c.wav", "text": "x", "duration": "1,5"}',
        '{"audio_filepath": "d.wav", "text": "x", "offset": NaN}',
        '{"audio_filepath": "e.wav", "text": ["x"]}',
        '{"audio_filepath": "f.wav", "text": "x", "text": "y"}',
        '{"audio_filepath": "g.wav", "text": "x", "duration": 0}',
        '"h.wav"',
        '{"audio_filepath": "i.wav", "text": "good"}',
    ]
    corpus = scan(write(tmp_path / "m.jsonl", "\n".join(lines)))
    assert [row.text for row in corpus.utterances] == ["good"]
    assert [place for place, _ in places(corpus.problems)] == [f"m.jsonl:{n}" for n in range(1, 9)]


def test_sphinx(tmp_path):
    write(tmp_path / "etc/x_train.fileids", "set/ann/u1\nset/bob/u2\nset/bob/u3\n")
    write(tmp_path / "etc/x_train.transcription", "<s> YES </s> (u1)\nNO (u2)\nNO\nGO (u9)\n")
    corpus = scan(tmp_path)
    assert [(row.text, row.speaker) for row in corpus.utterances] == [("YES", "ann"), ("NO", "bob")]
    assert corpus.utterances[0].audio == tmp_path / "wav/set/ann/u1.wav"
    assert places(corpus.problems) == [
        ("x_train.fileids:3", "missing text"),
        ("x_train.transcription:3", "malformed row"),
        ("x_train.transcription:4", "missing recording"),
    ]


def test_kaldi_segments_with_paths_from_the_recipe_folder(tmp_path):
    audio, data = write_audio(tmp_path / "my audio/é.wav"), tmp_path / "data/train"
    write(data / "wav.scp", "r my audio/é.wav\nr other.wav\n")
    write(data / "segments", "a r 0.25 0.5\nb r 0.5 -1 1\nc gone 0 1\nd r 1 0.5\ne r 0 1\n")
    write(data / "text", "a\tone two\nb\nc x\nd x\nf x\n")
    corpus = scan(data)
    assert spans(corpus.utterances) == [(0.25, 0.25), (0.5, None)]
    rows = [(row.audio, row.text, row.channel) for row in corpus.utterances]
    assert rows == [(audio, "one two", None), (audio, "", 1)]
    assert places(corpus.problems) == [
        ("segments:3", "missing recording"),
        ("segments:4", "malformed row"),
        ("segments:5", "missing text"),
        ("text:5", "missing recording"),
        ("wav.scp:2", "duplicate id"),
    ]


def test_kaldi_features_alone_are_refused_by_name(tmp_path):
    write(tmp_path / "feats.scp", "a feats.ark:2\n")
    with pytest.raises(InputError, match=r"feats\.scp but no wav\.scp"):
        read_corpus(tmp_path)


def test_espnet_archives(tmp_path):
    archive, lines = b"", []
    for name, seconds, format in [("a", 0.5, "WAV"), ("b", 0.75, "FLAC"), ("c", 1, "WAV")]:
        soundfile.write(encoded := io.BytesIO(), tone(300, seconds), 16_000, format=format)
        data = encoded.getvalue()
        head = b"AUDIO\x02" + len(data).to_bytes(2, "little") if format == "FLAC" else b""
        archive += f"{name} ".encode()
        lines.append(f"{name} audio.ark:{len(archive)}")
        archive += head + data
    (tmp_path / "audio.ark").write_bytes(archive)
    write(tmp_path / "wav.scp", "\n".join([*lines, "d audio.ark:9"]))
    write(tmp_path / "text", "a x\nb x\nc x\nd x")
    with pytest.warns(match="Skipped 1 bad row"):
        data = prepare(tmp_path, skip_bad_rows=True)
    assert sorted(example.seconds for example in everything(data)) == [0.5, 0.75, 1]
    assert "no audio starts at this offset" in data.skipped[0].message


def test_a_pipe_runs_only_after_opting_in_and_then_not_again(tmp_path):
    write_audio(tmp_path / "a.wav", tone(seconds=2))
    log = tmp_path / "ran"
    write(tmp_path / "wav.scp", f"r echo >> {shlex.quote(str(log))}; cat a.wav |\n")
    write(tmp_path / "segments", "a r 0 1\nb r 1 1.5\n")
    write(tmp_path / "text", "a x\nb x\n")
    for attempt in (read_corpus, prepare):
        with pytest.raises(InputError, match=r"(?s)wav\.scp:1: command.*data\.allow_commands"):
            attempt(tmp_path)
    assert len(inspect_corpus(tmp_path)["problems"]) == 2
    assert not log.exists()

    for _ in range(2):
        data = prepare(tmp_path, allow_commands=True)
        assert sorted(example.seconds for example in everything(data)) == [0.5, 1]
        assert log.read_text() == "\n\n"  # Once for the header, and once for both segments.
    write_audio(tmp_path / "a.wav", tone(900, seconds=2))
    assert prepare(tmp_path, allow_commands=True).fingerprint != data.fingerprint


def test_a_failing_pipe_shows_its_message(tmp_path):
    write(tmp_path / "wav.scp", f"a {sys.executable} -c 'exit(\"no codec\".upper())' |\n")
    write(tmp_path / "text", "a x\n")
    assert "ended with 1: NO CODEC" in inspect_corpus(tmp_path, allow_commands=True)["problems"][0]


def recording(**extra):
    sources = [
        {"type": "file", "channels": [0], "source": "a.wav"},
        {"type": "file", "channels": [1, 2], "source": "b.wav"},
    ]
    return {"id": "r", "sources": sources, **extra}


def supervision(name, **extra):
    return {"id": name, "recording_id": "r", "start": 1, "duration": 2, "text": "x", **extra}


def test_lhotse_recordings_with_supervisions(tmp_path):
    rows = [supervision(name, channel=c) for name, c in zip("abcd", [0, 2, [1, 2], 5], strict=True)]
    for name, records in [("recordings", [recording()]), ("supervisions", rows)]:
        text = "\n".join(map(json.dumps, records))
        (tmp_path / f"x_{name}_train.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    for path in (tmp_path, tmp_path / "x_recordings_train.jsonl.gz"):
        corpus = scan(path)
        found = [(row.audio.name, row.channel) for row in corpus.utterances]
        assert found == [("a.wav", 0), ("b.wav", 1), ("b.wav", None)]
        assert places(corpus.problems) == [("x_supervisions_train.jsonl.gz:4", "missing channel")]


def test_lhotse_cuts_with_their_start_and_speed(tmp_path):
    write_audio(tmp_path / "a.wav", tone(1000, seconds=8))

    def cut(name, *transforms):
        held = {"recording": recording(transforms=transforms), "supervisions": [supervision(name)]}
        return {"id": name, "start": 3, "channel": 0, **held}

    cuts = [
        cut("plain"),
        cut("fast", {"name": "Speed", "kwargs": {"factor": 1.25}}),
        cut("loud", {"name": "Volume", "kwargs": {"factor": 2}}),
        {
            "id": "mixed",
            "type": "MixedCut",
            "tracks": [{"cut": cut(n) | {"duration": 3}} for n in "xy"],
        },
        cut("odd") | {"supervisions": [3]},
    ]
    path = write_rows(tmp_path / "cuts.jsonl", cuts)
    corpus = scan(path)
    assert spans(corpus.utterances) == [(4, 2), (5, 2.5)]
    kinds = [problem.kind for problem in corpus.problems]
    assert kinds == ["unsupported audio", "unsupported audio", "malformed row"]
    with pytest.warns(match="Skipped 3|shares audio"):
        examples = {row.utterance.id: row for row in everything(prepare(path, skip_bad_rows=True))}
    assert examples["fast"].seconds == 2
    peak = {key: row.features[FRONTEND].load().mean(0).argmax() for key, row in examples.items()}
    assert peak["fast"] > peak["plain"]


def test_common_voice_quote_that_never_closes(tmp_path):
    rows = ['s\ta.mp3\t"It never ends', "s\tb.mp3\ttwo", 's\tc.mp3\tthree"']
    path = write(tmp_path / "train.tsv", "\n".join(["client_id\tpath\tsentence", *rows]))
    found = read_corpus(path)
    assert [row.text for row in found] == ['"It never ends', "two", 'three"']
    assert found[0].audio == tmp_path / "clips/a.mp3"


def test_speechbrain_spans_are_in_samples(tmp_path):
    audio = write_audio(tmp_path / "elsewhere/a.wav", rate=8000)
    part = {"file": "{data_root}/a.wav", "start": 2000, "stop": 6000}
    as_json = write(tmp_path / "a.json", json.dumps({"u": {"wav": part, "words": "x"}}))
    as_csv = write(
        tmp_path / "a.csv",
        "ID, duration, wav, start, stop, wrd\nu, 0.5, $root/a.wav, 2000, 6000, x",
    )
    for path in (as_json, as_csv):
        corpus = scan(path, root=audio.parent)
        (row,) = corpus.utterances
        assert (corpus.format, row.id, row.audio) == ("speechbrain", "u", audio)
        assert spans([row]) == [(0.25, 0.5)]


def test_speechbrain_repeated_id_is_not_overwritten(tmp_path):
    entry = '"u": {"wav": "a.wav", "words": "x"}'
    path = write(tmp_path / "a.json", f"{{\n{entry},\n{entry}\n}}")
    assert places(scan(path).problems) == [("a.json:3", "duplicate id")]
    with pytest.raises(InputError, match=r"a\.json:3: not valid JSON"):
        scan(write(path, f"{{\n{entry}\n{entry}\n}}"))


def test_hugging_face_folders(tmp_path):
    write(tmp_path / "one/data/train/metadata.csv", "file_name,transcription\na.wav,first")
    write_rows(tmp_path / "one/data/validation/metadata.jsonl", [{"file_name": "b", "text": "dev"}])
    write(tmp_path / "two/metadata.csv", "file_name,text\ntrain/a.wav,first\nval/b.wav,dev")
    for folder in (tmp_path / "one", tmp_path / "two"):
        assert scan(folder).format == "audio_folder"
        assert [row.text for row in read_corpus(folder)] == ["first"]
        assert [row.text for row in read_corpus(folder, "dev")] == ["dev"]
        with pytest.raises(InputError, match="test"):
            read_corpus(folder, "test")


def test_a_folder_per_word(tmp_path):
    for name in ["yes/a.wav", "train/ann_nohash_0.wav", "_background_noise_/hum.wav"]:
        write_audio(tmp_path / name)
    found = [(row.text, row.speaker) for row in read_corpus(tmp_path)]
    assert found == [("train", "ann"), ("yes", None)]


def test_folders_that_may_not_be_words_need_the_format_stated(tmp_path):
    for name in ["0/a.wav", "1/a.wav"]:
        write_audio(tmp_path / name)
    with pytest.raises(InputError, match="word_folders"):
        read_corpus(tmp_path)
    assert [row.text for row in scan(tmp_path, format="word_folders").utterances] == ["0", "1"]


def test_several_candidates_are_not_guessed_between(tmp_path):
    for part in ("train-clean-100", "train-other-500"):
        write(tmp_path / part / "1/2/1-2.trans.txt", "1-2-0 X")
    with pytest.raises(InputError, match="train-clean-100, train-other-500, several"):
        read_corpus(tmp_path)


def test_stated_columns_and_format(tmp_path):
    path = write(tmp_path / "list.dat", "Datei;Satz;Wer;text\na.wav;hallo;ann;unused")
    with pytest.raises(InputError, match=r"data\.format"):
        scan(path)
    with pytest.raises(InputError, match=r"list\.dat:1: .*data\.columns"):
        scan(path, format="table")
    columns = {"audio": "datei", "text": "Satz", "speaker": "Wer"}
    (row,) = scan(path, format="table", columns=columns).utterances
    assert (row.text, row.speaker) == ("hallo", "ann")


@pytest.mark.parametrize(
    "text",
    [
        'path,text\nmy é.wav,"say ""NA"", 007"\nb/c.wav,null\n',
        '\ufeffpath,text\r\nmy é.wav,"say ""NA"", 007"\r\n\r\n,\r\nb\\c.wav,null',
        'sep=;\nAudio Path;TEXT;;\nmy é.wav;"say ""NA"", 007";;\nb/c.wav;null;;\n',
        'Our corpus\n\n"text"\t"file"\nsay "NA", 007\tmy é.wav\n"null"\tb/c.wav\n',
        'path\ttext\nmy é.wav\t"say ""NA"", 007"\nb/c.wav\tnull\n',
        'my é.wav|say "NA", 007\rb/c.wav | null\r',
        'path, text, duration\nmy é.wav, "say ""NA"", 007", 1200\nb/c.wav , null, 900\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    rows = read_corpus(write(tmp_path / "list.CSV", text))
    assert [(row.audio, row.text, row.duration_seconds) for row in rows] == [
        (tmp_path / "my é.wav", 'say "NA", 007', None),
        (tmp_path / "b/c.wav", "null", None),
    ]


@pytest.mark.parametrize(
    "text",
    [
        'a|"1, x|"one, x|\nb|two|two|',
        'a,"""1, x","""one, x"\nb,two,two',
        '"a"|"""one, x"\n"b"|"two"',
        'a\t"one, x\nb\ttwo',
    ],
)
def test_ljspeech_as_people_save_it(tmp_path, text):
    audio = write_audio(tmp_path / "wavs/a.wav")
    rows = read_corpus(write(tmp_path / "metadata.csv", text))
    assert (rows[0].audio, [row.text for row in rows]) == (audio, ['"one, x', "two"])


def test_half_a_span_or_half_a_sentence_is_not_guessed_at(tmp_path):
    write_audio(tmp_path / "wavs/a.wav")
    for text in ("path,text,start,end\na.wav,x,,2", "a,one\nb,two, three"):
        corpus = scan(write(tmp_path / "metadata.csv", text))
        assert places(corpus.problems) == [("metadata.csv:2", "malformed row")]


def test_broken_quoting_costs_only_its_own_row(tmp_path):
    text = (
        'path,text\na.wav,"open\nb.wav,fine\nc.wav,closes"\nd.wav,one, two\ne.wav,"x\ny"\nf.wav\n'
    )
    corpus = scan(write(tmp_path / "t.csv", text))
    assert [row.text for row in corpus.utterances] == ["fine", 'closes"', "x\ny"]
    assert [place for place, _ in places(corpus.problems)] == ["t.csv:2", "t.csv:5", "t.csv:8"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,text\na.wav,é".encode("cp1252"), r"t\.csv:2: not UTF-8"),
        ("path,text\na.wav,é".encode("utf-16"), "not UTF-8"),
        (b"path,text,text\na.wav,x,y", "two columns are named 'text'"),
        (b"path,text\n", "lists no utterances"),
        (b"", "lists no utterances"),
    ],
)
def test_unusable_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path / "t.csv")


def test_a_blank_offset_keeps_its_duration_and_unread_spans_are_noted(tmp_path):
    (tmp_path / "a.csv").write_text("path,text,offset,duration,split\na.wav,hello,,1.0,test\n")
    corpus = scan_corpus(CorpusSource(path=tmp_path / "a.csv"), "train")
    assert corpus.utterances[0].duration_seconds == 1
    assert "'split' is not read" in corpus.notes[0]

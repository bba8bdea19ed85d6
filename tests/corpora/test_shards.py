"""Corpora in Parquet, tar shards and Lhotse's cuts, written by the libraries that own them."""

import shutil
import tarfile
from functools import reduce

import numpy as np
import pytest
from corpora.samples import pitch, places, scan, tone, write_audio, write_rows
from helpers import run_without_ray, write_sweep

from branchsweep import InputError, inspect_corpus
from trainers.data.parallel import decode_each

pytestmark = pytest.mark.slow
HZ = [300, 400, 500, 600, 700, 800]


@pytest.fixture
def clips(tmp_path):
    return {hz: write_audio(tmp_path / "source" / f"clip{hz}.flac", tone(hz)) for hz in HZ}


def assert_heard(corpus, expected=HZ):
    """Each transcript is its clip's pitch."""
    assert corpus.problems == []
    heard = dict(decode_each(corpus.utterances, 16_000, lambda row, samples: round(pitch(samples))))
    assert [heard[index] for index in sorted(heard)] == expected
    assert [row.text for row in corpus.utterances] == list(map(str, expected))


def write_parquet(path, clips, embedded=True):
    import datasets

    audio = [
        {"bytes": file.read_bytes() if embedded else None, "path": str(file)}
        for file in clips.values()
    ]
    columns = {"audio": audio, "sentence": list(map(str, clips)), "speaker_id": list(clips)}
    columns |= {"id": [7] * len(clips), "start": [90.0] * len(clips), "end": [91.0] * len(clips)}
    data = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_parquet(path, batch_size=2)


def test_a_hugging_face_folder_is_read_in_place_and_a_sweep_runs_on_it(tmp_path, clips):
    home, items = tmp_path / "hub", list(clips.items())
    write_parquet(home / "data/train-00000-of-00002.parquet", dict(items[:3]))
    write_parquet(home / "data/train-00001-of-00002.parquet", dict(items[3:5]))
    write_parquet(home / "data/validation-00000-of-00004-a1b2.parquet", dict(items[5:]))
    write_parquet(tmp_path / "linked.parquet", clips, embedded=False)
    (home / "dataset_infos.json").write_text("{}")
    assert_heard(scan(tmp_path / "linked.parquet"))
    shutil.rmtree(tmp_path / "source")
    for path in home, home / "data/train-*.parquet":
        assert_heard(corpus := scan(path), HZ[:5])
    assert [row.speaker for row in corpus.utterances] == list(map(str, HZ[:5]))
    report = inspect_corpus(home)
    assert [part["utterances"] for part in report["parts"]] == [5, 1]
    assert any("only 1 of its 4 shards" in note for note in report["notes"])

    sweep = write_sweep(tmp_path, data={"train": "hub", "dev": "hub"}, search={"trials": 1})
    assert run_without_ray(sweep, tmp_path / "sweep").best().entry.status == "completed"
    shard = home / "data/train-00000-of-00002.parquet"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"00000-of-00002\.parquet: cannot be read as Parquet"):
        scan(home)


@pytest.mark.parametrize(("suffix", "key"), [("tar", "txt"), ("tar.gz", "json")])
def test_webdataset_shards_are_read_by_folder_or_range(tmp_path, clips, suffix, key):
    import webdataset

    (home := tmp_path / "shards").mkdir()
    with webdataset.ShardWriter(f"{home}/speech-%03d.{suffix}", maxcount=2, verbose=0) as sink:
        for hz, file in clips.items():
            text = str(hz) if key == "txt" else {"text": hz, "speaker": "s", "start": 50}
            sink.write({"__key__": f"a/{hz}", "flac": file.read_bytes(), key: text})
    assert_heard(scan(home))
    assert_heard(scan(home / f"speech-{{001..002}}.{suffix}"), HZ[2:])
    with pytest.raises(InputError, match=r"speech-003.*no such shard"):
        scan(home / f"speech-{{000..003}}.{suffix}")
    shard = home / f"speech-000.{suffix}"
    shard.write_bytes(shard.read_bytes()[: 1024 if suffix == "tar" else 300])
    with pytest.raises(InputError, match="cannot be read as a tar file"):
        scan(home)


def test_nemos_tarred_set_is_read_through_its_manifest(tmp_path, clips):
    (home := tmp_path / "tarred").mkdir()
    rows = []
    for index, (hz, file) in enumerate(clips.items()):
        with tarfile.open(home / f"audio_{index % 2}.tar", "a") as archive:
            archive.add(file, f"_data_{file.name}")
        row = {"audio_filepath": f"_data_{file.name}", "duration": 1.0, "text": str(hz)}
        rows.append(row | {"shard_id": index % 2})
    rows.append(
        rows[0] | {"audio_filepath": "_data_clip300-sub1.flac", "offset": 0.5, "duration": 0.5}
    )
    write_rows(home / "tarred_audio_manifest.json", rows)
    assert_heard(scan(home), [*HZ, 300])
    assert_heard(scan(write_rows(home / "sharded_manifests/manifest_1.json", rows[1::2])), HZ[1::2])
    (home / "audio_1.tar").unlink()
    assert {kind for _, kind in places(scan(home).problems)} == {"missing member"}


@pytest.mark.parametrize(
    "change",
    [
        lambda cuts: cuts.trim_to_supervisions(),
        lambda cuts: cuts.trim_to_supervisions(min_duration=4.0),
        lambda cuts: cuts.trim_to_supervisions(keep_overlapping=False).pad(
            duration=3, direction="both"
        ),
        lambda cuts: cuts.pad(duration=20, direction="left").pad(duration=25),
        lambda cuts: cuts.cut_into_windows(0.7),
        lambda cuts: cuts.cut_into_windows(3, hop=1.3).pad(duration=3),
        lambda cuts: type(cuts).from_cuts(
            [reduce(lambda a, b: a.append(b), cuts.trim_to_supervisions())]
        ),
    ],
    ids=[
        "trimmed",
        "context",
        "padded",
        "padded twice",
        "windows",
        "overlapping windows",
        "joined",
    ],
)
def test_each_of_lhotses_supervisions_is_read_once_and_whole(tmp_path, change):
    import lhotse

    spaced = np.concatenate([part for hz in HZ for part in (tone(hz), np.zeros(24_000, "f4"))])
    recording = lhotse.Recording.from_file(write_audio(tmp_path / "long.wav", spaced))
    cut = recording.to_cut()
    cut.supervisions = [
        lhotse.SupervisionSegment(f"s{hz}", recording.id, 2.5 * index, 1.0, text=str(hz))
        for index, hz in enumerate(HZ)
    ]
    change(lhotse.CutSet.from_cuts([cut])).to_file(tmp_path / "cuts.jsonl.gz")
    assert_heard(corpus := scan(tmp_path / "cuts.jsonl.gz"))
    assert {row.duration_seconds for row in corpus.utterances} == {1.0}
    lhotse.CutSet.from_cuts([cut.mix(cut.with_id("noise"), snr=10)]).to_file(
        tmp_path / "mixed.jsonl"
    )
    assert places(scan(tmp_path / "mixed.jsonl").problems) == [
        ("mixed.jsonl:1", "unsupported audio")
    ]

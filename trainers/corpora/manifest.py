"""JSON manifests: NeMo's, SpeechBrain's, Lhotse's, and Hugging Face's `metadata.jsonl`."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from trainers.corpora.columns import RowMaker, normalize_name
from trainers.corpora.lhotse import LHOTSE_KEYS, read_lhotse
from trainers.corpora.records import read_records
from trainers.corpora.rows import Reading, Rows, each_row
from trainers.corpora.tars import find_nemo_shards, in_nemo_shards
from trainers.corpora.utterance import Problem


def read_manifest(path: Path, reading: Reading) -> Rows:
    keyed, records = read_records(path)
    first = list(islice(records, 10))
    keys = {key for entry in first if not isinstance(entry, Problem) for key in entry[1]}
    reading.format = reading.format or ("speechbrain" if keyed else _recognise(keys))
    if reading.format == "lhotse":
        return read_lhotse(path, chain(first, records), keys, reading)
    rows = each_row(chain(first, records), RowMaker(reading))
    is_tarred = "shard_id" in keys or path.name.startswith("tarred")
    shards = find_nemo_shards(path, reading) if is_tarred else []
    return in_nemo_shards(rows, shards) if shards else rows


def _recognise(keys: Iterable[str]) -> str:
    names = set(map(normalize_name, keys))
    if names & {"audiofilepath", "audiofilename"}:
        return "nemo"
    if "filename" in names:
        return "audio_folder"
    return "lhotse" if LHOTSE_KEYS.intersection(keys) else "table"

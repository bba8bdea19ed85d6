"""Reading a corpus in any format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from branchsweep_base.errors import InputError
from branchsweep_base.garbage import NEVER, gc_threshold
from trainers.corpora.kaldi import read_kaldi
from trainers.corpora.layout import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    folder_format,
    locate,
    split_named,
)
from trainers.corpora.manifest import read_manifest
from trainers.corpora.parquet import read_parquet
from trainers.corpora.recordings import is_file, read_header
from trainers.corpora.rows import Reading, Row, Rows, plain_name
from trainers.corpora.shards import PARQUET_SUFFIXES, is_shard, is_there
from trainers.corpora.source import CorpusSource
from trainers.corpora.sphinx import read_sphinx
from trainers.corpora.tables import read_table
from trainers.corpora.tars import read_webdataset
from trainers.corpora.trees import read_librispeech, read_word_folders
from trainers.corpora.utterance import (
    Problem,
    Recording,
    RowError,
    Utterance,
    counted,
    describe_problems,
)

Reader = Callable[[Path, Reading], Rows]

_FOLDER_READERS: dict[str, Reader] = {
    "kaldi": read_kaldi,
    "librispeech": read_librispeech,
    "word_folders": read_word_folders,
}
_FILE_READERS: dict[str, Reader] = {
    "common_voice": read_table,
    "lhotse": read_manifest,
    "librispeech": read_librispeech,
    "ljspeech": read_table,
    "nemo": read_manifest,
    "parquet": read_parquet,
    "sphinx": read_sphinx,
    "webdataset": read_webdataset,
}
_AUDIO_FOLDERS = {"common_voice": "clips", "ljspeech": "wavs"}
_PATHS_TRIED = 50  # Of a corpus's relative paths, to find the folder that they start at.
_FOLDERS_ABOVE = 4


@dataclass(frozen=True)
class Corpus:
    """What a corpus lists. Its audio has not been checked yet."""

    path: Path
    format: str
    utterances: list[Utterance]
    problems: list[Problem]
    notes: list[str]
    splits: set[str]  # The splits that its own rows are divided into, if any.


def read_corpus(path: Path, split: str = "train") -> list[Utterance]:
    """Read a corpus file, or the part named `split` of a corpus folder. Bad rows are an error."""
    corpus = scan_corpus(CorpusSource(path=path), split)
    if problems := corpus.problems:
        raise InputError(f"{counted(len(problems), 'bad row')}:\n{describe_problems(problems)}")
    return corpus.utterances


# Rows form no reference cycles, and on a large corpus the collector takes a third of the time.
@gc_threshold(NEVER)
def scan_corpus(source: CorpusSource, split: str | None, allow_commands: bool = False) -> Corpus:
    """Read the good rows, and gather the bad ones. A `split` of None keeps rows of every split."""
    if not is_there(source.path):
        hint = f" Point data.{split} at a corpus." if split else ""
        raise InputError(f"{source.path}: no such file or folder.{hint}")
    if source.root and not source.root.is_dir():
        raise InputError(f"{source.root}: no such folder. Check data.root.")
    reading = Reading(source, allow_commands, source.format)
    try:
        path = locate(source.path, split or "train", source.format)
        entries = list(_choose_reader(path, reading)(path, reading))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    if not entries:
        raise InputError(f"{path}: lists no utterances")
    rows = [entry for entry in entries if not isinstance(entry, Problem)]
    problems = [entry for entry in entries if isinstance(entry, Problem)]

    if reading.format == "audio_folder" and source.path.is_dir():
        _split_by_folder(rows)
    splits = {row["split"] for row in rows if row.get("split")}
    if split and splits:
        if split not in splits:
            raise InputError(
                f"{path}: its {counted(len(rows), 'utterance')} are all for "
                f"{' and '.join(sorted(splits))}, which leaves none for {split}"
            )
        rows = [row for row in rows if row["split"] == split]
    utterances = _to_utterances(rows, _find_root(path, rows, reading), source.channel, problems)
    notes = [f"{path}: {note}." for note in reading.notes]
    return Corpus(path, str(reading.format), utterances, problems, notes, splits)


def _choose_reader(path: Path, reading: Reading) -> Reader:
    name, stated = plain_name(path), reading.format
    if path.is_dir():
        reading.format = stated or folder_format(path)
        if reading.format in _FOLDER_READERS:
            return _FOLDER_READERS[reading.format]
        raise InputError(
            f"{path}: found no {stated + ' ' if stated else ''}corpus in this folder. Name the "
            "manifest or table itself, or for a folder of clips per word set data.format: "
            "word_folders."
        )
    if name.endswith((".transcription", ".trans.txt")) and not stated:
        reading.format = "sphinx" if name.endswith(".transcription") else "librispeech"
    if is_shard(path) and not stated:
        reading.format = "parquet" if name.endswith(PARQUET_SUFFIXES) else "webdataset"
    if reading.format in _FILE_READERS:
        return _FILE_READERS[reading.format]
    if stated in _FOLDER_READERS:
        raise InputError(f"{path}: a {stated} corpus is a folder. Name it, or unset data.format.")
    if name.endswith(JSON_SUFFIXES):
        return read_manifest
    if stated or name.endswith((*TABLE_SUFFIXES, ".txt")):
        return read_table
    raise InputError(
        f"{path}: not a corpus. Expected a corpus folder, or a file that lists audio with its "
        "text (.json, .jsonl, .csv, .tsv, .parquet, .tar, .transcription). For other names, set "
        "data.format."
    )


def _split_by_folder(rows: Sequence[Row]) -> None:
    """Set each row's split from the name of its audio's folder, if every folder names one.

    One Hugging Face `metadata` file may list the clips of `train/` and `test/` together.
    """
    named = [split_named(row["audio"].rpartition("/")[0]) for row in rows]
    if all(named):
        for row, split in zip(rows, named, strict=True):
            row["split"] = split


def _as_path(written: str) -> str:
    written = written.replace("\\", "/")
    return str(Path.home() / written[2:]) if written.startswith("~/") else written


def _find_root(path: Path, rows: Sequence[Row], reading: Reading) -> Path:
    """Return the nearest folder, from the corpus upwards, that holds the most of its audio.

    Kaldi's and Lhotse's paths start at the recipe's folder, which the files do not record.
    """
    inner = _AUDIO_FOLDERS.get(str(reading.format), "")
    folder = reading.options.root or (path if path.is_dir() else path.parent)
    candidates = [folder / inner, folder]
    if not reading.options.root:
        candidates += folder.parents[:_FOLDERS_ABOVE]
    sample = [
        _as_path(word)
        for row in rows[:: len(rows) // _PATHS_TRIED + 1]
        for word in (row["command"].split() if "command" in row else [row["audio"]])
    ]
    root = max(candidates, key=lambda base: sum(is_file(base / name) for name in sample))
    if root in folder.parents:
        reading.notes.append(f"relative paths start at {root}, where the audio was found")
    return root


def _to_utterances(
    rows: Sequence[Row], root: Path, channel: int | None, problems: list[Problem]
) -> list[Utterance]:
    """Convert rows to utterances, and add to `problems` those that repeat an id."""
    utterances, seen, header = [], set[str](), cache(read_header)
    first_at = {row["id"]: row["origin"] for row in reversed(rows)}
    folder = cache(root.joinpath)  # Parsing paths is slow, and clips share their folders.
    for row in rows:
        row.pop("split", None)
        row.setdefault("channel", channel)
        parent, slash, file = _as_path(row["audio"]).rpartition("/")
        row["audio"] = folder(parent + slash) / file
        try:
            if (name := row["id"]) in seen:
                raise RowError("duplicate id", f"'{name}' is already at {first_at[name]}")
            seen.add(name)
            if "samples" in row:
                (start, stop), rate = row.pop("samples"), header(Recording(row["audio"])).rate
                row["offset_seconds"] = start / rate
                row["duration_seconds"] = stop and (stop - start) / rate
            utterances.append(Utterance(**row))
        except RowError as error:
            problems.append(error.at(row["origin"]))
    return utterances

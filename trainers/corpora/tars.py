"""Tar shards: WebDataset's, which hold their transcripts, and NeMo's, which have a manifest."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from branchsweep_base.errors import InputError
from trainers.corpora.columns import RowMaker
from trainers.corpora.records import DECODER
from trainers.corpora.rows import AUDIO_SUFFIXES, Reading, Row, Rows, each_row
from trainers.corpora.shards import expand
from trainers.corpora.utterance import Packed, Problem, RowError

_TEXT_SUFFIXES = (".txt", ".text", ".transcript", ".json")
Sample = dict[str, Packed | bytes]  # By suffix.


@contextmanager
def _opened(shard: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(shard) as archive:
            yield archive
            # tarfile takes a header that is cut off for the end, which zeros should mark.
            assert archive.fileobj
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut off")
    except (tarfile.TarError, EOFError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{shard}: cannot be read as a tar file ({reason})") from None


def _packed(member: tarfile.TarInfo) -> Packed:
    return Packed(member.name, member.offset_data, member.size)


def read_webdataset(path: Path, reading: Reading) -> Rows:
    """Read samples, which are the members whose names agree up to their first dot."""
    make_row = RowMaker(reading)
    for shard in expand(path):
        samples: dict[str, Sample] = defaultdict(dict)
        with _opened(shard) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                folder, slash, name = member.name.removeprefix("./").rpartition("/")
                stem, suffix = name.partition(".")[0], Path(name).suffix.lower()
                if stem and suffix in AUDIO_SUFFIXES:
                    samples[folder + slash + stem][name] = _packed(member)
                elif stem and suffix in _TEXT_SUFFIXES and (file := archive.extractfile(member)):
                    samples[folder + slash + stem][name] = file.read()
        entries = ((f"{shard}:{key}", (shard, key, sample)) for key, sample in samples.items())
        yield from each_row(entries, lambda entry: _sample_row(*entry, make_row=make_row))


def _sample_row(shard: Path, key: str, sample: Sample, *, make_row: RowMaker) -> Row:
    audio = [one for one in sample.values() if isinstance(one, Packed)]
    if len(audio) != 1:
        kind = "malformed row" if audio else "missing recording"
        raise RowError(kind, f"expected one audio file among {', '.join(sample)}")
    record: dict[str, Any] = {}
    texts = {name: one for name, one in sample.items() if isinstance(one, bytes)}
    for name in sorted(texts, key=lambda name: not name.lower().endswith(".json")):
        try:
            text = texts[name].decode("utf-8-sig")
            record |= DECODER.decode(text) if name.lower().endswith(".json") else {"text": text}
        except (ValueError, TypeError) as error:
            raise RowError("malformed row", f"{name} cannot be read ({error})") from None
    if not record:
        raise RowError("missing text", "it has no .txt or .json. For NeMo's, name the manifest")
    row = make_row.without_audio(record)
    del row["label"]
    return row | {"id": key, "audio": str(shard.absolute()), "packed": audio[0]}


def find_nemo_shards(manifest: Path, reading: Reading) -> list[Path]:
    """Return the tar files beside a manifest, or else beside its folder of manifests."""
    folders = [reading.options.root] if reading.options.root else manifest.absolute().parents[:2]
    return next(filter(None, (sorted(folder.glob("[!.]*.tar")) for folder in folders)), [])


def in_nemo_shards(rows: Rows, shards: list[Path]) -> Rows:
    """Point each row at its member. Further spans of one recording are named `NAME-sub1.EXT`."""
    members: dict[str, tuple[str, Packed]] = {}
    for shard in shards:
        with _opened(shard) as archive:
            members |= {member.name: (str(shard.absolute()), _packed(member)) for member in archive}
    for row in rows:
        if isinstance(row, Problem):
            yield row
        elif found := members.get(name := row["audio"]) or members.get(
            re.sub(r"-sub\d+(?=\.\w+$)", "", name)
        ):
            yield row | {"audio": found[0], "packed": found[1]}
        else:
            message = f"'{name}' is in none of the {len(shards):,} tar files in {shards[0].parent}"
            yield Problem(row["origin"], "missing member", message)

"""Choosing the reader for a corpus."""

from pathlib import Path

from search_space.inputs.errors import InputError
from trainers.corpora.manifest import read_manifest
from trainers.corpora.sphinx import read_sphinx
from trainers.corpora.utterance import Utterance

_READERS = {".jsonl": read_manifest, ".json": read_manifest, ".transcription": read_sphinx}


def read_corpus(path: Path, split: str = "train") -> list[Utterance]:
    """Read a corpus file, or the part named `split` of a corpus folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Point data.{split} at a corpus.")
    if path.is_dir():
        parts = [*path.glob(f"etc/*_{split}.transcription"), *path.glob(f"{split}.jsonl")]
        if len(parts) != 1:
            raise InputError(
                f"{path}: expected one etc/*_{split}.transcription or {split}.jsonl in this "
                f"folder, found {len(parts)}. Name the corpus file itself."
            )
        path = parts[0]
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: expected a corpus file ending in {', '.join(_READERS)}")
    utterances = reader(path)
    if not utterances:
        raise InputError(f"{path}: lists no utterances")
    return utterances

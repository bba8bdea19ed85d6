"""Finding the corpus, or its train, dev and test parts, in the path that a user gave."""

import re
from collections.abc import Sequence
from pathlib import Path

from branchsweep_base.errors import InputError
from trainers.corpora.rows import plain_name
from trainers.corpora.shards import group_shards, is_shard
from trainers.corpora.trees import (
    TRANSCRIPT_PATTERNS,
    WORD_LISTS,
    audio_files,
    visible,
    word_folders,
)

SPLITS = ("train", "dev", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "valid", "validation", "val"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")
TABLE_SUFFIXES = (".csv", ".tsv", ".psv")
_LISTINGS = (*JSON_SUFFIXES, *TABLE_SUFFIXES, ".transcription")
# What Hugging Face and WebDataset keep beside their shards.
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "sizes.json")
_KALDI_FILES = ("wav.scp", "feats.scp", "text", "segments", "utt2spk")


def split_named(name: str) -> str | None:
    """Return the split that a name such as `an4_train.json` or `dev-clean` refers to, if any."""
    words = re.split(r"[^a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def find_parts(path: Path, stated: str | None) -> dict[str | None, list[Path]]:
    """Return the candidates for each split, or under None the corpus that has no such parts."""
    if path.is_file() or is_shard(path):
        return {None: [path.parent if path.name in _KALDI_FILES else path]}
    if _is_kaldi(path) or _has_word_lists(path):
        return {None: [path]}
    entries = visible(path) + sorted(path.glob("etc/*.transcription"))
    files = (
        e for e in entries if plain_name(e).endswith(_LISTINGS) and e.name not in _DESCRIPTIONS
    )
    listings = _preferred([entry for entry in files if entry.is_file()])
    if metadata := [e for e in listings if plain_name(e) in ("metadata.csv", "metadata.jsonl")]:
        return {None: metadata}
    folders = [entry for entry in entries if entry.is_dir()]
    # Listings come before folders, which may hold only their audio.
    if parts := _by_split(listings):
        return parts
    if listings and stated not in ("librispeech", "word_folders", "kaldi"):
        return _by_split([f for f in folders if _is_corpus_folder(f)]) or {None: listings}
    if not any(audio_files(folder) for folder in folders if _is_a_word(folder, stated)):
        if parts := _by_split(folders):
            return parts
        if len(folders) == 1 and not folder_format(path):
            return find_parts(folders[0], stated)
        if path / "data" in folders:
            return find_parts(path / "data", stated)
    if (shards := group_shards(entries)) and not folder_format(path):
        return _by_split(shards) or {None: shards}
    return {None: [path]}


def _is_a_word(folder: Path, stated: str | None) -> bool:
    """Whether a folder is named for a spoken word, and not for a split.

    Beside such a folder, one named `train` or `test` is a word like any other.
    """
    return stated in (None, "word_folders") and not split_named(folder.name) and _wordlike(folder)


def _wordlike(folder: Path) -> bool:
    return folder.name not in ("audio", "clips", "wav", "wavs", "data") and not re.search(
        r"^_|\d", folder.name
    )


def _is_corpus_folder(folder: Path) -> bool:
    return _is_kaldi(folder) or any(folder.glob("metadata.*")) or bool(folder_format(folder))


def _preferred(listings: Sequence[Path]) -> list[Path]:
    """Prefer cuts, then supervisions, since Lhotse's folders list one corpus several times."""
    for word in ("cuts", "supervisions"):
        if chosen := [path for path in listings if word in path.name]:
            return chosen
    return list(listings)


def _by_split(paths: Sequence[Path]) -> dict[str | None, list[Path]]:
    parts: dict[str | None, list[Path]] = {}
    for split in SPLITS:
        named = [path for path in paths if split_named(path.name) == split]
        exact = [path for path in named if plain_name(path).rsplit(".", 1)[0] in _SPLIT_WORDS]
        if named:
            parts[split] = exact if named[0].is_file() and exact else named
    return parts


def _is_kaldi(folder: Path) -> bool:
    return (folder / "wav.scp").exists() or (folder / "feats.scp").exists()


def _has_word_lists(folder: Path) -> bool:
    return any((folder / name).exists() for name in WORD_LISTS.values())


def folder_format(folder: Path) -> str | None:
    if _is_kaldi(folder):
        return "kaldi"
    if any(any(folder.glob(pattern)) for pattern in TRANSCRIPT_PATTERNS):
        return "librispeech"
    words = word_folders(folder)
    if _has_word_lists(folder) or (
        len(words) > 1 and all(_wordlike(word) and _only_audio(word) for word in words)
    ):
        return "word_folders"
    return None


def _only_audio(folder: Path) -> bool:
    """Whether a folder holds clips and nothing else. Other files may be their real transcripts."""
    return 0 < len(audio_files(folder)) == len(visible(folder))


def locate(path: Path, split: str, stated: str | None) -> Path:
    """Return the one file or folder that holds `split`, or the whole of an undivided corpus."""
    parts = find_parts(path, stated)
    candidates = parts.get(None) or parts.get(split, [])
    if len(candidates) != 1:
        found = candidates or [one for paths in parts.values() for one in paths]
        names = ", ".join(str(one.relative_to(path)) for one in found)
        problem = "several could be" if candidates else "none is named as"
        raise InputError(
            f"{path}: of {names}, {problem} the {split} part. Name the one you mean, or a list."
        )
    if None not in parts and candidates[0].is_dir():
        return locate(candidates[0], split, stated)
    return candidates[0]

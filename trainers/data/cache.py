"""Features computed once per corpus, and memory-mapped by every trial."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import joblib
import numpy as np
import platformdirs

from search_space.inputs.errors import InputError
from search_space.specs.frontend import Frontend
from search_space.storage import digest, replacing, write_text
from trainers.corpora.audio import read_audio
from trainers.corpora.utterance import Utterance
from trainers.data.features import compute_features

_VERSION = 1  # Raise it when the features or the files' layout change.

Progress = Callable[[int, int], None]  # Utterances done, and their total.


def default_cache_dir() -> Path:
    chosen = os.environ.get("BRANCHSWEEP_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("branchsweep")


@dataclass(frozen=True, slots=True)
class Cached:
    """Where one utterance's features are. Small enough to send to a worker."""

    file: Path
    start: int
    steps: int
    size: int
    seconds: float
    checksum: str  # Of the audio file, so that moved data can be told from changed data.

    def load(self) -> np.ndarray:
        """(steps, size), read-only."""
        if not self.steps:
            return np.zeros((0, self.size), np.float32)
        return _mapped(self.file).reshape(-1, self.size)[self.start : self.start + self.steps]


@lru_cache(maxsize=256)
def _mapped(file: Path) -> np.ndarray:
    return np.asarray(np.memmap(file, dtype=np.float32, mode="r"))


def cache_features(
    utterances: Sequence[Utterance], frontend: Frontend, folder: Path, progress: Progress
) -> list[Cached]:
    """Return each utterance's features, computing them only if the cache lacks them."""
    settings = frontend.model_dump(exclude={"normalization"})
    key = digest([_VERSION, settings, [_identify(utterance) for utterance in utterances]], 24)
    values, index = folder / f"{key}.f32", folder / f"{key}.json"
    if not (index.exists() and values.exists()):
        rows, start = [], 0
        with replacing(values) as scratch, scratch.open("wb") as file:
            for features, seconds, checksum in _extract(utterances, frontend):
                file.write(features.tobytes())
                rows.append([start, len(features), frontend.size, seconds, checksum])
                start += len(features)
                progress(len(rows), len(utterances))
        write_text(index, json.dumps(rows))
    return [Cached(values, *row) for row in json.loads(index.read_bytes())]


def _identify(utterance: Utterance) -> list[object]:
    try:
        stat = utterance.audio.stat()
    except OSError as error:
        raise InputError(f"{utterance.origin}: {utterance.audio}: {error.strerror}") from error
    span = utterance.offset_seconds, utterance.duration_seconds
    return [str(utterance.audio), stat.st_size, stat.st_mtime_ns, *span]


def _extract(
    utterances: Sequence[Utterance], frontend: Frontend
) -> Iterator[tuple[np.ndarray, float, str]]:
    @cache
    def checksum(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def extract(utterance: Utterance) -> tuple[np.ndarray, float, str]:
        span = utterance.offset_seconds, utterance.duration_seconds
        try:
            samples = read_audio(utterance.audio, frontend.sample_rate, *span)
        except InputError as error:
            raise InputError(f"{utterance.origin}: {error}") from None
        features = compute_features(samples, frontend).numpy()
        return features, len(samples) / frontend.sample_rate, checksum(utterance.audio)

    pool = joblib.Parallel(n_jobs=-1, backend="threading", return_as="generator")
    return pool(map(joblib.delayed(extract), utterances))

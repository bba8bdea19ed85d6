"""Features computed once per utterance, and memory-mapped by every trial."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from branchsweep_base.storage import digest
from search_space.specs.frontend import Frontend
from trainers.corpora.recordings import checksum
from trainers.corpora.utterance import Problem, RowError, Utterance
from trainers.data.clips import Clip
from trainers.data.features import compute_features
from trainers.data.parallel import Progress, decode_each
from trainers.data.store import ShardedCache


@dataclass(frozen=True, slots=True)
class CachedArray:
    """Where one utterance's features are. Small enough to send to a worker."""

    file: Path
    start_byte: int
    steps: int
    size: int
    seconds: float
    checksum: str  # Of the recording, so that moved data can be told from changed data.

    def part(self, start: float, end: float) -> "CachedArray":
        """Return the steps from `start` to `end`, which are fractions of the whole."""
        first, last = round(start * self.steps), round(end * self.steps)
        start_byte, seconds = self.start_byte + 4 * self.size * first, (end - start) * self.seconds
        return replace(self, start_byte=start_byte, steps=last - first, seconds=seconds)

    def load(self) -> np.ndarray:
        """Return the features (steps, size), read-only."""
        if not self.steps:
            return np.zeros((0, self.size), np.float32)
        return np.ndarray((self.steps, self.size), np.float32, _mapped(self.file), self.start_byte)


@lru_cache(maxsize=128)  # Each holds a file descriptor.
def _mapped(file: Path) -> np.memmap:
    try:
        return np.memmap(file, mode="r")
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"{file}: gone from the cache. Run again to restore it. On several machines, "
            "data.cache_dir must be a folder that they share."
        ) from error


def cache_features(
    clips: Sequence[Clip], frontend: Frontend, folder: Path, progress: Progress
) -> list[CachedArray | Problem]:
    """Return each clip's features, computing only those that the cache lacks."""
    # Features of audio that needs transcoding may have been cached from a part of it.
    keys = [
        digest([clip.stamp, clip.utterance.excerpt, *["whole"] * clip.header.is_transcoded], 24)
        for clip in clips
    ]
    utterances = {key: clip.utterance for key, clip in zip(keys, clips, strict=True)}
    shards = ShardedCache(
        folder, "features", frontend.model_dump(exclude={"normalization"}), utterances
    )
    errors: dict[str, RowError] = {}
    checksum_once = cache(checksum)

    def extract(row: Utterance, samples: np.ndarray) -> tuple[list[Any], bytes]:
        features = compute_features(torch.from_numpy(samples), frontend).numpy()
        seconds = len(samples) / frontend.sample_rate
        return [*features.shape, seconds, checksum_once(row.recording)], features.tobytes()

    def compute(missing: Sequence[str]) -> Iterator[tuple[str, list[Any], bytes]]:
        rows, num_cached = [utterances[key] for key in missing], len(utterances) - len(missing)
        with closing(decode_each(rows, frontend.sample_rate, extract)) as results:
            for done, (index, result) in enumerate(results, start=num_cached + 1):
                if isinstance(result, RowError):
                    errors[missing[index]] = result
                else:
                    yield missing[index], *result
                progress(done, len(utterances))

    if shards.missing:
        progress(len(shards.entries), len(utterances))
        with shards.locked(), _one_thread_per_transform():
            shards.add(compute(shards.missing))
    return [
        errors[key].at(clip.utterance.origin)
        if key in errors
        else CachedArray(shards.entries[key][0], *shards.entries[key][1])
        for key, clip in zip(keys, clips, strict=True)
    ]


@contextmanager
def _one_thread_per_transform() -> Iterator[None]:
    """Limit torch to one thread. Every core already has an utterance, so more would contend."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)

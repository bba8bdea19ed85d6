"""Checking utterances against their audio's headers, before any of it is decoded."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainers.corpora.recordings import MAX_CLIP_SECONDS, Header, clip_seconds, read_header, stamp
from trainers.corpora.utterance import Problem, Recording, RowError, Utterance, counted
from trainers.data.parallel import Progress, decode_each, in_parallel
from trainers.data.store import ShardedCache

_HEADERS_VERSION = 2  # The first took a stated length on trust.


@dataclass(frozen=True, slots=True)
class Clip:
    """An utterance whose recording exists, and is long enough."""

    utterance: Utterance
    header: Header
    seconds: float
    stamp: str

    def at_speed(self, factor: float) -> "Clip":
        """Return a copy played `factor` times as fast, on top of any speed from the corpus."""
        row = replace(self.utterance, speed=self.utterance.speed * factor)
        return replace(self, utterance=row, seconds=self.seconds / factor)


def check_clips(
    utterances: Sequence[Utterance],
    cache_dir: Path | None,
    progress: Progress,
    longest: float = MAX_CLIP_SECONDS,
) -> tuple[list[Clip], list[Problem]]:
    """Check utterances against their audio's headers, and return the good clips and problems.

    Headers are cached, unless `cache_dir` is None, since reading a command's header runs it.
    """
    stamps: dict[Recording, str] = {}
    errors: dict[Recording, RowError] = {}
    for recording in dict.fromkeys(row.recording for row in utterances):
        try:
            stamps[recording] = stamp(recording)
        except RowError as error:
            errors[recording] = error.with_traceback(None)
    recordings = {key: recording for recording, key in stamps.items()}

    def attempt(key: str) -> Header | None:
        try:
            return read_header(recordings[key])
        except RowError as error:
            errors[recordings[key]] = error
            return None

    def read(keys: Collection[str]) -> Iterator[tuple[str, list[Any], bytes]]:
        for done, (key, header) in enumerate(zip(keys, in_parallel(attempt, keys), strict=True), 1):
            if header:
                yield key, list(header), b""
            progress(done, len(keys))

    if cache_dir is None:
        headers = {key: Header(*facts) for key, facts, _ in read(recordings)}
    else:
        shards = ShardedCache(cache_dir, "headers", _HEADERS_VERSION, recordings)
        if shards.missing:
            with shards.locked():
                shards.add(read(shards.missing))
        headers = {key: Header(*row[1:]) for key, (_, row) in shards.entries.items()}

    clips, problems = [], []
    for row in utterances:
        if failure := errors.get(row.recording):
            problems.append(failure.at(row.origin))
            continue
        key = stamps[row.recording]
        try:
            if not headers[key].frames:
                raise RowError("unreadable audio", f"{row.recording}: holds no samples")
            clips.append(Clip(row, headers[key], clip_seconds(row, headers[key], longest), key))
        except RowError as error:
            problems.append(error.at(row.origin))
    return clips, problems


def check_samples(clips: Sequence[Clip], progress: Progress) -> tuple[list[Clip], list[Problem]]:
    """Decode every clip, to find damage that headers do not show."""
    problems = {}
    results = decode_each([clip.utterance for clip in clips], None, lambda row, samples: None)
    for done, (index, error) in enumerate(results, start=1):
        if error:
            problems[index] = error.at(clips[index].utterance.origin)
        progress(done, len(clips))
    return [clip for i, clip in enumerate(clips) if i not in problems], list(problems.values())


def describe_audio(clips: Sequence[Clip], sample_rates: Collection[int]) -> list[str]:
    """Say what is done to the audio before it reaches front ends of these rates."""
    notes = []
    rates = Counter(clip.header.rate for clip in clips)
    for target in sorted(sample_rates):
        others = [f"{rates[rate]:,} from {rate:,} Hz" for rate in sorted(rates) if rate != target]
        if others:
            number = counted(len(clips) - rates[target], "utterance")
            notes.append(f"Resampled {number} to {target:,} Hz: {', '.join(others)}.")
    channels = Counter(clip.utterance.channel for clip in clips if clip.header.channels > 1)
    for channel, count in channels.items():
        number = counted(count, "utterance")
        notes.append(
            f"Mixed {number} down to one channel; data.channel picks one instead."
            if channel is None
            else f"Took channel {channel} of {number}."
        )
    return notes

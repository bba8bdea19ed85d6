"""Opening recordings and decoding parts of them. No torch, so a corpus is inspected quickly."""

import hashlib
import io
import math
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr

from branchsweep_base.storage import digest
from trainers.corpora.headers import END_TOLERANCE_SECONDS, find_misstated, find_unreadable
from trainers.corpora.packs import read_packed
from trainers.corpora.scratch import Scratch
from trainers.corpora.transcoding import Undecodable, transcode
from trainers.corpora.utterance import Recording, RowError, Utterance, counted

MAX_CLIP_SECONDS = 600
_BLOCK_SECONDS = 10

# libsndfile reads what is left of a WAV file that was cut off, and says so only in its log.
_CUT_OFF = re.compile(r"^data\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_STREAMED_BYTES = 0x7FFF0000  # A length beyond this is a writer's stand-in for "unknown".


class Header(NamedTuple):
    rate: int
    channels: int
    frames: int
    is_transcoded: bool = False

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


def is_file(path: Path) -> bool:
    """Whether a file exists. Unlike `Path.is_file`, this accepts text too long to be a path."""
    return os.path.isfile(path)  # noqa: PTH113


@contextmanager
def _as_row_errors(recording: Recording) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise RowError("unreadable audio", f"{recording}: not readable ({reason})") from error
    except Undecodable as error:
        raise RowError("unreadable audio", f"{recording}: {error}") from error
    except OSError as error:
        raise RowError("unreadable audio", f"{recording}: {error.strerror or error}") from error


def _file_of(recording: Recording) -> Path:
    if not is_file(recording.path):
        raise RowError("missing audio", f"{recording.path}: no such audio file")
    return recording.path


def _archive_entry(recording: Recording) -> bytes:
    """Read one recording's bytes from an archive.

    Kaldi stores plain WAV. ESPnet stores any encoding after `AUDIO` and a length.
    """
    with _file_of(recording).open("rb") as file:
        size, start = os.fstat(file.fileno()).st_size, recording.archive_offset or 0
        file.seek(min(start, size))
        head = file.read(16)
        if head.startswith(b"RIFF"):
            length = 8 + int.from_bytes(head[4:8], "little")
        elif head.startswith(b"AUDIO") and len(head) > 5:
            start, length = start + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
        else:
            raise RowError("unreadable audio", f"{recording}: no audio starts at this offset")
        if start + length > size:
            raise RowError("unreadable audio", f"{recording}: the archive is cut off")
        file.seek(start)
        return file.read(length)


def _command_output(recording: Recording) -> bytes:
    done = subprocess.run(
        str(recording.command),
        shell=True,
        cwd=recording.path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RowError("unreadable audio", f"{recording} ended with {done.returncode}: {reason}")
    return done.stdout


def _content(recording: Recording) -> bytes | None:
    """Return the encoded audio of a recording that is not a file of its own."""
    if recording.command:
        return _command_output(recording)
    if recording.packed:
        return read_packed(recording)
    return None if recording.archive_offset is None else _archive_entry(recording)


def _transcoded(content: bytes | Path) -> Scratch | None:
    """Decode audio in full, if libsndfile cannot read it or would misjudge its length."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        try:
            with soundfile.SoundFile(content if isinstance(content, Path) else source) as file:
                parts = find_misstated(source, file)
        except soundfile.LibsndfileError:
            if not (parts := find_unreadable(source)):
                raise
        return parts and transcode(*parts)


@lru_cache(maxsize=4)  # A long recording is opened again for each of its segments.
def _transcoded_file(path: Path, size: int, modified: int) -> Scratch | None:
    return _transcoded(path)


@contextmanager
def open_recording(recording: Recording) -> Iterator[soundfile.SoundFile]:
    with _as_row_errors(recording):
        source: Path | BinaryIO
        if (content := _content(recording)) is not None:
            source, scratch = io.BytesIO(content), _transcoded(content)
        else:
            source = _file_of(recording)
            if source.suffix.lower() == ".raw":
                raise RowError("unreadable audio", f"{recording}: raw samples state no rate")
            status = source.stat()
            scratch = _transcoded_file(source, status.st_size, status.st_mtime_ns)
        file = soundfile.SoundFile(scratch.reader() if scratch else source)
    with file:
        cut = None if recording.command else _CUT_OFF.search(file.extra_info)
        if cut and int(cut[1]) < _STREAMED_BYTES:
            lost = (int(cut[1]) / max(1, int(cut[2])) - 1) * max(1, file.frames) / file.samplerate
            if lost > END_TOLERANCE_SECONDS:
                reason = f"cut off after {int(cut[2]):,} of {int(cut[1]):,} bytes"
                raise RowError("unreadable audio", f"{recording}: {reason}")
        yield file


def read_header(recording: Recording) -> Header:
    with open_recording(recording) as file:
        return Header(file.samplerate, file.channels, file.frames, file.format == "W64")


def clip_seconds(utterance: Utterance, header: Header, longest: float = MAX_CLIP_SECONDS) -> float:
    """Return how long an utterance lasts, after checking that its recording can supply it."""
    start, duration, channel, speed = utterance.excerpt
    end = max(start, header.seconds) if duration is None else start + duration
    if channel is not None and channel >= header.channels:
        reason = f"has {counted(header.channels, 'channel')}, so no channel {channel}"
        raise RowError("missing channel", f"{utterance.recording}: {reason}")
    if (start and start >= header.seconds) or end > header.seconds + END_TOLERANCE_SECONDS:
        reason = f"lasts {header.seconds:.2f} s, but the span needs {end:.2f} s"
        raise RowError("span past the end", f"{utterance.recording}: {reason}")
    seconds = (min(end, header.seconds) - start) / speed
    if seconds > longest:
        reason = f"the clip lasts {seconds:,.0f} s, and the limit is {longest:g} s"
        raise RowError("clip too long", f"{utterance.recording}: {reason}")
    return seconds


def decode(file: soundfile.SoundFile, utterance: Utterance, sample_rate: int | None) -> np.ndarray:
    """Return (samples,) of one channel or the mean of all, at `sample_rate` if one is given."""
    rate = file.samplerate * utterance.speed
    clip_seconds(utterance, Header(file.samplerate, file.channels, file.frames))
    samples = np.concatenate([np.zeros(0, np.float32), *_read(file, utterance, MAX_CLIP_SECONDS)])
    if sample_rate in (None, rate) or not len(samples):
        return samples
    return soxr.resample(samples, rate, sample_rate)


def decode_blocks(
    file: soundfile.SoundFile, utterance: Utterance, sample_rate: int
) -> Iterator[np.ndarray]:
    """Decode an utterance of any length, a few seconds at a time."""
    blocks, rate = _read(file, utterance, _BLOCK_SECONDS), file.samplerate * utterance.speed
    if rate == sample_rate:
        yield from blocks
    else:
        resampler = soxr.ResampleStream(rate, sample_rate, 1)
        yield from map(resampler.resample_chunk, blocks)
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _read(file: soundfile.SoundFile, row: Utterance, block_seconds: int) -> Iterator[np.ndarray]:
    rate, recording, done = file.samplerate, row.recording, 0
    seconds = clip_seconds(row, Header(rate, file.channels, file.frames), math.inf) * row.speed
    start, wanted = round(row.offset_seconds * rate), round(seconds * rate)
    channel = 0 if file.channels == 1 else row.channel
    with _as_row_errors(recording):
        if file.seekable():
            file.seek(start)
        else:  # Telephone codecs such as GSM.
            file.read(start, "int16")
        while len(block := file.read(min(wanted - done, block_seconds * rate), "float32", True)):
            samples = block.mean(axis=1) if channel is None else block[:, channel].copy()
            if not np.isfinite(samples).all():
                raise RowError(
                    "unreadable audio", f"{recording}: holds samples that are not finite"
                )
            done += len(samples)
            yield samples
    if done / rate < seconds - END_TOLERANCE_SECONDS:
        reason = f"decodes to {done / rate:.2f} s of the {seconds:.2f} s that it states"
        raise RowError("unreadable audio", f"{recording}: {reason}")


def _files_named(recording: Recording) -> dict[str, Path]:
    paths = {word: recording.path / word.strip("'\"") for word in str(recording.command).split()}
    return {word: path for word, path in paths.items() if is_file(path)}


def stamp(recording: Recording) -> str:
    """Hash a recording's path, size and modification time, without reading it."""
    with _as_row_errors(recording):
        files = _files_named(recording).values() if recording.command else [_file_of(recording)]
        times = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    place = recording[1:] if recording.packed else recording[1:-1]
    return digest([str(recording.path), *place, times], 24)


def checksum(recording: Recording) -> str:
    """Hash a recording's content. For a command, hash its words and the files that it names."""
    with _as_row_errors(recording):
        if recording.command:
            sums = {word: checksum(Recording(at)) for word, at in _files_named(recording).items()}
            return digest([sums.get(word, word) for word in recording.command.split()], 16)
        if (content := _content(recording)) is not None:
            return hashlib.sha256(content).hexdigest()[:16]
        with recording.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

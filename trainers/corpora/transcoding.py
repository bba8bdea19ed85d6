"""Decoding with FFmpeg, through PyAV, what libsndfile cannot read or reads wrongly."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, BinaryIO

import soundfile

from trainers.corpora.scratch import Scratch

if TYPE_CHECKING:
    import av

# No playlist, which could name other files or addresses.
_CONTAINERS = "mov,matroska,aac,amr,asf,caf,mp3,ogg,flac,wav"
_STATE_THEIR_LENGTH = ("mov", "matroska")
_TOLERANCE_SECONDS = 0.25


class Undecodable(Exception):
    """Audio cannot be read whole. The message says why."""


@contextmanager
def _opened(source: BinaryIO, options: dict[str, str] | None = None) -> Iterator[Any]:
    import av  # Slow to load, and most corpora never need it.

    source.seek(0)
    limits = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        with av.open(
            source, "r", options=limits | (options or {}), metadata_errors="replace"
        ) as file:
            if not file.streams.audio:
                raise Undecodable("it has no audio stream")
            yield file
    except av.FFmpegError as error:
        source.seek(4)
        if source.read(4) == b"ftyp" and b"moov" not in source.read():
            raise Undecodable("an MP4 without its index, so it is cut off or unfinished") from None
        raise Undecodable(f"not readable ({error.strerror})") from None


def mp3_length(source: BinaryIO) -> tuple[float, int]:
    """Return the seconds in all frames, without decoding them, and the place of the first."""
    with _opened(source) as file:
        stream, ticks, first = file.streams.audio[0], 0, None
        for packet in file.demux(stream):
            ticks, first = ticks + (packet.duration or 0), packet.pos if first is None else first
        return float(ticks * stream.time_base), first or 0


def _frames(source: BinaryIO, options: dict[str, str] | None) -> "Iterator[av.AudioFrame]":
    import av

    with _opened(source, options) as file:
        stream, end = file.streams.audio[0], 0.0
        for packet in file.demux(stream):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                # Joined MP3s have the tags of one before the frames of the next.
                if not any(tag in bytes(packet) for tag in (b"ID3", b"TAG")):
                    raise Undecodable(f"damaged after {end:.2f} s") from None
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * stream.time_base)
        stated = (file.duration or 0) / av.time_base if len(file.streams) == 1 else 0
        stated = float(stream.duration * stream.time_base) if stream.duration else stated
        if file.format.name.startswith(_STATE_THEIR_LENGTH) and stated > end + _TOLERANCE_SECONDS:
            raise Undecodable(f"cut off after {end:.2f} s of the {stated:.2f} s that it states")


def transcode(sources: Sequence[BinaryIO], options: dict[str, str] | None = None) -> Scratch:
    """Decode files end to end into one that libsndfile reads, at the first's rate and channels."""
    import av

    scratch, target, sound = Scratch(), dict[str, Any](), None
    frames = chain.from_iterable(_frames(source, options) for source in sources)
    with ExitStack() as stack:
        for _, run in groupby(frames, lambda one: (one.rate, one.layout.name, one.format.name)):
            first = next(run)
            if sound is None:
                target = {"layout": first.layout, "rate": first.rate}
                shape = first.rate, first.layout.nb_channels
                sound = soundfile.SoundFile(scratch.file, "w", *shape, "FLOAT", format="W64")
                stack.enter_context(sound)
            resampler = av.AudioResampler("flt", **target)
            for frame in chain([first], run, [None]):
                if frame:
                    frame.pts = None
                for block in resampler.resample(frame):
                    sound.write(block.to_ndarray().reshape(-1, sound.channels))
    if sound is None:
        raise Undecodable("holds no samples")
    return scratch

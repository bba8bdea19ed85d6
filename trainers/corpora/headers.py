"""Finding audio whose header misstates its length, which libsndfile would take at its word."""

import io
import os
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import soundfile

from trainers.corpora.transcoding import Undecodable, mp3_length

# Manifests round their durations, and codecs disagree on a file's length by a frame or two.
END_TOLERANCE_SECONDS = 0.1
_TAIL_BYTES = 70_000  # More than an Ogg page, or a usual FLAC frame.
_OGG_START, _FLAC_START = rb"OggS\x00\x02", rb"fLaC[\x00\x80]\x00\x00\x22"
_WAV_START = rb"(?s)RIFF....WAVE"
_MP4_START, _WEBM_START = rb"(?s)\x00\x00\x00.ftyp", rb"(?s)\x1a\x45\xdf\xa3.{1,8}\x42\x86"
_SEARCHED_BYTES = 16_000_000  # For a second header. More would slow the listing of a corpus.
_FLAC_FRAME = re.compile(rb"(?=\xff[\xf8\xf9])")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")


class Parts(NamedTuple):
    """The whole files that were joined into one, each to be decoded to its last sample."""

    sources: list[BinaryIO]
    options: dict[str, str] | None = None  # For FFmpeg.


def find_misstated(source: BinaryIO, file: soundfile.SoundFile) -> Parts | None:
    """Return what to decode in place of a file that holds other than libsndfile says."""
    check = _CHECKS.get(file.format)
    return check(source, file) if check else None


def find_unreadable(source: BinaryIO) -> Parts | None:
    """Return what FFmpeg should try of a file that libsndfile refuses."""
    head = _read(source, 0, 16)
    if head.startswith(b"NIST"):  # Shortened SPHERE, for which libsndfile has the clearer message.
        return None
    for start in _WAV_START, _MP4_START, _WEBM_START:
        if re.match(start, head) and (start == _WAV_START or _starts_again(source, start)):
            return Parts(_split(source, start))
    return Parts([source])


def _read(source: BinaryIO, start: int, size: int = -1) -> bytes:
    end = source.seek(0, os.SEEK_END)
    source.seek(max(0, end + start) if start < 0 else start)
    return source.read(size)


def _starts_again(source: BinaryIO, start: bytes) -> bool:
    return len(re.findall(start, _read(source, 0, _SEARCHED_BYTES))) > 1


def _split(source: BinaryIO, start: bytes) -> list[BinaryIO]:
    content = _read(source, 0)
    places = [0, *[found.start() for found in re.finditer(start, content)][1:], len(content)]
    return [io.BytesIO(content[first:last]) for first, last in pairwise(places)]


def _mp3(source: BinaryIO, file: soundfile.SoundFile) -> Parts | None:
    """Without a Xing header, libsndfile guesses the length from the first frame's bit rate."""
    stated, (seconds, first_frame) = file.frames / file.samplerate, mp3_length(source)
    has_count = re.search(
        rb"Xing|Info|VBRI", _read(source, max(0, first_frame - 1500), min(first_frame, 1500))
    )
    if has_count and stated > seconds + END_TOLERANCE_SECONDS:
        raise Undecodable(f"cut off after {seconds:.2f} s of the {stated:.2f} s that it states")
    # The frames include the encoder's delay and padding, which are up to three frames.
    slack = 3 * 1152 / file.samplerate if has_count else 0.03
    return Parts([source]) if abs(stated - seconds) > slack else None


def _ogg(source: BinaryIO, file: soundfile.SoundFile) -> Parts | None:
    """libsndfile reads only the first of joined streams. Most have their own serial numbers."""
    first, tail = _read(source, 0, 18), _read(source, -_TAIL_BYTES)
    last = tail.rfind(b"OggS\x00")
    if tail[last + 14 : last + 18] == first[14:] and not _starts_again(source, re.escape(first)):
        return None
    return Parts(_split(source, _OGG_START))


def _flac(source: BinaryIO, file: soundfile.SoundFile) -> Parts | None:
    """A FLAC that was written to a pipe states no length. Its last frame's number tells it."""
    head = _read(source, 0, 12)
    if not re.match(_FLAC_START, head):
        return None
    block = int.from_bytes(head[10:12])
    starts = list(_flac_frame_starts(_read(source, -_TAIL_BYTES), block))
    ends_as_stated = any(start < file.frames <= start + block for start in starts[-2:])
    if ends_as_stated and not _starts_again(source, _FLAC_START):
        return None
    parts, is_unknown = _split(source, _FLAC_START), not 0 < file.frames < 2**36
    is_longer = bool(starts) and starts[-1] >= file.frames
    return Parts(parts) if len(parts) > 1 or is_unknown or is_longer else None


def _flac_frame_starts(tail: bytes, block: int) -> Iterator[int]:
    """Yield the first sample of each frame whose header has the right checksum (RFC 9639)."""
    for found in _FLAC_FRAME.finditer(tail):
        header = tail[found.start() : found.start() + 16].ljust(16, b"\0")
        ones = 8 - (header[4] ^ 0xFF).bit_length()  # The number is coded as in UTF-8.
        number, end = header[4] & (0x7F >> ones), 4 + min(max(1, ones), 7)
        for byte in header[5:end]:
            number = number << 6 | byte & 0x3F
        end += {6: 1, 7: 2}.get(header[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(header[2] & 15, 0)
        if _crc8(header[:end]) == header[end]:
            yield number if header[1] & 1 else number * block


def _crc8(data: bytes) -> int:
    remainder = 0
    for byte in data:
        remainder ^= byte
        for _ in range(8):
            remainder = (remainder << 1 ^ (0x107 if remainder & 0x80 else 0)) & 0xFF
    return remainder


def _wav(source: BinaryIO, file: soundfile.SoundFile) -> Parts | None:
    """A recorder that is stopped leaves too small a size, and samples where a chunk should be."""
    size, place, has_data = source.seek(0, os.SEEK_END), 12, False
    if _read(source, 0, 4) != b"RIFF":
        return None
    while place + 8 <= size:
        head = _read(source, place, 8)
        length = int.from_bytes(head[4:], "little")
        if has_data and head.startswith(b"RIFF"):
            return Parts(_split(source, _WAV_START))
        if has_data and not (_CHUNK_NAME.match(head) and place + 8 + length <= size + 1):
            rest = _read(source, place)
            is_tag = rest.lstrip(b"\0").startswith((b"ID3", b"TAG"))
            is_brief = len(rest.strip(b"\0")) < END_TOLERANCE_SECONDS * file.samplerate
            return None if is_tag or is_brief else Parts([source], {"ignore_length": "1"})
        has_data |= head.startswith(b"data")
        place += 8 + length + length % 2
    return None


_CHECKS: dict[str, Callable[[BinaryIO, soundfile.SoundFile], Parts | None]] = {
    "MP3": _mp3,
    "OGG": _ogg,
    "FLAC": _flac,
    "WAV": _wav,
    "WAVEX": _wav,
}

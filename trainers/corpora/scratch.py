"""Decoded or unpacked data in a temporary file, which the system removes however we end."""

import io
import mmap
import tempfile
from typing import BinaryIO, cast


class _Mapped(mmap.mmap):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:  # type: ignore[override]
        """Stop at either end. libsndfile seeks past the last chunk, which mmap would refuse."""
        place = offset + (0, self.tell(), len(self))[whence]
        super().seek(min(max(0, place), len(self)))
        return self.tell()


class Scratch:
    """A file without a name. Once it is written, any number of threads can read it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def reader(self) -> BinaryIO:
        """Return a reader with a position of its own."""
        self.file.flush()
        if not self.file.seek(0, io.SEEK_END):
            return io.BytesIO()
        return cast(BinaryIO, _Mapped(self.file.fileno(), 0, access=mmap.ACCESS_READ))

    def __del__(self) -> None:
        self.file.close()

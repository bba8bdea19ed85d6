"""Decoded or unpacked data in a temporary file, which the system removes however we end."""

import io
import mmap
import tempfile
from typing import BinaryIO, cast


class Scratch:
    """A file without a name. Once it is written, any number of threads can read it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def reader(self) -> BinaryIO:
        """Return a reader with a position of its own."""
        self.file.flush()
        if not self.file.seek(0, io.SEEK_END):
            return io.BytesIO()
        return cast(BinaryIO, mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ))

    def __del__(self) -> None:
        self.file.close()

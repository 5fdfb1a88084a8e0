"""A file that stays the one that was opened, whatever later happens to its path."""

import math
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

import mpsx
from mpsx._interop.host import HostArray
from mpsx.formats._files import reading

LFS_POINTER = b"version https://git-lfs"
# A process on macOS may have only 256 files open.
MOST_HELD_FILES = 64
# macOS refuses to read 2 GiB in one call.
MOST_BYTES_AT_ONCE = 1 << 30


def version_of(file: FileIO) -> tuple[int, int, int]:
    """Writing to the file changes this. Renaming or deleting it does not."""
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class OpenFile:
    """Gives the bytes that the file had when it was opened, or raises.

    A file that is `held` open outlives a new file at its path. Any other is opened for each read.
    """

    def __init__(self, path: Path, held: bool = True) -> None:
        self.path = path
        self._map: mmap.mmap | None = None
        with reading(path):
            file = FileIO(path)
            close = weakref.finalize(self, file.close)
            self._file = file if held else None
            self._version = version_of(file)
            self.size = self._version[1]
            # Enough to tell the format.
            self.first_bytes = os.pread(file.fileno(), len(LFS_POINTER), 0)
            if not held:
                close()
            if self.first_bytes == LFS_POINTER:
                raise mpsx.InvalidValueError(
                    "it is a Git LFS pointer, not the weights; run `git lfs pull`"
                )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None, "_map": None}

    @contextmanager
    def unchanged(self) -> Iterator[FileIO]:
        """The file, with a check before and after its use that nothing has written to it."""
        file = self._file or FileIO(self.path)
        try:
            self._require(version_of(file) == self._version)
            yield file
            self._require(version_of(file) == self._version)
        finally:
            if file is not self._file:
                file.close()

    def _require(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise mpsx.InvalidValueError(
                f"{self.path.name} has changed since it was opened; open it again"
            )

    def read(self, offset: int, count: int) -> HostArray:
        """A copy of some bytes. Unlike a map, it cannot crash if the file is cut off meanwhile."""
        if offset + count > self.size:
            raise mpsx.InvalidValueError(f"cut off or damaged: it ends at byte {self.size}")
        data, done = np.empty(count, np.uint8), 0
        with self.unchanged() as file:
            while done < count:
                part = data[done : done + MOST_BYTES_AT_ONCE]
                length = os.preadv(file.fileno(), [part.data], offset + done)
                self._require(length > 0)
                done += length
        return data

    def array(
        self, offset: int, dtype: np.dtype[Any], shape: Sequence[int], mapped: bool
    ) -> HostArray:
        """A copy, or with `mapped` a read-only view of the file."""
        count = math.prod(shape)
        if not mapped:
            data = self.read(offset, count * dtype.itemsize)
            return data.view(dtype).reshape(shape)
        with self.unchanged() as file:
            if self._map is None:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(self._map, dtype, count, offset).reshape(shape)


def open_all(paths: Sequence[Path]) -> list[OpenFile]:
    return [OpenFile(path, held=index < MOST_HELD_FILES) for index, path in enumerate(paths)]

"""Changes a large HDF5 file without copying it, so that a failure leaves it as it was.

HDF5 has no journal, and a write that stops midway can spoil the whole file. But nearly all that it
adds lies past the old end, where nothing refers to it yet. So that goes to disk at once, and the
few small changes to existing bytes are held back until everything else is safely there.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from streamsketch.core.errors import InputError

_INDEXES = (b"TREE", b"SNOD")


@contextmanager
def transaction(path: Path) -> Iterator[io.RawIOBase]:
    """Yield the file, open for reading and writing. The changes count only if the block ends well."""
    with open(path, "r+b", buffering=0) as file:
        _lock(file)
        pending = _PendingFile(file)
        try:
            yield pending
            pending.commit()
        except BaseException:
            pending.roll_back()
            if pending.failure:
                raise pending.failure from None
            raise


def _lock(file: io.FileIO) -> None:
    """Take the lock that HDF5 takes, where the system has one."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"{file.name!s} is open elsewhere, perhaps as a backed AnnData. Close it first."
                ) from None


class _PendingFile(io.RawIOBase):
    def __init__(self, file: io.FileIO) -> None:
        self._file, self._end = file, file.seek(0, os.SEEK_END)
        self._position, self._size = 0, self._end
        self._held: list[tuple[int, bytes]] = []
        self._undo: list[tuple[int, bytes]] = []
        self.failure: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, out: Any) -> int:
        memoryview(out)[:] = self._current(self._position, len(out))
        self._position += len(out)
        return len(out)

    def write(self, data: Any) -> int:
        data, start = memoryview(data), self._position
        if old := data[: max(self._end - start, 0)]:
            self._held.append((start, bytes(old)))
        try:
            self._put(start + len(old), data[len(old) :])
        except OSError as error:  # kept for later: HDF5 cannot close a file after a failed write
            self.failure = error
        self._position += len(data)
        self._size = max(self._size, self._position)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def commit(self) -> None:
        if self.failure:
            raise self.failure
        self._file.truncate(max(self._size, self._end))
        os.fsync(self._file.fileno())
        self._undo = [(start, self._get(start, len(patch))) for start, patch in self._held]
        final = [(start, self._current(start, len(patch))) for start, patch in sorted(self._held)]
        # What is referred to goes first: the header with the new end, then names, then their indexes.
        for start, patch in sorted(final, key=lambda item: item[1][:4] in _INDEXES):
            self._put(start, patch)
        os.fsync(self._file.fileno())

    def roll_back(self) -> None:
        for start, original in self._undo:
            self._put(start, original)
        self._file.truncate(self._end)

    def _current(self, start: int, size: int) -> bytearray:
        data = bytearray(self._get(start, size))
        for place, patch in self._held:
            low, high = max(start, place), min(start + size, place + len(patch))
            if low < high:
                data[low - start : high - start] = patch[low - place : high - place]
        return data

    def _get(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size).ljust(size, b"\0")

    def _put(self, start: int, data: Any) -> None:
        self._file.seek(start)
        while data:
            data = data[self._file.write(data) :]

"""Files on this machine, read into the caller's memory without the GIL."""

import glob
import os
from collections.abc import Iterator, Sequence
from typing import IO

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.stores.base import BYTE, Blob, DamageError, Extent, Fetcher, Location, clip, join

_ABSENT = (FileNotFoundError, NotADirectoryError)
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class LocalStore(Location):
    prefetches = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._pattern, self.name = os.fspath(path), os.path.abspath(path)
        self.paths = (self.name,)

    def open(self) -> Fetcher:
        return _LocalFetcher(self.name)

    def children(self, folder: str) -> Iterator[str]:
        path = join(self.name, folder)
        if os.path.isdir(path) and os.access(path, os.R_OK):
            with os.scandir(path) as entries:
                yield from (entry.name for entry in entries)

    def fingerprint(self, key: str = "") -> str:
        path = join(self.name, key)
        try:
            return digest(_stamps(path, "") if os.path.isdir(path) else [_stamp("", os.stat(path))])
        except _ABSENT:
            raise self.missing() from None

    def file_size(self) -> int | None:
        if not os.path.exists(self.name):
            raise self.missing()
        if os.path.isdir(self.name):
            return None
        if not os.path.isfile(self.name):
            raise InputError(f"{self.name} is a pipe or a device. Save the data to a file and pass that.")
        return os.path.getsize(self.name)

    def matches(self) -> list[Location]:
        return [LocalStore(path) for path in glob.glob(self._pattern, recursive=True)]

    def file(self) -> IO[bytes]:
        try:
            return open(self.name, "rb")
        except _ABSENT:
            raise self.missing() from None


def _stamp(key: str, status: os.stat_result) -> str:
    return f"{key} {status.st_size} {status.st_mtime_ns}"


def _stamps(folder: str, prefix: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _stamps(entry.path, f"{prefix}{entry.name}/")
            else:
                yield _stamp(prefix + entry.name, entry.stat())


class _LocalFetcher(Fetcher):
    """Keeps one file open: the one that it read last."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._key: str | None = None
        self._descriptor = self._length = 0

    def fetch(self, extents: Sequence[Extent]) -> Iterator[Blob | None]:
        for extent in extents:
            if extent.key == self._key or self._switch_to(extent.key):
                yield _FileBlob(self._descriptor, *clip(extent, self._length))
            else:
                yield None

    def close(self) -> None:
        if self._key is not None:
            self._key = None
            os.close(self._descriptor)

    __del__ = close

    def _switch_to(self, key: str) -> bool:
        self.close()
        path = f"{self._root}/{key}" if key else self._root
        try:
            self._descriptor = os.open(path, _READ_ONLY)
        except _ABSENT:
            if os.path.islink(path):
                raise InputError(f"{path} is a link to a file that does not exist. Restore it.") from None
            return False
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        self._key, self._length = key, os.fstat(self._descriptor).st_size
        return True


class _FileBlob(Blob):
    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self.size = descriptor, start, size

    def view(self, buffer: Buffer, start: int = 0, size: int | None = None) -> Array:
        rest = self.size - start
        out = buffer.array((rest if size is None else min(size, rest),), BYTE)
        self.copy_to(out, start)
        return out

    def copy_to(self, out: Array, start: int = 0) -> None:
        done = 0
        while done < out.size:  # one call reads at most 2 GiB
            count = _read_at(self._descriptor, out[done:] if done else out, self._start + start + done)
            if not count:
                raise DamageError("the file was cut short while it was being read")
            done += count


def _read_at(descriptor: int, out: Array, position: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [out.data], position)
    with open(descriptor, "rb", buffering=0, closefd=False) as file:  # Windows
        file.seek(position)
        return file.readinto(out.data) or 0

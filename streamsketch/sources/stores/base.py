"""Named byte strings that can be read in part. A single file is the one with the empty name."""

import functools
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import IO, Any, NamedTuple

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array

BYTE = np.dtype(np.uint8)


class Extent(NamedTuple):
    key: str
    start: int = 0  # negative counts from the end
    size: int | None = None  # None reads to the end


class DamageError(Exception):
    """Stored bytes are not what the metadata promised. The reader adds where."""


class Blob(ABC):
    """The bytes of an extent. There are fewer than asked for if the file ends first."""

    size: int

    @abstractmethod
    def view(self, buffer: Buffer, start: int = 0, size: int | None = None) -> Array:
        """Return the bytes, in ``buffer`` if they are not in memory yet."""

    @abstractmethod
    def copy_to(self, out: Array) -> None: ...


class MemoryBlob(Blob):
    def __init__(self, data: Any) -> None:
        self.data = np.frombuffer(data, BYTE)
        self.size = self.data.size

    def view(self, buffer: Buffer, start: int = 0, size: int | None = None) -> Array:
        return self.data[start:][:size]

    def copy_to(self, out: Array) -> None:
        out[:] = self.data


class Fetcher(ABC):
    """One thread's connection to a store."""

    @abstractmethod
    def fetch(self, extents: Sequence[Extent]) -> Iterator[Blob | None]:
        """Yield each extent, valid until the next, or None if its key is certainly absent."""

    def close(self) -> None:  # noqa: B027
        """Release the handles."""

    def contents(self, extents: Sequence[Extent]) -> list[bytes | None]:
        return [None if blob is None else blob.view(Buffer()).tobytes() for blob in self.fetch(extents)]


class Store(ABC):
    """A picklable place. Its name and its errors never hold credentials."""

    name: str
    paths: tuple[str, ...] = ()
    remote = False
    in_memory = False
    prefetches = True  # a fetcher holds all the extents of a request at once

    @abstractmethod
    def open(self) -> Fetcher: ...

    @abstractmethod
    def children(self, folder: str) -> Iterable[str]:
        """Name the files and folders directly inside ``folder``."""

    @abstractmethod
    def fingerprint(self, key: str = "") -> str:
        """Return text that changes when the file ``key``, or any file below it, does."""

    def fetcher_bytes(self, folder: str) -> int:
        """Bound what a fetcher holds beyond the extents, when it reads below ``folder``."""
        return 0

    def get(self, key: str, start: int = 0, size: int | None = None) -> bytes | None:
        with closing(self.open()) as fetcher:
            return fetcher.contents([Extent(key, start, size)])[0]

    def missing(self) -> InputError:
        return InputError(
            f"{self.name} does not exist, or cannot be seen from this process. "
            "Check the path; on a cluster, every worker must see the same one."
        )


class Location(Store):
    """A path or a URL, which may be a single file."""

    @abstractmethod
    def file_size(self) -> int | None:
        """Return the size of the file, or None for a folder."""

    @abstractmethod
    def matches(self) -> list["Location"]:
        """Return the files and folders that this matches as a glob."""

    def read(self, start: int, size: int) -> bytes:
        data = self.get("", start, size)
        if data is None:
            raise self.missing()
        return data

    def file(self) -> IO[bytes]:
        """Open the file for a library that parses its metadata."""
        return io.BufferedReader(_PagedFile(self))


class _PagedFile(io.RawIOBase):
    """Turns a parser's many small reads into few requests."""

    PAGE = 2**16

    def __init__(self, location: Location) -> None:
        self._location, self._size, self._position = location, location.file_size() or 0, 0
        self._page = functools.lru_cache(32)(lambda number: location.read(number * self.PAGE, self.PAGE))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, out: Any) -> int:
        size = min(len(out), self._size - self._position)
        if size <= 0:
            return 0
        if size > self.PAGE:
            data = self._location.read(self._position, size)
        else:
            number, start = divmod(self._position, self.PAGE)
            data = self._page(number)[start : start + size]
        out[: len(data)] = data
        self._position += len(data)
        return len(data)


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def clip(extent: Extent, length: int) -> tuple[int, int]:
    """Return the start and size of the part of ``extent`` that a file of ``length`` bytes has."""
    start = max(length + extent.start, 0) if extent.start < 0 else min(extent.start, length)
    return start, length - start if extent.size is None else min(extent.size, length - start)

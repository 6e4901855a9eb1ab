"""What a format must provide: a description of a stored array, and a reader of its boxes."""

import math
from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from streamsketch.core.labels import Labels
from streamsketch.linalg.arrays import Array, DType, Sparse

# One slice per axis, with explicit bounds inside the array and no step.
Box: TypeAlias = tuple[slice, ...]
# Per axis, a regular chunk length or the length of every chunk.
Chunks: TypeAlias = tuple[int | tuple[int, ...], ...]


class Reader(ABC):
    """Open handles and reusable buffers. Each thread has its own."""

    bytes_read = 0  # as stored, before decoding
    missing_chunks = 0

    @abstractmethod
    def read(self, box: Box) -> Array | Sparse:
        """Return the values in ``box``, valid until the next call.

        Dense values have the box's shape, in any memory and byte order. The engine may overwrite
        a writeable array, so a view of the user's data must be read-only. Sparse values are a CSR
        or CSC array with indices in range and no duplicates; the engine never changes it.
        """

    def close(self) -> None:  # noqa: B027
        """Release the handles."""


class Source(ABC):
    """A picklable description of an N-D array, with its axes as its own program shows them.

    The engine reads boxes made of whole ``chunks``, so each is decoded once per pass. A source
    that can be cut anywhere declares the smallest pieces that are still efficient to read.
    """

    name: str  # for messages and saved results, so never with credentials
    shape: tuple[int, ...]
    dtype: DType  # of the values that a reader returns
    chunks: Chunks
    entries: int | None = None  # stored entries, if sparse
    compressed = False
    remote = False  # requests have latency, so larger boxes pay
    in_memory = False  # the values live in this process, so a cluster must be sent them
    column_major = False  # the first axis is the contiguous one
    is_costly_to_join = False  # one chunk is read in place, but a box of several is a copy
    symmetric = False  # equal to its transpose, so a pass may read each mirrored pair of boxes once
    paths: tuple[str, ...] = ()  # what it reads, which no output may replace

    @abstractmethod
    def open(self) -> Reader: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Return text that changes when the values do, cheaply: it is taken around every run."""

    def labels(self) -> Labels:
        return Labels()

    def edges(self, axis: int) -> Array:
        """Return where each chunk begins on an axis, and where the last one ends."""
        length, chunk = self.shape[axis], self.chunks[axis]
        starts = np.arange(0, length, chunk) if isinstance(chunk, int) else np.cumsum((0, *chunk[:-1]))
        return np.unique(np.append(starts, length))

    def entries_in(self, extents: tuple[int, ...]) -> int:
        """Bound the stored entries in a box of whole chunks with at most these side lengths."""
        return math.prod(extents)

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        """Bound the memory of one reader, its result included, for boxes of these side lengths."""
        return self.entries_in(extents) * self.dtype.itemsize


class LazySource(Source):
    """A source whose chunks are tasks in a dask graph, which must run as one to share its work."""

    client: Any = None  # the cluster that holds persisted chunks

    @abstractmethod
    def delayed(self, boxes: list[Box]) -> list[Any]:
        """Return one ``dask.delayed`` per box, with the value that a reader would return."""


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def contiguous_chunks(shape: tuple[int, ...], dtype: DType, *, column_major: bool = False) -> tuple[int, ...]:
    """Return runs of about 16 KiB: the chunks to declare for an array that can be cut anywhere."""
    room, chunks = 2**14 // dtype.itemsize, []
    for length in shape if column_major else shape[::-1]:
        chunks.append(max(1, min(length, room)))
        room //= max(length, 1)
    return tuple(chunks if column_major else chunks[::-1])

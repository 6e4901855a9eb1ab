"""NumPy arrays: in memory, masked, or mapped from a file."""

import math
import mmap
import os
from typing import Any

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.source import Box, Reader, contiguous_chunks
from streamsketch.linalg.arrays import Array, slabs, working_dtype
from streamsketch.sources.chunked import Layout
from streamsketch.sources.described import Described, require_numbers
from streamsketch.sources.fingerprints import digest, digest_values
from streamsketch.sources.flat import FlatSource
from streamsketch.sources.stores.local import LocalStore

_MAPPED_BYTES = 2**24  # of a memory map that a reader keeps resident


def array_source(values: Array, name: str = "the array") -> Described:
    require_numbers(values.dtype, name)
    if np.ma.is_masked(values):
        return _MaskedSource(values, name)
    values = np.asarray(values)
    mapping = _shared_mapping(values)
    if mapping is None or not values.size:
        return ArraySource(values, name)
    return _mapped_file(values, mapping) or MappedSource(values, name)


class ArraySource(Described):
    in_memory = True

    def __init__(self, values: Array, name: str) -> None:
        self.values, self.name, self.shape, self.dtype = values, name, values.shape, values.dtype
        self.column_major = values.ndim > 1 and abs(values.strides[0]) < abs(values.strides[-1])
        self.chunks = contiguous_chunks(self.shape, self.dtype, column_major=self.column_major)

    def open(self) -> Reader:
        return _ArrayReader(self)

    def fingerprint(self) -> str:
        return digest_values(self.values)

    def cut(self, box: Box, buffer: Buffer) -> Array:
        view = self.values[box]
        view.flags.writeable = False
        return view


class _ArrayReader(Reader):
    def __init__(self, source: ArraySource) -> None:
        self._source, self._buffer = source, Buffer()

    def read(self, box: Box) -> Array:
        values = self._source.cut(box, self._buffer)
        self.bytes_read += values.size * self._source.values.itemsize
        return values


class _MaskedSource(ArraySource):
    def __init__(self, values: Array, name: str) -> None:
        super().__init__(np.ma.getdata(values), name)
        self._mask, self.dtype = np.ma.getmaskarray(values), working_dtype(values.dtype)

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), digest_values(self._mask)])

    def cut(self, box: Box, buffer: Buffer) -> Array:
        values = buffer.array(self._mask[box].shape, self.dtype)
        values[...] = self.values[box]
        np.copyto(values, np.nan, where=self._mask[box])
        return values


class MappedSource(ArraySource):
    """A view that skips through a memory map. Touched pages count as resident, so they are given back."""

    def __init__(self, values: Array, name: str) -> None:
        super().__init__(values, name)
        mapping = _shared_mapping(values)
        self.paths = (os.fspath(mapping.filename),) if mapping.filename else ()

    def fingerprint(self) -> str:
        stamps = [LocalStore(path).fingerprint() for path in self.paths if os.path.exists(path)]
        return digest([*stamps, self.values.strides, _mapped_sample(self.values)])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        size = super().reader_bytes(extents)
        is_one_run = self.values.ndim == 1 and self.values.flags.contiguous
        return size + (size if is_one_run else 2 * _MAPPED_BYTES)

    def cut(self, box: Box, buffer: Buffer) -> Array:
        view = self.values[box].T if self.column_major else self.values[box]
        values = buffer.array(view.shape, self.dtype)
        for rows in slabs(len(view), abs(view.strides[0]), _MAPPED_BYTES):
            values[rows] = view[rows]
            release(view)
        return values.T if self.column_major else values


class _MappedFile(FlatSource):
    def fingerprint(self) -> str:
        # Writes through a map reach the file's modification time only when they are flushed.
        starts = np.linspace(0, self.layout.chunk_bytes - 1, 64, dtype=np.int64) + self.offset
        return digest([super().fingerprint(), *((s, self.store.get("", s, 256)) for s in starts.tolist())])


def _shared_mapping(values: Any) -> Any:
    """Return the ``np.memmap`` that ``values`` is a view of, unless it has private changes."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    shared = isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap) and values.mode != "c"
    return values if shared else None


def _mapped_file(values: Array, mapping: Any) -> Described | None:
    """Read a contiguous view from its file, if that is still the one that was mapped."""
    if not (values.flags.forc and mapping.filename and os.path.isfile(mapping.filename)):
        return None
    file, offset = LocalStore(mapping.filename), mapping.offset + values.ctypes.data - mapping.ctypes.data
    stored = values.ravel("K").view(np.uint8)
    starts = (0, stored.size // 2, max(stored.size - 4096, 0))
    parts = {start: stored[start : start + 4096].tobytes() for start in starts}
    if any(file.read(offset + start, len(part)) != part for start, part in parts.items()):
        return None
    layout = Layout.contiguous(values.shape, values.dtype, fortran=not values.flags.c_contiguous)
    return _MappedFile(file, file.name, layout, offset)


def _mapped_sample(values: Array) -> list[bytes]:
    sample = []
    for position in np.linspace(0, math.prod(values.shape) - 1, 64, dtype=np.int64):
        sample.append(values[np.unravel_index(position, values.shape)].tobytes())
        release(values)
    return sample


def release(values: Array) -> None:
    """Give back the pages of the memory map behind ``values``, if there is one."""
    if hasattr(mmap, "MADV_DONTNEED") and (mapping := _shared_mapping(values)) is not None:
        mapping.base.madvise(mmap.MADV_DONTNEED)

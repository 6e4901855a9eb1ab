"""CSR and CSC matrices, streamed along their compressed axis from three dense arrays.

A line is a row of CSR or a column of CSC.
"""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.source import Box, Reader
from streamsketch.linalg.arrays import Array, DType, Sparse, spans
from streamsketch.sources.described import Described, require_numbers
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.memory import ArraySource
from streamsketch.sources.sparse_blocks import (
    check_indices,
    check_pointers,
    corrupt,
    index_dtype,
    most_entries,
    rows_array,
)

_CHUNK_ENTRIES = 2**17
_LARGEST_CHUNK_ENTRIES = 2**20
_CHUNK_LINES = 2**12  # of nearly empty lines, each of which still costs the engine a dense row


class SparseSource(Described):
    entries: int

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        parts: tuple[Described, Described, Described],
        *,
        by_row: bool,
    ) -> None:
        data, indices, pointers = self.parts = parts
        self.name, self.shape, self.column_major = name, shape, not by_row
        lines, self.width = shape if by_row else shape[::-1]
        require_numbers(data.dtype, name)
        if indices.dtype.kind not in "iu" or pointers.dtype.kind not in "iu":
            raise corrupt(name, "its indices are not integers")
        if pointers.shape != (lines + 1,) or len(data.shape) != 1 or data.shape != indices.shape:
            raise corrupt(name, f"the lengths of its data, indices and indptr do not fit its shape {shape}")
        self.dtype = np.dtype(np.float32 if data.dtype.char == "e" else data.dtype.char)  # as SciPy needs
        self.paths = tuple(dict.fromkeys(path for part in parts for path in part.paths))
        self.compressed, self.remote, self.in_memory = data.compressed, data.remote, pointers.in_memory
        self.lengths, self.counts = self._cut(lines)
        self.entries = int(self.counts.sum())
        along = tuple(self.lengths.tolist())
        self.chunks = (along, self.width) if by_row else (self.width, along)

    def open(self) -> Reader:
        return _SparseReader(self)

    def fingerprint(self) -> str:
        return digest(
            [(self.shape, self.column_major), *enumerate(part.fingerprint() for part in self.parts)]
        )

    def entries_in(self, extents: tuple[int, ...]) -> int:
        return most_entries(self.lengths, self.counts, extents[self.column_major])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        lines, entries = extents[self.column_major], self.entries_in(extents)
        wanted = (self.dtype, index_dtype(self.width, entries), np.dtype(np.int64))
        total = 4 * self.width + 24 * lines
        for part, count, dtype in zip(self.parts, (entries, entries, lines + 1), wanted, strict=True):
            total += count * dtype.itemsize  # the copy in which duplicates are summed
            total += count * dtype.itemsize if part.dtype != dtype else 0
            if type(part) is not ArraySource:  # whose values are read in place
                # A range of entries starts and ends inside stored chunks.
                total += part.reader_bytes((count + 2 * _chunk_length(part),))
        return total

    def _cut(self, lines: int) -> tuple[Array, Array]:
        """Cut the lines into chunks of about equal cost. Return their lengths and their entries."""
        data, _, pointers = self.parts
        # No smaller than the stored chunks, or several threads would each decode the same one.
        target = min(max(_CHUNK_ENTRIES, _chunk_length(data)), _LARGEST_CHUNK_ENTRIES)
        lengths, counts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        with closing(pointers.open()) as reader:
            for span in spans(lines, 2**20):
                starts = reader.read((slice(span.start, span.stop + 1),)).astype(np.int64)
                check_pointers(starts, data.shape[0], self.name)
                if not span.start and starts[0]:
                    raise corrupt(self.name, f"its indptr starts at {starts[0]}, not at 0")
                cost = starts - starts[0] + np.arange(len(starts)) * (target // _CHUNK_LINES)
                cuts = np.union1d(np.searchsorted(cost, np.arange(0, cost[-1], target)), [len(starts) - 1])
                lengths.append(np.diff(cuts))
                counts.append(np.diff(starts[cuts]))
        return np.concatenate(lengths), np.concatenate(counts)


def scipy_source(matrix: Any, name: str = "the sparse matrix") -> SparseSource:
    if matrix.ndim != 2:
        raise InputError(f"{name} has shape {matrix.shape}. Reshape it to two dimensions.")
    if matrix.format != "csc":
        matrix = matrix.tocsr()
    data, indices, pointers = (ArraySource(a, name) for a in (matrix.data, matrix.indices, matrix.indptr))
    return SparseSource(name, matrix.shape, (data, indices, pointers), by_row=matrix.format == "csr")


def _chunk_length(part: Described) -> int:
    return int(np.max(part.chunks[0]))


class _SparseReader(Reader):
    def __init__(self, source: SparseSource) -> None:
        self._source = source
        self._data, self._indices, self._marks = Buffer(), Buffer(), Buffer()
        with ExitStack() as stack:
            self._readers = [stack.enter_context(closing(part.open())) for part in source.parts]
            self._handles = stack.pop_all()

    def read(self, box: Box) -> Sparse:
        source, (data_reader, index_reader, pointer_reader) = self._source, self._readers
        lines, across = box[::-1] if source.column_major else box
        pointers = pointer_reader.read((slice(lines.start, lines.stop + 1),)).astype(np.int64)
        check_pointers(pointers, source.parts[0].shape[0], source.name)
        entries = (slice(int(pointers[0]), int(pointers[-1])),)
        data, indices = data_reader.read(entries), index_reader.read(entries)
        check_indices(indices, source.width, source.name)
        narrow = index_dtype(source.width, len(data))
        rows = rows_array(
            _converted(data, source.dtype, self._data),
            _converted(indices, narrow, self._indices),
            (pointers - pointers[0]).astype(narrow),
            source.width,
            self._marks,
        )
        if across != slice(0, source.width):
            rows = rows[:, across]
        self.bytes_read = sum(reader.bytes_read for reader in self._readers)
        self.missing_chunks = sum(reader.missing_chunks for reader in self._readers)
        return rows.T if source.column_major else rows

    def close(self) -> None:
        self._handles.close()


def _converted(values: Array, dtype: DType, buffer: Buffer) -> Array:
    if values.dtype == dtype:
        return values
    converted = buffer.array(values.shape, dtype)
    converted[...] = values
    return converted

"""Several arrays, one after another along an axis, as one source."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.source import Box, LazySource, Reader, box_shape
from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.sources.described import Described
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.stack_labels import stacked_description
from streamsketch.sources.views import OneRow

T = TypeVar("T")


def stack(members: Sequence[Described], axis: int | None) -> Described:
    """Join ``members`` along ``axis``, or make each one a row if that is None."""
    if len(members) == 1 and axis is not None:
        return members[0].alone()
    first = members[0]
    for member in members:
        if isinstance(member, LazySource):
            raise InputError(
                "Dask arrays cannot be stacked from a list. Join them with dask or xarray first."
            )
        if member.entries is not None and axis is None:
            raise InputError(f"{member.name} is sparse, so it cannot be one row. Leave row_dims out.")
        if (member.entries is None) != (first.entries is None):
            raise InputError(f"{member.name} and {first.name} cannot be stacked: only one is sparse.")
        if len(member.shape) != len(first.shape) or _across(member.shape, axis) != _across(first.shape, axis):
            raise InputError(
                f"{member.name} has shape {member.shape}, which cannot be stacked with {first.name}, "
                f"whose shape is {first.shape}. Leave it out."
            )
    description = stacked_description(members, axis)
    if axis is None:
        members, axis = [OneRow(member) for member in members], 0
    filled = [member for member in members if member.shape[axis]] or [first]
    kind = StackSource if first.entries is None else _SparseStack
    return kind(filled, axis).described_by(description)


class StackSource(Described):
    def __init__(self, members: Sequence[Described], axis: int) -> None:
        self.members, self.axis, first = members, axis, members[0]
        self.name = first.name if len(members) == 1 else f"{first.name} and {len(members) - 1} more"
        self.starts = np.cumsum([0, *(member.shape[axis] for member in members)])
        self.shape = _replaced(first.shape, axis, int(self.starts[-1]))
        self.dtype = np.result_type(*{member.dtype for member in members})
        self.paths = tuple(dict.fromkeys(path for member in members for path in member.paths))
        self.compressed = any(member.compressed for member in members)
        self.remote = any(member.remote for member in members)
        self.in_memory = any(member.in_memory for member in members)
        self.column_major = all(member.column_major for member in members)
        self.chunks = tuple(self._joined() if a == axis else self._common(a) for a in range(len(self.shape)))
        # Thousands of files have few layouts, and a planner asks for many sizes.
        self._kinds = list({(m.shape, m.chunks, m.reader_bytes(m.shape)): m for m in members}.values())

    def open(self) -> Reader:
        return _StackReader(self)

    def fingerprint(self) -> str:
        return digest(enumerate(member.fingerprint() for member in self.members))

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return super().reader_bytes(extents) + self._member_bytes(extents)

    def join(
        self, parts: Iterator[tuple[slice, Any]], shape: tuple[int, ...], buffer: Buffer
    ) -> Array | Sparse:
        values = (
            buffer.array(shape[::-1], self.dtype).T if self.column_major else buffer.array(shape, self.dtype)
        )
        for place, part in parts:
            values[(slice(None),) * self.axis + (place,)] = part
            del part  # or its reader's buffer would outlive the reader
        return values

    def _member_bytes(self, extents: tuple[int, ...]) -> int:
        return max(member.reader_bytes(tuple(map(min, extents, member.shape))) for member in self._kinds)

    def _joined(self) -> int | tuple[int, ...]:
        sides = [(member.chunks[self.axis], member.shape[self.axis]) for member in self.members]
        regular = sides[0][0]
        if isinstance(regular, int) and all(
            side == regular and length % regular == 0 for side, length in sides
        ):
            return regular
        lengths: list[int] = []
        for side, length in sides:
            lengths += side if isinstance(side, tuple) else [side] * (length // side) + [length % side]
        return tuple(filter(None, lengths))

    def _common(self, axis: int) -> int | tuple[int, ...]:
        """Return chunks that cut through no member's compressed chunks or sparse lines."""
        rigid = {m.chunks[axis] for m in self.members if m.compressed or m.entries is not None}
        regular = [side for side in rigid if isinstance(side, int)]
        return min(math.lcm(*regular), self.shape[axis]) if regular else self.members[0].chunks[axis]


class _SparseStack(StackSource):
    members: Sequence[Any]  # of SparseSource, whose module imports SciPy

    def __init__(self, members: Sequence[Described], axis: int) -> None:
        super().__init__(members, axis)
        self.entries = sum(member.entries or 0 for member in members)

    def entries_in(self, extents: tuple[int, ...]) -> int:
        from streamsketch.sources.sparse_blocks import most_entries

        lengths, counts = [], []
        for member in self.members:
            if member.column_major == self.axis:  # its lines follow those of the member before
                lengths.append(member.lengths)
                counts.append(member.counts)
            else:  # a box may start and end inside this member's own chunks
                lengths.append([member.shape[self.axis]])
                counts.append([member.entries_in(tuple(side + 2 * member.lengths.max() for side in extents))])
        return most_entries(np.concatenate(lengths), np.concatenate(counts), extents[self.axis])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        # The parts, their conversion to one format, and the joined array.
        return 3 * self.entries_in(extents) * (self.dtype.itemsize + 8) + self._member_bytes(extents)

    def join(self, parts: Iterator[tuple[slice, Any]], shape: tuple[int, ...], buffer: Buffer) -> Sparse:
        from streamsketch.sources.sparse_blocks import join_blocks

        blocks = [part.copy() for _, part in parts]
        return join_blocks([blocks] if self.axis else [[block] for block in blocks], self.dtype)


class _StackReader(Reader):
    """Keeps one member open at a time, however many there are."""

    def __init__(self, source: StackSource) -> None:
        self._source, self._buffer = source, Buffer()
        self._open: tuple[int, Reader] | None = None
        self._counted = 0, 0  # of the open reader's bytes and absent chunks

    def read(self, box: Box) -> Array | Sparse:
        source, side = self._source, box[self._source.axis]
        first = int(np.searchsorted(source.starts, side.start, "right")) - 1
        numbers = range(first, int(np.searchsorted(source.starts, side.stop)))
        if len(numbers) == 1 and source.members[first].dtype == source.dtype:
            return self._part(first, box)[1]
        return source.join((self._part(number, box) for number in numbers), box_shape(box), self._buffer)

    def close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None

    def _part(self, number: int, box: Box) -> tuple[slice, Array | Sparse]:
        """Return where a member's share of ``box`` lies in the box, and its values."""
        source, side = self._source, box[self._source.axis]
        if not self._open or self._open[0] != number:
            self.close()
            self._open, self._counted = (number, source.members[number].open()), (0, 0)
        reader = self._open[1]
        start, stop = source.starts[number : number + 2].tolist()
        low, high = max(side.start, start), min(side.stop, stop)
        values = reader.read(_replaced(box, source.axis, slice(low - start, high - start)))
        self.bytes_read += reader.bytes_read - self._counted[0]
        self.missing_chunks += reader.missing_chunks - self._counted[1]
        self._counted = reader.bytes_read, reader.missing_chunks
        return slice(low - side.start, high - side.start), values


def _replaced(per_axis: tuple[T, ...], axis: int, value: T) -> tuple[T, ...]:
    return (*per_axis[:axis], value, *per_axis[axis + 1 :])


def _across(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return shape if axis is None else _replaced(shape, axis, 0)

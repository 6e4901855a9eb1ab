"""Iterators of row blocks, whose length is unknown until they end."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.matrix import UNKNOWN
from streamsketch.core.sizes import MiB
from streamsketch.core.source import Box, Reader, Source
from streamsketch.linalg.arrays import Array, DType, Sparse, slabs, working_dtype

LARGEST_COPIED = 32 * MiB
SAME_ROW = 1e-2  # rows this close count as equal, since a solver need not repeat itself to the last digit


class Layout(NamedTuple):
    """What the first block sets for all the others."""

    row_shape: tuple[int, ...]
    dtype: DType
    sparse: bool
    row_entries: int  # the most that are expected in a row

    @property
    def columns(self) -> int:
        return math.prod(self.row_shape)


class StreamSource(Source):
    """An iterator, which gives one pass, or a function that returns one for each pass.

    A block's first axis is its rows and the rest are flattened; a 1-D block is one row.
    Nothing is consumed until the shape or type is asked for.
    """

    name = "an iterator"
    in_memory = True

    def __init__(self, blocks: Iterator[Any] | Callable[[], Iterable[Any]]) -> None:
        self.repeatable = not isinstance(blocks, Iterator)
        self._given = blocks
        self._begun = self._keeps_type = False
        self._waiting: _Cursor | None = None  # a pass that has been looked into, but not made
        self._rows = UNKNOWN
        self._landmarks: dict[str, Array] = {}

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._rows, self._first.columns

    @property
    def chunks(self) -> tuple[int, ...]:  # type: ignore[override]
        return 1, self._first.columns

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        """A floating type, unless ``keep_type`` was called: integers may be followed by fractions."""
        return self._first.dtype if self._keeps_type else working_dtype(self._first.dtype)

    @property
    def entries(self) -> int | None:  # type: ignore[override]
        return 0 if self._first.sparse else None

    def keep_type(self) -> None:
        """Give rows in the type of the first block, and refuse a later one that it cannot hold exactly."""
        self._keeps_type = True

    def open(self) -> Reader:
        raise InputError("An iterator has no random access. Save its rows to a file, and pass that.")

    def fingerprint(self) -> str:
        return self.name

    def entries_in(self, extents: tuple[int, ...]) -> int:
        """A true bound for sparse rows too: a block is cut short where they are fuller than expected."""
        return max(extents[0] * self._first.row_entries, extents[1])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        # One block in use, one waiting and one being filled. Sparse ones have indices, and parts.
        return (9 if self._first.sparse else 3) * super().reader_bytes(extents)

    def blocks(self, rows: int) -> Iterator[tuple[Box, Array | Sparse]]:
        """Yield the next pass in blocks of at most ``rows``."""
        columns = slice(0, self._first.columns)
        cursor, start, last = self._next_pass(), 0, None
        while (block := self._take(cursor, rows)) is not None:
            stop = start + block.shape[0]
            if stop > self._rows != UNKNOWN:
                raise _not_repeated(f"{self._rows} rows on one pass and more on the next")
            if not start:
                self._require_seen_before("first", block[:1])
            last = block[-1:].copy()
            yield (slice(start, stop), columns), block
            start = stop
        if start != self._rows != UNKNOWN:
            raise _not_repeated(f"{self._rows} rows on one pass and {start} on the next")
        self._require_seen_before("last", last)
        self._rows = start

    def whole(self, limit: int) -> Array | Sparse | None:
        """Return all the rows if they take at most ``limit`` bytes. Otherwise none are lost."""
        rows = self._rows_within(min(limit, 4 * MiB))
        cursor, taken, size = self._next_pass(), deque[Any](), 0
        while (block := self._take(cursor, rows)) is not None:
            taken.append(block)
            size += _nbytes(block)
            if size > limit:
                cursor.ahead.extendleft(reversed(taken))
                self._waiting = cursor
                return None
        self._rows = sum(block.shape[0] for block in taken)
        return self._stack(_drained(taken), self._rows)

    def spool(self, path: str, block_bytes: int) -> None:
        """Write all the rows to a .npy file."""
        header = {"descr": self.dtype.str, "fortran_order": False}
        with open(path, "wb") as file:
            # NumPy pads the header so that the number of rows can grow in place.
            np.lib.format.write_array_header_1_0(file, header | {"shape": (0, *self.shape[1:])})
            for _, block in self.blocks(self._rows_within(block_bytes // 3)):
                for slab in slabs(*block.shape):
                    file.write(_dense(block[slab]).data)
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": self.shape})

    @cached_property
    def _first(self) -> Layout:
        cursor = self._next_pass()
        block = cursor.next_block()
        if block is None:
            raise InputError("The iterator gave no rows. If it was used before, make a new one.")
        # The pass may come much later. A large block is more likely a mapped file than a reused buffer.
        cursor.ahead.append(block.copy() if _nbytes(block) <= LARGEST_COPIED else block)
        self._waiting = cursor
        sparse, width = not isinstance(block, np.ndarray), math.prod(block.shape[1:])
        row_entries = min(2 * block.size // block.shape[0] + 16, width) if sparse else width
        return Layout(block.shape[1:], block.dtype.newbyteorder("="), sparse, row_entries)

    def _next_pass(self) -> "_Cursor":
        if self._waiting:
            cursor, self._waiting = self._waiting, None
            return cursor
        if self._begun and not self.repeatable:
            raise InputError("The iterator has been read already. Pass a function that returns a new one.")
        self._begun = True
        blocks = self._given if isinstance(self._given, Iterator) else self._given()
        try:
            return _Cursor(iter(blocks))
        except TypeError as error:
            raise InputError(
                f"The function must return an iterator of row blocks, not {type(blocks).__name__}."
            ) from error

    def _take(self, cursor: "_Cursor", rows: int) -> Array | Sparse | None:
        """Return a copy of at most ``rows`` rows, or None at the end."""
        parts = cursor.parts(rows, self.entries_in((rows, self._first.columns)))
        block = self._stack(map(self._flattened, parts), rows)
        return block if block.shape[0] else None

    def _stack(self, parts: Iterator[Array | Sparse], most: int) -> Array | Sparse:
        """Copy each part before asking for the next, since a solver may reuse its buffer."""
        columns = self._first.columns
        if self._first.sparse:
            from scipy.sparse import csr_array, vstack

            copies = [csr_array(part, dtype=self.dtype, copy=True) for part in parts]
            return vstack(copies, format="csr") if copies else np.zeros((0, columns))
        stacked, filled = np.empty((most, columns), self.dtype), 0
        for part in parts:
            stacked[filled : filled + part.shape[0]] = _dense(part)
            filled += part.shape[0]
        return stacked[:filled]

    def _flattened(self, block: Array | Sparse) -> Array | Sparse:
        """Return a block as a matrix, if it is like the first."""
        shape, first_type = self._first.row_shape, self._first.dtype
        if block.shape[1:] not in (shape, (self._first.columns,)):
            raise InputError(
                f"The iterator began with rows of shape {shape}, then gave rows of shape {block.shape[1:]}. "
                "Every block needs the same columns."
            )
        if block.dtype != first_type and not np.can_cast(
            block.dtype, self.dtype, "safe" if self._keeps_type else "same_kind"
        ):
            raise InputError(
                f"The iterator began with {first_type} values, then gave {block.dtype}. "
                "Give every block one type, with astype."
            )
        return block if block.ndim == 2 else block.reshape(len(block), -1)

    def _require_seen_before(self, which: str, row: Array | Sparse) -> None:
        """Catch a function that shuffles or draws afresh, whose passes would not fit together."""
        values = np.nan_to_num(_dense(row).astype(complex), posinf=0, neginf=0)
        before = self._landmarks.setdefault(which, values)
        if np.abs(values - before).max() > SAME_ROW * np.abs(before).max():
            raise _not_repeated(f"another {which} row than on its first pass")

    def _rows_within(self, size: int) -> int:
        return max(1, size // (self._first.row_entries * self.dtype.itemsize))


class _Cursor:
    """A place in one pass, with rows that have been pulled from the iterator but not used."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.ahead: deque[Array | Sparse] = deque()
        self._blocks = (block for block in map(as_block, items) if block.shape[0])

    def next_block(self) -> Array | Sparse | None:
        block = self.ahead.popleft() if self.ahead else next(self._blocks, None)
        if block is not None and 0 in block.shape:
            raise InputError(f"The iterator gave a block with no columns, of shape {block.shape}.")
        return block

    def parts(self, rows: int, entries: int) -> Iterator[Array | Sparse]:
        """Yield views of at most so many rows and entries in all, each valid until the next is asked for."""
        most = entries
        while rows and (block := self.next_block()) is not None:
            # A first row always goes, so that one too wide is refused, not taken for the end.
            count = max(min(rows, _rows_holding(block, entries)), int(entries == most))
            if count < block.shape[0]:
                self.ahead.appendleft(_without_first(block, count))
                block, rows = block[:count], count
            rows, entries = rows - count, entries - block.size
            if count:
                yield block


def as_block(item: Any) -> Array | Sparse:
    """Return ``item`` as an array of rows, which may be a view of it, or as a sound CSR copy."""
    if hasattr(item, "tocsr"):
        return _sparse_block(item)
    try:
        array = np.asanyarray(item)
    except ValueError:  # rows of different lengths
        array = np.array(None)
    if array.dtype.kind not in "biufc" or array.ndim == 0:
        raise InputError(f"A block must be a numeric array of rows, and this {type(item).__name__} is not.")
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(working_dtype(array.dtype)), np.nan)
    return np.asarray(array)[None][: array.size] if array.ndim == 1 else np.asarray(array)


def _dense(block: Array | Sparse) -> Array:
    values: Array = block if isinstance(block, np.ndarray) else block.toarray()
    return values


def _sparse_block(item: Sparse) -> Sparse:
    from scipy.sparse import csr_array

    block = (item.reshape(1, -1) if item.ndim == 1 else item).copy()
    try:
        if hasattr(block, "check_format"):  # before a conversion, which would follow a wild index
            block.check_format(full_check=True)
        block = csr_array(block)
    except ValueError as error:
        raise InputError(f"A sparse block is corrupt: {error}.") from None
    block.sum_duplicates()
    return block


def _rows_holding(block: Array | Sparse, entries: int) -> int:
    """Return how many leading rows have at most ``entries`` stored values."""
    if isinstance(block, np.ndarray):
        return min(len(block), entries * len(block) // block.size)
    return int(np.searchsorted(block.indptr, entries, "right")) - 1


def _without_first(block: Array | Sparse, rows: int) -> Array | Sparse:
    """Return ``block[rows:]`` without copying its values, as SciPy's own slicing would at every step."""
    if isinstance(block, np.ndarray):
        return block[rows:]
    start, shape = block.indptr[rows], (block.shape[0] - rows, block.shape[1])
    return type(block)((block.data[start:], block.indices[start:], block.indptr[rows:] - start), shape)


def _drained(blocks: deque[Array | Sparse]) -> Iterator[Array | Sparse]:
    """Yield the blocks, releasing each once it is used."""
    while blocks:
        yield blocks.popleft()


def _nbytes(block: Array | Sparse) -> int:
    if isinstance(block, np.ndarray):
        return block.nbytes
    return int(block.data.nbytes + block.indices.nbytes + block.indptr.nbytes)


def _not_repeated(evidence: str) -> InputError:
    return InputError(
        f"The function gave {evidence}. Each call must return a new iterator over the same rows in the same order."
    )

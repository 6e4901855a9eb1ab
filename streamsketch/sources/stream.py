"""Iterators of row blocks, whose length is unknown until they end."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.matrix import UNKNOWN
from streamsketch.core.source import Box, Reader, Source
from streamsketch.linalg.arrays import Array, DType, Sparse, working_dtype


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
        self._open: Iterator[Array | Sparse] | None = None
        self._ahead: deque[Array | Sparse] = deque()
        self._rows = UNKNOWN

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._rows, *self._model[0]

    @property
    def chunks(self) -> tuple[int, ...]:  # type: ignore[override]
        return 1, *self._model[0]

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self._model[1]

    @property
    def entries(self) -> int | None:  # type: ignore[override]
        return 0 if self._model[2] else None

    def open(self) -> Reader:
        raise InputError("An iterator has no random access. Save its rows to a file, and pass that.")

    def fingerprint(self) -> str:
        return self.name

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return 3 * super().reader_bytes(extents)  # one in use, one waiting, and its parts

    def whole(self, limit: int) -> Array | Sparse | None:
        """Return all the rows if they take at most ``limit`` bytes. Otherwise none are lost."""
        self._model  # noqa: B018 (opens the iterator)
        size = sum(map(_nbytes, self._ahead))
        while size <= limit:
            block = next(self._open or iter(()), None)
            if block is None:
                blocks, self._ahead, self._open = self._ahead, deque(), None
                self._count(sum(part.shape[0] for part in blocks))
                return _join(blocks)
            self._ahead.append(self._conform(block).copy())
            size += _nbytes(block)
        return None

    def spool(self, path: str, block_bytes: int) -> None:
        """Write all the rows to a .npy file."""
        rows = max(1, block_bytes // self.reader_bytes(self.chunks))
        header = {"descr": self.dtype.str, "fortran_order": False}
        with open(path, "wb") as file:
            # NumPy pads the header so that the number of rows can grow in place.
            np.lib.format.write_array_header_1_0(file, header | {"shape": (0, *self.shape[1:])})
            for _, block in self.blocks(rows):
                file.write(
                    np.ascontiguousarray(block if isinstance(block, np.ndarray) else block.toarray()).data
                )
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": self.shape})

    def blocks(self, rows: int) -> Iterator[tuple[Box, Array | Sparse]]:
        """Yield the next pass in blocks of ``rows``, copied since a solver may reuse its buffer."""
        trailing = tuple(slice(0, length) for length in self.shape[1:])
        source, self._open = self._open or self._begin(), None
        held = (self._ahead.popleft() for _ in range(len(self._ahead)))
        parts: deque[Array | Sparse] = deque()
        start = stop = 0
        for block in itertools.chain(held, map(self._conform, source)):
            while block.shape[0]:
                taken = min(block.shape[0], rows - (stop - start))
                parts.append(block[:taken].copy())
                block, stop = block[taken:], stop + taken
                if stop - start == rows:
                    yield (slice(start, stop), *trailing), _join(parts)
                    start = stop
        if parts:
            yield (slice(start, stop), *trailing), _join(parts)
        self._count(stop)

    @cached_property
    def _model(self) -> tuple[tuple[int, ...], DType, bool]:
        """The shape of a row, the type, and whether it is sparse, from the first block."""
        self._open = self._begin()
        first = next(self._open, None)
        if first is None:
            raise InputError("The iterator gave no rows. If it was used before, make a new one.")
        self._ahead.append(first.astype(working_dtype(first.dtype)))
        return first.shape[1:], self._ahead[0].dtype, not isinstance(first, np.ndarray)

    def _begin(self) -> Iterator[Array | Sparse]:
        if isinstance(self._given, Iterator) and self._rows != UNKNOWN:
            raise InputError("The iterator has been read already. Pass a function that returns a new one.")
        given = self._given if isinstance(self._given, Iterator) else self._given()
        return (block for block in map(as_block, given) if 0 not in block.shape)

    def _conform(self, block: Array | Sparse) -> Array | Sparse:
        shape, dtype, sparse = self._model
        if block.shape[1:] != shape or not np.can_cast(block.dtype, dtype, "same_kind"):
            raise InputError(
                f"The iterator began with rows of shape {shape} and type {dtype}, then gave a block of "
                f"shape {block.shape} and type {block.dtype}. Every block needs the same columns."
            )
        if sparse:
            from scipy.sparse import csr_array

            return csr_array(block, dtype=dtype)
        return (block if isinstance(block, np.ndarray) else block.toarray()).astype(dtype, copy=False)

    def _count(self, rows: int) -> None:
        if self._rows not in (UNKNOWN, rows):
            raise InputError(
                f"The function gave {self._rows} rows on one pass and {rows} on the next. "
                "It must return a new iterator over the same rows each time."
            )
        self._rows = rows


def as_block(item: Any) -> Array | Sparse:
    if hasattr(item, "tocsr"):
        from scipy.sparse import csr_array

        block = csr_array(item, copy=True)
        try:
            block.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"The iterator gave a corrupt sparse block: {error}.") from None
        block.sum_duplicates()
        return block
    array = np.asanyarray(item)
    if array.dtype.kind not in "biufc" or array.ndim == 0:
        raise InputError(
            f"The iterator must give numeric arrays of rows, not {type(item).__name__} of {array.dtype}."
        )
    if isinstance(array, np.ma.MaskedArray):
        array = array.astype(working_dtype(array.dtype)).filled(np.nan)
    return np.atleast_2d(np.asarray(array))


def _nbytes(block: Array | Sparse) -> int:
    return int(block.nbytes if isinstance(block, np.ndarray) else 2 * block.data.nbytes)


def _join(parts: deque[Array | Sparse]) -> Array | Sparse:
    """Stack ``parts`` and empty it, releasing each as soon as it is copied."""
    if len(parts) == 1:
        return parts.pop()
    if not isinstance(parts[0], np.ndarray):
        from scipy.sparse import vstack

        return vstack([parts.popleft() for _ in range(len(parts))], format="csr")
    joined, start = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype), 0
    while parts:
        joined[start : start + len(parts[0])] = parts[0]
        start += len(parts.popleft())
    return joined

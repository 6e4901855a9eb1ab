"""Dask arrays, whose chunks are computed rather than read."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.delayed import delayed

from streamsketch.core.errors import InputError, StreamsketchError
from streamsketch.core.source import Box, LazySource, Reader
from streamsketch.linalg.arrays import Array, DType, Sparse, working_dtype
from streamsketch.sources.described import Described, require_numbers
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.kinds import is_a, is_sparse


class DaskSource(Described, LazySource):
    compressed = True  # like a compressed chunk, a computed one cannot be had in part

    def __init__(self, array: Any, name: str = "the dask array") -> None:
        if any(math.isnan(length) for length in array.shape):
            raise InputError(
                f"{name} has chunks of unknown size, as after a boolean index. "
                "Call .compute_chunk_sizes() on it, or use Matrix.select for the selection."
            )
        require_numbers(array.dtype, name)
        self.name, self.shape, self.dtype = name, tuple(map(int, array.shape)), array.dtype
        if isinstance(array._meta, np.ma.MaskedArray):
            self.dtype = working_dtype(array.dtype)
        if is_sparse(array._meta):
            self.entries = math.prod(self.shape)  # the true number is unknown until it is computed
        self._array, self._origins = array, list(_origins(array))
        self.paths = tuple(path for origin in self._origins for path in origin.paths)
        self.chunks = tuple(tuple(int(n) for n in sizes if n) or (1,) for sizes in array.chunks)
        self._bounds = [np.cumsum((0, *sizes)) for sizes in array.chunks]
        self._tasks: Any = None
        if "distributed" in sys.modules:
            futures = sys.modules["distributed"].futures_of(array)
            self.client = futures[0].client if futures else None

    def delayed(self, boxes: list[Box]) -> list[Any]:
        if self._tasks is None:
            self._tasks = self._array.to_delayed()
        return [self._delayed(box) for box in boxes]

    def open(self) -> Reader:
        return _DaskReader(self)

    def fingerprint(self) -> str:
        # Dask's name for a stored array stays the same when the array is written again.
        return digest([self._array.name, *(origin.fingerprint() for origin in self._origins)])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        per_entry = self.dtype.itemsize + (0 if self.entries is None else 4)
        return 2 * math.prod(extents) * per_entry  # the chunks, and their concatenation

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None, "_tasks": None}

    def _delayed(self, box: Box) -> Any:
        numbers, within, sizes = [], [], []
        for side, bounds in zip(box, self._bounds, strict=True):
            first = int(np.searchsorted(bounds, side.start, "right")) - 1
            last = int(np.searchsorted(bounds, side.stop))
            lengths = np.diff(bounds[first : last + 1])
            numbers.append(first + np.flatnonzero(lengths))  # an empty chunk is never computed
            within.append((side.start - int(bounds[first]), side.stop - int(bounds[first])))
            sizes.append(lengths[lengths > 0].tolist())
        tasks = self._tasks[np.ix_(*numbers)].ravel()
        assemble = _Assemble(sizes, within, self.dtype, self.entries is not None)
        key = f"read-{tokenize(self._array.name, str(box))}"
        return delayed(assemble, name="read")(*tasks, dask_key_name=key)


def _origins(array: Any) -> Iterator[Described]:
    """Yield the Zarr and HDF5 arrays that ``from_zarr`` and ``from_array`` have put in the graph."""
    from streamsketch.sources.objects import object_source

    for name, layer in getattr(array.dask, "layers", {}).items():
        stored = layer.get(name) if str(name).startswith("original-") else None
        if is_a(stored, "zarr", "Array") or is_a(stored, "h5py", "Dataset"):
            with suppress(StreamsketchError):  # dask may use an array that is no matrix
                yield object_source(stored, None, strict=False)


class _Assemble:
    """Joins computed chunks into what a reader returns."""

    def __init__(
        self, sizes: list[list[int]], within: list[tuple[int, int]], dtype: DType, sparse: bool
    ) -> None:
        self._sizes, self._dtype, self._sparse = sizes, dtype, sparse
        self._within = tuple(slice(*bounds) for bounds in within)

    def __call__(self, *chunks: Any) -> Array | Sparse:
        grid = np.empty([len(sizes) for sizes in self._sizes], object)
        for index, shape, chunk in zip(np.ndindex(grid.shape), product(*self._sizes), chunks, strict=True):
            if chunk.shape != shape:
                raise InputError(
                    f"A chunk of the dask array has shape {chunk.shape}, but the array declares {shape}. "
                    "Give map_blocks the right chunks=."
                )
            if not np.can_cast(chunk.dtype, self._dtype, "same_kind"):
                raise InputError(
                    f"A chunk of the dask array holds {chunk.dtype}, but the array declares {self._dtype}. "
                    "Give map_blocks the right dtype=."
                )
            grid[index] = chunk
        return self._join_sparse(grid) if self._sparse else self._join_dense(grid)

    def _join_dense(self, grid: Array) -> Array:
        for index, chunk in np.ndenumerate(grid):
            if is_sparse(chunk):
                chunk = chunk.toarray()
            elif np.ma.is_masked(chunk):
                chunk = chunk.astype(self._dtype).filled(np.nan)
            grid[index] = np.asarray(chunk, self._dtype)
        values: Array = (grid.item() if grid.size == 1 else np.block(grid.tolist()))[self._within]
        values.flags.writeable = grid.size > 1  # a single chunk still belongs to dask
        return values

    def _join_sparse(self, grid: Array) -> Sparse:
        from streamsketch.sources.sparse_blocks import checked, join_blocks

        blocks = [[checked(chunk, "A chunk of the dask array") for chunk in row] for row in grid]
        return join_blocks(blocks, self._dtype, self._within)


class _DaskReader(Reader):
    def __init__(self, source: DaskSource) -> None:
        self._source = source

    def read(self, box: Box) -> Array | Sparse:
        (task,) = self._source.delayed([box])
        values = task.compute(scheduler=self._source.client or "synchronous")
        self.bytes_read += values.size * values.dtype.itemsize
        return values

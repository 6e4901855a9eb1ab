"""A tile of a matrix with its global position: the only place that knows dense from sparse."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.positions import Positions, as_array, overlap
from streamsketch.linalg import kernels
from streamsketch.linalg.arrays import Array, DType, Sparse, adjoint, double, slabs, spans, times_thin

# Below this density a sparse product beats BLAS on the same rows made dense.
SPARSE_GRAM_DENSITY = 0.015
# A column is level if this many rows all lie within this share of its mean.
LEVEL_ROWS, LEVEL_SPREAD = 8, 1 / 16


class ColumnSums(NamedTuple):
    sums: Array  # (groups, columns)
    squares: Array  # (columns,)
    holes: Array  # (groups, columns), the number of NaN
    last_hole: Array  # (columns,), the local row of one, where there are any


@dataclass(frozen=True, eq=False)
class Block:
    """The values ``data − left @ right.T``, where ``offset = (left, right)``.

    Only sparse data has an offset: it is how a block is centred without becoming dense.
    """

    data: Any  # an array that is contiguous by rows or by columns, or CSR or CSC
    rows: Positions
    columns: Positions
    buffer: Buffer  # where a changed copy goes, if `data` is read-only
    offset: tuple[Array, Array] | None = None

    @staticmethod
    def of(
        values: Array | Sparse, rows: Positions, columns: Positions, dtype: DType, buffer: Buffer
    ) -> "Block":
        if not isinstance(values, np.ndarray):
            return Block(values.astype(dtype, copy=False), rows, columns, buffer)
        if values.dtype != dtype or not (values.flags.forc and values.flags.aligned):
            values, stored = buffer.like(values, dtype), values
            if stored.dtype == np.float16 and stored.flags.forc and stored.flags.aligned:
                # Five times as fast as NumPy's conversion.
                kernels.look_up(_every_half(dtype), stored.ravel("K").view(np.uint16), values.ravel("K"))
            else:
                np.copyto(values, stored, casting="unsafe")
        return Block(values, rows, columns, buffer)

    @staticmethod
    def whole(X: Array) -> "Block":
        return Block.of(X, slice(0, X.shape[0]), slice(0, X.shape[1]), X.dtype, Buffer())

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[0], self.data.shape[1]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.data.dtype
        return dtype

    @property
    def sparse(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @property
    def by_row(self) -> bool:
        return bool(self.data.format == "csr" if self.sparse else self.data.flags.c_contiguous)

    @property
    def stored(self) -> Array:
        """The stored values, flat."""
        values: Array = self.data.data if self.sparse else self.data.ravel("K")
        return values

    @property
    def T(self) -> "Block":
        offset = None if self.offset is None else (self.offset[1], self.offset[0])
        return Block(self.data.T, self.columns, self.rows, self.buffer, offset)

    def times(self, V: Array) -> Array:
        """Return ``block @ V``, where ``V`` has one row per column of the block."""
        if not self.sparse:
            return times_thin(self.data, V)
        from streamsketch.linalg.sparse_products import sparse_times

        product = sparse_times(*self._compressed(), self.by_row, V, self.shape[0])
        if self.offset is not None:
            product -= np.dot(V.T @ self.offset[1], self.offset[0].T).T
        return product

    def adjoint_times(self, Y: Array) -> Array:
        if self.dtype.kind == "c":
            return self.T.times(Y.conj()).conj()
        return self.T.times(Y)

    def gram(self, dtype: DType) -> Array:
        """Return ``blockᴴ block``, computed in ``dtype``."""
        rows, columns = self.shape
        if self.sparse and self.offset is None and self.data.nnz < SPARSE_GRAM_DENSITY * rows * columns:
            X = self.data.astype(dtype, copy=False)
            product: Array = (X.conj().T @ X).toarray()
            return product
        if not self.sparse and dtype == self.dtype:
            whole: Array = adjoint(self.data) @ self.data
            return whole
        product = np.zeros((columns, columns), dtype)
        for _, X in self.dense_slabs(dtype):
            product += adjoint(X) @ X
        return product

    def add_sketch(self, buckets: Array, signs: Array, out: Array, targets: Positions, local: slice) -> None:
        """Add ``Sᵀ block[:, local]`` to ``out[:, targets]``. A sparse block goes whole."""
        if self.sparse:
            # Rows that share a bucket go together, while it is in the cache.
            lines = np.argsort(buckets[:, 0], kind="stable") if self.by_row else np.arange(self.shape[1])
            kernels.sketch_sparse(
                *self._compressed(), self.by_row, lines, buckets, signs, as_array(targets), out
            )
            if self.offset is not None:
                left = np.zeros((len(out), self.offset[0].shape[1]), self.dtype)
                kernels.sketch_dense(self.offset[0], buckets, signs, 0, left.shape[1], left, 0)
                first, stop = buckets.min(), buckets.max() + 1  # other threads may hold the other rows
                for slab in slabs(stop - first, self.shape[1]):
                    out[first:stop][slab, targets] -= left[first:stop][slab] @ self.offset[1].T
        elif not isinstance(targets, slice):
            gathered = np.zeros((len(out), len(targets)), out.dtype)
            self.add_sketch(buckets, signs, gathered, slice(0, len(targets)), local)
            out[:, targets] += gathered
        elif self.by_row:
            kernels.sketch_dense(self.data, buckets, signs, local.start, local.stop, out, targets.start)
        elif 4 * self.shape[0] >= len(out):
            kernels.sketch_transposed(
                self.data.T, buckets, signs, local.start, local.stop, out, targets.start
            )
        else:  # too few rows to repay a sweep over every bucket
            X = np.ascontiguousarray(self.data[:, local])
            kernels.sketch_dense(X, buckets, signs, 0, X.shape[1], out, targets.start)

    def dense(self, rows: Positions = slice(None)) -> Array:
        """Return some local rows as an array, which may be a view."""
        values: Array = self.data[rows].toarray() if self.sparse else self.data[rows]
        if self.offset is not None:
            values -= self.offset[0][rows] @ self.offset[1].T
        return values

    def entries(self, rows: Array, columns: Array) -> Array:
        """Return a copy of the data where some local rows and columns cross."""
        values = self.data[np.ix_(rows, columns)]
        copy: Array = values.toarray() if self.sparse else values
        return copy

    def dense_slabs(self, dtype: DType) -> Iterator[tuple[slice, Array]]:
        block = replace(self, data=self.data.tocsr()) if self.sparse else self
        for slab in spans(self.shape[0], slab_rows(self.shape[1])):
            yield slab, block.dense(slab).astype(dtype, copy=False)

    def diagonal(self) -> Array:
        """Return the entries that lie on the diagonal of the whole matrix."""
        rows, columns = map(as_array, overlap(self.rows, self.columns))
        return np.asarray(self.data[rows, columns]) if len(rows) else np.zeros(0)

    def row_sums(self) -> Array:
        """Return each row's sum in double precision, skipping NaN."""
        wide = double(self.dtype)
        if self.sparse:
            finite = self._with_stored(np.where(np.isnan(self.stored), 0, self.stored).astype(wide))
            return np.asarray(finite.data @ np.ones(self.shape[1]))
        sums: Array = self.data.sum(axis=1, dtype=wide)
        return np.nansum(self.data, axis=1, dtype=wide) if np.isnan(sums).any() else sums

    def row_squares(self) -> Array:
        """Return each row's squared length in double precision."""
        if self.sparse and self.offset is None:
            squares = self._with_stored(np.abs(self.stored).astype(np.float64) ** 2)
            return np.asarray(squares.data @ np.ones(self.shape[1]))
        return np.concatenate([np.vecdot(X, X).real for _, X in self.dense_slabs(double(self.dtype))])

    def first_where(self, test: Callable[[Array], Array]) -> tuple[int, int] | None:
        """Return the global row and column of a stored entry that passes ``test``."""
        if not test(self.stored).any():
            return None
        rows, columns = (
            self._with_stored(test(self.stored)).data.nonzero() if self.sparse else test(self.data).nonzero()
        )
        return int(as_array(self.rows)[rows[0]]), int(as_array(self.columns)[columns[0]])

    def take_columns(self, local: Array, columns: Positions) -> "Block":
        if len(local) == self.shape[1] and (local == np.arange(len(local))).all():
            return replace(self, columns=columns)
        if self.sparse:
            return replace(self, data=self.data[:, local], columns=columns)
        data = self.data.take(local, axis=1) if self.by_row else self.data.T.take(local, axis=0).T
        return replace(self, data=data, columns=columns)

    def scale_columns(self, weights: Array) -> "Block":
        if self.sparse:
            return self._with_stored(self.stored * self._per_entry(weights.astype(self.dtype)))
        return replace(self, data=np.multiply(self.data, weights.astype(self.dtype), out=self._destination()))

    def log1p(self) -> "Block":
        with np.errstate(invalid="ignore", divide="ignore"):  # the survey says where
            if self.sparse:
                return self._with_stored(np.log1p(self.stored))
            return replace(self, data=np.log1p(self.data, out=self._destination()))

    def standardize(self, mean: Array | None, weights: Array, groups: Array, fill: Array) -> "Block":
        """Return ``(block − mean[groups]) * weights``, with ``fill`` in place of NaN."""
        wide = double(self.dtype)
        centre = np.zeros((1, self.shape[1]), wide) if mean is None else np.array(mean, wide, order="C")
        weights = weights.astype(np.float64)
        if not self.sparse:
            X = self._own_rows()
            kernels.standardize_dense(X, centre, weights, groups, np.array(fill, wide))
            return replace(self, data=X)
        block, centre = self, np.where(weights == 0, 0, centre)
        if mean is not None:  # an offset would cancel the digits that a level column varies in
            level = np.where(self.level_with(centre, groups), centre, 0).astype(self.dtype)
            block, centre = self._less(level, groups), centre - level
        centre *= weights
        block = block if (weights == 1).all() else block.scale_columns(weights)
        if np.isnan(block.stored).any():
            holes, rows, columns = block._holes()
            values = block.stored.copy()
            values[holes] = np.where(weights == 0, 0, fill)[columns] + centre[groups[rows], columns]
            block = block._with_stored(values)
        if mean is None:
            return block
        indicators = np.equal.outer(groups, np.arange(len(centre))).astype(self.dtype)
        return replace(block, offset=(indicators, np.ascontiguousarray(centre.T, self.dtype)))

    def survey(self, shift: Array, groups: Array) -> tuple["Block", ColumnSums]:
        """Return the block less ``shift[groups]`` with NaN zeroed, and its column sums."""
        shape = shift.shape
        found = ColumnSums(
            np.zeros(shape, double(self.dtype)),
            np.zeros(shape[1]),
            np.zeros(shape, np.int32),
            np.zeros(shape[1], np.int32),
        )
        if not self.sparse:
            X = self._own_rows()
            if len(shift) > 1:  # the survey's kernel takes one shift for all rows
                kept_holes = np.full(shape[1], np.nan, found.sums.dtype)
                kernels.standardize_dense(
                    X, shift.astype(kept_holes.dtype, order="C"), np.ones(shape[1]), groups, kept_holes
                )
                shift = np.zeros_like(shift[:1], order="C")
            kernels.survey_dense(X, shift[0], groups, *found)
            return replace(self, data=X), found
        block = self._less(shift, groups)
        if np.isnan(block.stored).any():
            holes, rows, columns = block._holes()
            np.add.at(found.holes, (groups[rows], columns), 1)
            found.last_hole[columns] = rows
            block = block._with_stored(np.where(holes, 0, block.stored))
        kernels.survey_sparse(*block._compressed(), self.by_row, groups, found.sums, found.squares)
        return block, found

    def level_with(self, centre: Array, groups: Array) -> Array:
        """Say where the first rows of each group of sparse data are all close to its ``centre``."""
        order = np.argsort(groups, kind="stable")
        first = order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < LEVEL_ROWS]
        head = self.data[first].tocoo()
        owners = groups[first][head.row]
        expected = centre[owners, head.col]
        close = ~(np.abs(head.data - expected) > LEVEL_SPREAD * np.abs(expected))  # NaN counts as close
        counts = np.zeros(centre.shape, np.int8)
        np.add.at(counts, (owners[close], head.col[close]), 1)
        level: Array = counts >= np.maximum(np.bincount(groups[first], minlength=len(centre)), 1)[:, None]
        return level

    def _less(self, shift: Array, groups: Array) -> "Block":
        """Subtract ``shift[groups]`` from sparse data, which stays sparse if the shift is."""
        from scipy.sparse import csr_array

        return replace(self, data=self.data - csr_array(shift)[groups]) if shift.any() else self

    def _destination(self) -> Array:
        data: Array = self.data
        return data if data.flags.writeable else self.buffer.like(data, self.dtype)

    def _own_rows(self) -> Array:
        """Return the values by row, in memory that may be changed."""
        if not self.by_row:
            return np.array(self.data, order="C")
        X: Array = self.data
        if not X.flags.writeable:
            X = self.buffer.array(self.shape, self.dtype)
            X[...] = self.data
        return X

    def _compressed(self) -> tuple[Array, Array, Array]:
        return self.data.data, self.data.indices, self.data.indptr

    def _with_stored(self, values: Array) -> "Block":
        data = type(self.data)((values, self.data.indices, self.data.indptr), shape=self.shape)
        return replace(self, data=data)

    def _per_entry(self, per_column: Array) -> Array:
        indices, indptr = self._compressed()[1:]
        values: Array = per_column.take(indices) if self.by_row else np.repeat(per_column, np.diff(indptr))
        return values

    def _holes(self) -> tuple[Array, Array, Array]:
        """Return which stored entries of sparse data are NaN, and their local rows and columns."""
        holes = np.isnan(self.stored)
        rows, columns = self.T._per_entry(np.arange(self.shape[0])), self._per_entry(np.arange(self.shape[1]))
        return holes, rows[holes], columns[holes]


@functools.cache
def _every_half(dtype: DType) -> Array:
    with np.errstate(invalid="ignore"):  # some are signalling NaN
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(dtype)


def slab_rows(columns: int) -> int:
    """Return how many rows are made dense at a time: enough to keep BLAS busy."""
    return max(1, min(2048, 2**22 // columns))

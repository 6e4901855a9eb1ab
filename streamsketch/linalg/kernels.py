"""Loops that NumPy and SciPy cannot do in place, in one sweep, or without the GIL.

Sparse kernels see the lines of a compressed array: the rows of CSR, the columns of CSC.
"""

import functools
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, ParamSpec, TypeVar

import numpy as np

from streamsketch.linalg.arrays import Array

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with Numba on first use, so that importing the package stays fast."""

    @functools.cache
    def build() -> Any:
        import numba

        # Sums may be reordered, but NaN and infinity keep their meaning.
        jit = functools.partial(numba.njit, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
        try:
            dispatcher: Any = jit(cache=True)(function)
        except RuntimeError:  # neither the package nor the home folder is writable
            return jit()(function)
        # Processes that add to Numba's cache at once can file the code for one type under another.
        lock = os.path.join(dispatcher.stats.cache_path, f"{function.__name__}.lock")
        dispatcher.compile = functools.partial(_under_lock, lock, dispatcher.compile)
        return dispatcher

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = build()(*args, **kwargs)
        return result

    return call


def _under_lock(path: str, compile_for: Callable[[Any], Any], signature: Any) -> Any:
    import locket

    with ExitStack() as held:
        with suppress(OSError):  # some cluster file systems have no locks
            held.enter_context(locket.lock_file(path))
        return compile_for(signature)


@compiled
def sum_of_squares(values: Array) -> float:
    total = 0.0
    for i in range(values.size):
        value = values[i] * 1.0  # in double precision
        total += value.real * value.real + value.imag * value.imag
    return total


@compiled
def survey_dense(
    X: Array, shift: Array, groups: Array, sums: Array, squares: Array, holes: Array, last_hole: Array
) -> None:
    """Subtract ``shift`` in place and zero NaN, adding up columns by group, squares and NaN."""
    for i in range(X.shape[0]):
        row, group_sums, has_hole = X[i], sums[groups[i]], False
        for j in range(row.size):
            row[j] -= shift[j]
            has_hole |= row[j] != row[j]
        if has_hole:
            group_holes = holes[groups[i]]
            for j in range(row.size):
                hole = row[j] != row[j]
                group_holes[j] += hole
                last_hole[j] = i if hole else last_hole[j]
                row[j] = 0 if hole else row[j]
        for j in range(row.size):
            value = row[j] * 1.0
            group_sums[j] += value
            squares[j] += value.real * value.real + value.imag * value.imag


@compiled
def standardize_dense(X: Array, mean: Array, weights: Array, groups: Array, fill: Array) -> None:
    """Make ``X`` ``(X − mean[groups]) * weights``, subtracting in double precision."""
    for i in range(X.shape[0]):
        row, centre = X[i], mean[groups[i]]
        for j in range(row.size):
            value = (row[j] - centre[j]) * weights[j]
            value = fill[j] if value != value else value
            row[j] = 0 if weights[j] == 0 else value


@compiled
def survey_sparse(
    data: Array, indices: Array, indptr: Array, by_row: bool, groups: Array, sums: Array, squares: Array
) -> None:
    for line in range(indptr.size - 1):
        for entry in range(np.uint64(indptr[line]), np.uint64(indptr[line + 1])):
            along, across = np.uint64(line), np.uint64(indices[entry])
            i, j = (along, across) if by_row else (across, along)
            value = data[entry] * 1.0
            sums[np.uint64(groups[i]), j] += value
            squares[j] += value.real * value.real + value.imag * value.imag


@compiled
def sketch_dense(X: Array, buckets: Array, signs: Array, start: int, stop: int, out: Array, at: int) -> None:
    """Add ``Sᵀ X[:, start:stop]`` to ``out[:, at:]``, for a row-major ``X``."""
    width = stop - start
    for i in range(X.shape[0]):
        row = X[i, start:stop]
        for t in range(buckets.shape[1]):
            target, sign = out[buckets[i, t], at : at + width], signs[i, t]
            for j in range(width):
                target[j] += sign * row[j]


@compiled
def sketch_transposed(
    Xt: Array, buckets: Array, signs: Array, start: int, stop: int, out: Array, at: int
) -> None:
    """Do as ``sketch_dense`` given the row-major transpose, turning small tiles round in the cache."""
    lanes, total = np.zeros((128, 32), Xt.dtype), np.empty((out.shape[0], 32), Xt.dtype)
    for first in range(start, stop, 32):
        width, last = min(32, stop - first), stop - 1
        total[:] = 0
        for low in range(0, Xt.shape[1], 128):
            tile = Xt[:, low : low + 128]
            for j in range(0, width, 4):
                a, b = tile[first + j], tile[min(first + j + 1, last)]
                c, d = tile[min(first + j + 2, last)], tile[min(first + j + 3, last)]
                for i in range(a.size):
                    lanes[i, j], lanes[i, j + 1], lanes[i, j + 2], lanes[i, j + 3] = a[i], b[i], c[i], d[i]
            for i in range(tile.shape[1]):
                for t in range(buckets.shape[1]):
                    row, target, sign = lanes[i], total[np.uint64(buckets[low + i, t])], signs[low + i, t]
                    for j in range(width):
                        target[j] += sign * row[j]
        for bucket in range(out.shape[0]):
            target = out[bucket, at + first - start :]
            for j in range(width):
                target[j] += total[bucket, j]


@compiled
def sketch_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    by_row: bool,
    lines: Array,
    buckets: Array,
    signs: Array,
    columns: Array,
    out: Array,
) -> None:
    """Add ``Sᵀ X`` to ``out[:, columns]``, taking the ``lines`` in this order."""
    for line in lines:
        entries = np.uint64(indptr[line]), np.uint64(indptr[line + 1])
        for t in range(buckets.shape[1]):
            if by_row:
                row, sign = out[buckets[line, t]], signs[line, t]
                for entry in range(*entries):
                    row[np.uint64(columns[np.uint64(indices[entry])])] += sign * data[entry]
            else:
                column = out[:, columns[line]]
                for entry in range(*entries):
                    i = np.uint64(indices[entry])
                    column[np.uint64(buckets[i, t])] += signs[i, t] * data[entry]


@compiled
def look_up(table: Array, keys: Array, out: Array) -> None:
    for i in range(keys.size):
        out[i] = table[keys[i]]


@compiled
def manhattan_distances(X: Array, Y: Array, out: Array) -> None:
    for first in range(0, Y.shape[0], 64):  # these rows of `Y` stay in cache while `X` goes by
        for i in range(X.shape[0]):
            for j in range(first, min(first + 64, Y.shape[0])):
                distance = out.dtype.type(0)
                for t in range(X.shape[1]):
                    distance += abs(X[i, t] - Y[j, t])
                out[i, j] = distance

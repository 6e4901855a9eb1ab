"""A compressed sparse array times a thin dense one, one cache line of its columns at a time.

Such a strip stays in the cache, and one of its rows in registers. Numba would not keep it there by itself,
so two intrinsics say so. Importing this module imports Numba.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.numpy_support import carray

from streamsketch.linalg.arrays import Array, spans
from streamsketch.linalg.kernels import compiled

LINE_BYTES = 64
_inlined: Callable[[Any], Any] = intrinsic  # which is called without its first argument


def sparse_times(data: Array, indices: Array, indptr: Array, by_row: bool, V: Array, rows: int) -> Array:
    """Return ``X @ V`` in column-major order, for a CSR (``by_row``) or CSC array X with these many rows."""
    if data.dtype.kind == "c":
        pairs = np.ascontiguousarray(V, data.dtype).view(data.real.dtype)
        real, imaginary = (
            np.ascontiguousarray(sparse_times(part.copy(), indices, indptr, by_row, pairs, rows)).view(
                data.dtype
            )
            for part in (data.real, data.imag)
        )
        return np.asfortranarray(real + 1j * imaginary)
    product = np.empty((rows, V.shape[1]), data.dtype, order="F")
    source, target = _strip(len(V), data.dtype), _strip(rows, data.dtype)
    for columns in spans(V.shape[1], source.shape[1]):
        width = columns.stop - columns.start
        source[:, :width], target[:] = V[:, columns], 0
        (_gather if by_row else _scatter)(data, indices, indptr, source, target)
        _turn(target, product[:, columns].T)
    return product


def _strip(rows: int, dtype: np.dtype[Any]) -> Array:
    """Return zeros whose rows are whole cache lines."""
    raw = np.zeros((rows + 1) * LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % LINE_BYTES
    return raw[start : start + rows * LINE_BYTES].view(dtype).reshape(rows, -1)


def _line_type(context: Any, strip: Any) -> Any:
    return ir.VectorType(context.get_value_type(strip.dtype), 8 * LINE_BYTES // strip.dtype.bitwidth)


@_inlined
def _zero_line(typing: Any, strip: Any) -> Any:
    """Return a pointer to one row of zeros on the stack, which the compiler moves into registers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = _line_type(context, strip)
        pointer = cgutils.alloca_once_value(builder, ir.Constant(line, None))
        return builder.bitcast(pointer, line.element.as_pointer())

    return types.CPointer(strip.dtype)(strip), emit


@_inlined
def _add_line(typing: Any, target: Any, i: Any, weight: Any, source: Any, j: Any) -> Any:
    """``target[i] += weight * source[j]`` for two strips, as vector instructions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line, lane = _line_type(context, target), ir.IntType(32)

        def row(kind: Any, array: Any, index: Any) -> Any:
            first = builder.bitcast(context.make_array(kind)(context, builder, array).data, line.as_pointer())
            return builder.gep(first, [index])

        into, values = row(target, *arguments[:2]), builder.load(row(source, *arguments[3:]), align=1)
        alone = builder.insert_element(ir.Constant(line, None), arguments[2], lane(0))
        weights = builder.shuffle_vector(alone, alone, ir.Constant(ir.VectorType(lane, line.count), None))
        term = builder.fmul(weights, values, flags=["contract"])
        builder.store(builder.fadd(builder.load(into, align=1), term, flags=["contract"]), into, align=1)

    return types.void(target, types.intp, target.dtype, source, types.intp), emit


@compiled
def _gather(data: Array, indices: Array, indptr: Array, source: Array, target: Array) -> None:
    """Add to each line's row of ``target`` the rows of ``source`` that its entries weight."""
    for line in range(indptr.size - 1):
        total = carray(_zero_line(source), 1)
        for entry in range(np.uint64(indptr[line]), np.uint64(indptr[line + 1])):
            _add_line(total, 0, data[entry], source, indices[entry])
        _add_line(target, line, 1, total, 0)


@compiled
def _scatter(data: Array, indices: Array, indptr: Array, source: Array, target: Array) -> None:
    """Add each line's row of ``source``, weighted, to the rows of ``target`` that its entries name."""
    for line in range(indptr.size - 1):
        row = carray(_zero_line(source), 1)
        _add_line(row, 0, 1, source, line)
        for entry in range(np.uint64(indptr[line]), np.uint64(indptr[line + 1])):
            _add_line(target, indices[entry], data[entry], row, 0)


@compiled
def _turn(strip: Array, out: Array) -> None:
    """Copy the first columns of a strip to the rows of ``out``. NumPy would sweep it once for each."""
    for first in range(0, len(strip), 256):
        rows = strip[first : first + 256]
        for j in range(len(out)):
            column = out[j, first:]
            for i in range(len(rows)):
                column[i] = rows[i, j]

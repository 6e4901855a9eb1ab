"""Array types and precisions."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
# A SciPy CSR or CSC array. SciPy ships no types, and importing it would slow `import streamsketch`.
Sparse: TypeAlias = Any


def working_dtype(stored: DTypeLike) -> DType:
    """Return the narrowest of the four BLAS types that holds ``stored`` values."""
    promoted = np.result_type(stored, np.float32)
    widest = np.dtype(np.complex128 if promoted.kind == "c" else np.float64)
    return widest if promoted.itemsize >= widest.itemsize else promoted


def double(dtype: DTypeLike) -> DType:
    """Return float64, or complex128 for a complex ``dtype``."""
    return np.result_type(dtype, np.float64)


def epsilon(dtype: DTypeLike) -> float:
    return float(np.finfo(working_dtype(dtype)).eps)


def adjoint(X: Array) -> Array:
    return X.conj().T if X.dtype.kind == "c" else X.T


def times_thin(A: Array, V: Array) -> Array:
    """Return ``A @ V`` in column-major order, which for a thin V makes OpenBLAS a sixth faster."""
    product: Array = (V.T @ A.T).T
    return product


def spans(length: int, step: int) -> list[slice]:
    """Cut ``range(length)`` into slices of ``step``."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def slabs(rows: int, width: int, entries: int = 2**19) -> list[slice]:
    """Cut rows into slices of about ``entries`` numbers, so that temporaries stay small."""
    return spans(rows, entries // max(width, 1))

"""The cut norm of a matrix in memory, dense or sparse: the block with the largest absolute sum.

Border A with minus its row and column sums to get B. Then ‖A‖_C = max xᵀBy / 4 over signs x and y,
which has a semidefinite relaxation (Alon and Naor). B is never formed.
"""

import numpy as np

from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.submatrices import enumeration

_RELAXATION_RANK = 24
_RELAXATION_STEPS = 60
_STARTS = 32
_SIGN_UPDATES = 100
_DENSE_SIDE = 3000  # up to here, a Gram matrix is cheap however sparse A is


def heaviest_block(A: Array | Sparse, rng: np.random.Generator) -> tuple[Array, Array, float]:
    """Return masks of the rows and columns of the best block found, and a proven bound on any block."""
    m, n = A.shape
    if m < n:
        columns, rows, upper = heaviest_block(A.T, rng)
        return rows, columns, upper
    if enumeration.affordable(n, m):
        best = max((_best_reply(A, X.T) for X in enumeration.subsets(n, m)), key=lambda reply: reply[0])
        return best[1], best[2], best[0]
    U, V = _relax(A, rng)
    signs = V @ rng.standard_normal((V.shape[1], _STARTS)) > 0
    _, rows, columns = _best_reply(A, _climb(A, signs[:-1] != signs[-1]))
    # A block holds at most all the positive entries, or all the negative ones.
    upper = float(abs(A).sum() + abs(A.sum())) / 2
    if n * n <= max(A.size, _DENSE_SIDE**2):
        upper = min(upper, _dual_bound(A, U, V))
    return rows, columns, upper


def local_cut_norm(A: Array, rng: np.random.Generator) -> float:
    """Return the largest block sum that sign updates reach from random starts: quick, but unproven."""
    return _best_reply(A, _climb(A, rng.random((A.shape[1], _STARTS)) < 0.5))[0]


def _best_reply(A: Array | Sparse, column_sets: Array) -> tuple[float, Array, Array]:
    """Return the best sum, rows and columns of the blocks whose columns are one of ``column_sets``."""
    sums = A @ column_sets.astype(np.float64)
    totals = np.stack([np.maximum(sums, 0).sum(axis=0), np.maximum(-sums, 0).sum(axis=0)])
    negative, best = np.unravel_index(totals.argmax(), totals.shape)
    rows = sums[:, best] < 0 if negative else sums[:, best] > 0
    return float(totals.max()), rows, column_sets[:, best] > 0


def _climb(A: Array | Sparse, column_sets: Array) -> Array:
    """Choose the best rows and the best columns in turn, towards a positive sum and a negative one."""
    columns = np.hstack([column_sets, column_sets, np.ones((A.shape[1], 2), bool)])
    sign = np.r_[np.repeat([1.0, -1.0], column_sets.shape[1]), 1.0, -1.0]
    for _ in range(_SIGN_UPDATES):
        rows = A @ (columns * sign) > 0
        previous, columns = columns, A.T @ (rows * sign) > 0
        if np.array_equal(columns, previous):
            break
    return columns


def _relax(A: Array | Sparse, rng: np.random.Generator) -> tuple[Array, Array]:
    """Maximise trace(UᵀBV) over U and V with unit rows, one at a time."""
    V = rng.standard_normal((A.shape[1] + 1, _RELAXATION_RANK))
    for _ in range(_RELAXATION_STEPS):
        U = _unit_rows(_bordered_times(A, V))
        V = _unit_rows(_bordered_times(A.T, U))
    return U, V


def _dual_bound(A: Array | Sparse, U: Array, V: Array) -> float:
    """Return ‖D^-½ B E^-½‖₂ √(tr D tr E) / 4, which bounds ‖A‖_C for any positive diagonal D and E.

    The row lengths of BV and BᵀU are the best choice when U and V solve the relaxation.
    """
    d, e = _lengths(_bordered_times(A, V)), _lengths(_bordered_times(A.T, U))
    sums = A.sum(axis=0)
    gram = A.T @ (A * (1 / d[:-1, None])) + np.outer(sums, sums / d[-1])
    gram = _border(_border(gram).T) / np.sqrt(np.outer(e, e))  # E^-½ Bᵀ D⁻¹ B E^-½
    margin = 1 + 1e-6  # far above the rounding errors
    return margin * float(np.sqrt(np.linalg.eigvalsh(gram)[-1] * d.sum() * e.sum())) / 4


def _border(X: Array) -> Array:
    return np.vstack([X, -X.sum(axis=0)])


def _bordered_times(A: Array | Sparse, X: Array) -> Array:
    return _border(A @ (X[:-1] - X[-1]))


def _lengths(X: Array) -> Array:
    """Return the row lengths, raised so that they are safe to divide by."""
    lengths: Array = np.linalg.norm(X, axis=1)
    return lengths + (1e-6 * lengths.mean() or 1.0)


def _unit_rows(X: Array) -> Array:
    return X / _lengths(X)[:, None]

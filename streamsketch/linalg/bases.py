"""Orthonormal bases of tall, thin matrices."""

import numpy as np

from streamsketch.linalg.arrays import Array, DType, adjoint, double, epsilon, spans


def inner(X: Array, Y: Array, quick: bool = False) -> Array:
    """Return ``Xᴴ Y`` in double precision, without a double-precision copy. If ``quick``, only the sums have it."""
    total = np.zeros((X.shape[1], Y.shape[1]), double(np.result_type(X, Y)))
    dtype = np.result_type(X, Y) if quick else total.dtype
    for slab in spans(len(X), max(2**19 // max(*total.shape, 1), 1024)):
        left = X[slab].astype(dtype, copy=False)
        total += adjoint(left) @ (left if Y is X else Y[slab].astype(dtype, copy=False))
    return total


def combine(X: Array, coefficients: Array) -> Array:
    """Return ``X @ coefficients`` in the precision of ``X``."""
    combination: Array = X @ coefficients.astype(X.dtype, copy=False)
    return combination


def thin_qr(X: Array, slack: float = 4, quick: bool = False) -> tuple[Array, Array, Array]:
    """Return Y, C and R, such that ``X = Q R`` for ``Q = Y C``, which is orthonormal to about ``slack`` roundings.

    This is Cholesky-QR, or reflections where that fails. ``quick`` is for columns that are nearly orthogonal.
    """
    Y, earlier = X, None
    while True:
        least_new = 1e4 * epsilon(X.dtype) if quick else 1e4 * epsilon(X.dtype) ** 2
        # A column whose square underflows has no reciprocal that the type can hold.
        R, C = gram_schmidt(inner(Y, Y, quick), max(least_new, 1e-10), float(np.finfo(X.dtype).tiny))
        if len(R) < X.shape[1]:
            return thin_qr(X, slack) if quick and earlier is None else _by_reflections(X)
        if earlier is not None:
            return Y, C, R @ earlier
        cancelled = np.linalg.norm(np.linalg.norm(R, axis=0)[:, None] * C, axis=0).max(initial=0)
        if cancelled ** (1 + quick) < slack:  # a second round would have nothing to mend
            return Y, C, R
        Y, earlier, quick = combine(Y, C), R, True


def _by_reflections(X: Array) -> tuple[Array, Array, Array]:
    Q, R = np.linalg.qr(X)
    signs = np.where(R.diagonal().real < 0, -1, 1).astype(X.dtype)
    return Q, np.diag(signs), R * signs[:, None]


def triangular_factor(X: Array) -> Array:
    """Return the R of a QR factorisation, in double precision."""
    R, _ = gram_schmidt(inner(X, X), 1e-3 if X.dtype == double(X.dtype) else 1e-8)
    return R if len(R) == X.shape[1] else np.asarray(np.linalg.qr(X, mode="r"), R.dtype)


def orthonormalize(X: Array, slack: float = 4, quick: bool = False) -> Array:
    Y, C, _ = thin_qr(X, slack, quick)
    return combine(Y, C)


def thin_svd(X: Array, quick: bool = False) -> tuple[Array, Array, Array]:
    """Return U in the precision of ``X``, and s and Vᴴ in double precision."""
    Y, C, R = thin_qr(X, 16 if quick else 4, quick)
    U, s, Vh = small_svd(R, X.dtype)
    return combine(Y, C @ U), s, Vh


def small_svd(R: Array, precision: DType) -> tuple[Array, Array, Array]:
    """Return the thin SVD, in double precision, of a small matrix that is known only to ``precision``."""
    R = R.astype(double(R.dtype), copy=False)
    if precision != double(precision) and len(R) > 64:
        # Squaring is several times faster, and loses nothing that single precision had.
        squares, U = np.linalg.eigh(R @ adjoint(R))
        if squares[0] > 1e-10 * squares[-1]:
            s, U = np.sqrt(squares[::-1]), U[:, ::-1]
            return U, s, adjoint(U) @ R / s[:, None]
    return np.linalg.svd(R, full_matrices=False)


def gram_schmidt(gram: Array, threshold: float, floor: float = 0) -> tuple[Array, Array]:
    """Given ``gram = YᴴY``, return R and C such that ``Q = Y C`` is orthonormal and ``Y ≈ Q R``.

    Columns go in order. One is skipped if the new part of its squared length is at most ``floor``, or
    the share ``threshold``. Columns are scaled first, so a small but independent one loses no accuracy.
    """
    lengths = np.sqrt(np.maximum(gram.diagonal().real, 0))
    lengths[lengths == 0] = 1
    L, kept = _cholesky_skipping(gram / lengths / lengths[:, None], threshold + floor / lengths**2)
    C = np.zeros((len(gram), len(kept)), gram.dtype)
    C[kept] = _inverse_of_upper(adjoint(L[kept])) / lengths[kept, None]
    return adjoint(L) * lengths, C


def _inverse_of_upper(R: Array) -> Array:
    """Invert by halves. SciPy's routine would wake a second BLAS, whose threads fight NumPy's."""
    if (half := len(R) // 2) < 48:
        return np.linalg.inv(R)
    inverse = np.zeros_like(R)
    first = inverse[:half, :half] = _inverse_of_upper(R[:half, :half])
    last = inverse[half:, half:] = _inverse_of_upper(R[half:, half:])
    inverse[:half, half:] = -first @ R[:half, half:] @ last
    return inverse


def _cholesky_skipping(cosines: Array, thresholds: Array) -> tuple[Array, list[int]]:
    try:
        L = np.linalg.cholesky(cosines)
        if (L.diagonal().real ** 2 > thresholds).all():
            return L, list(range(len(L)))
    except np.linalg.LinAlgError:
        pass
    L = np.zeros_like(cosines, order="F")
    kept: list[int] = []
    for j in range(len(cosines)):
        done = L[:, : len(kept)]
        column = cosines[:, j] - done @ done[j].conj()
        if column[j].real > thresholds[j]:
            L[j:, len(kept)] = column[j:] / np.sqrt(column[j].real)
            kept.append(j)
    return L[:, : len(kept)], kept


def new_directions(V: Array, candidates: Array) -> Array:
    """Return an orthonormal basis of what ``candidates`` add to the orthonormal ``V``."""
    X, eps = candidates, epsilon(V.dtype)
    # Later rounds remove what normalising magnified. Without a third, V's own defect can grow from step to step.
    for least_left, threshold in ((30 * eps, np.sqrt(eps)), (0.5, 0.25), (0.5, 0.25)):
        before = np.linalg.norm(X, axis=0)
        overlap = adjoint(V) @ X
        X = X - V @ overlap
        X = X[:, np.linalg.norm(X, axis=0) > least_left * before]
        X = combine(X, gram_schmidt(inner(X, X), threshold)[1])
        if least_left == 0.5 and np.linalg.norm(overlap, axis=0).max(initial=0) < 0.01:
            break
    return X[:, : len(V) - V.shape[1]]


def complement(top: Array, count: int) -> Array:
    """Return ``count`` orthonormal vectors that are orthogonal to the columns of ``top``."""
    return np.linalg.qr(top, mode="complete")[0][:, len(top) - count :]

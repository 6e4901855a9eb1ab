"""Matrices with a prescribed spectrum, and checks against float64 LAPACK."""

import numpy as np


def orthonormal(rng, length, count, dtype="float64", centred=False):
    X = rng.standard_normal((length, count))
    if np.dtype(dtype).kind == "c":
        X = X + 1j * rng.standard_normal((length, count))
    return np.linalg.qr(X - X.mean(axis=0) if centred else X)[0]


def prescribed(m, n, s, *, centred=False, dtype="float64", seed=0):
    """Return ``U diag(s) Vᴴ`` with random orthonormal factors. With ``centred``, its columns sum to zero."""
    rng = np.random.default_rng(seed)
    U, V = orthonormal(rng, m, len(s), dtype, centred), orthonormal(rng, n, len(s), dtype)
    return ((U * s) @ V.conj().T).astype(dtype)


def lapack_values(A, centred=False):
    A = np.asarray(A, np.result_type(A.dtype, np.float64))
    return np.linalg.svd(A - A.mean(axis=0) if centred else A, compute_uv=False)


def relative_error(found, true):
    return float(np.abs(np.asarray(found) / np.asarray(true)[: len(found)] - 1).max())


def assert_orthonormal(Q, atol):
    Q = np.asarray(Q, np.result_type(Q.dtype, np.float64))
    np.testing.assert_allclose(Q.conj().T @ Q, np.eye(Q.shape[1]), atol=atol)

"""Power steps on a matrix in memory."""

import numpy as np

from streamsketch.linalg.arrays import Array, adjoint, times_thin
from streamsketch.linalg.bases import orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.kernels import sketch_dense
from streamsketch.linalg.randomness import gaussian

_LOOSELY = 1000  # between steps, a basis need only be well conditioned
_SPARSE_START = 128  # from this width, a sparse start is quicker than a dense one


def powered_basis(
    Z: Array, width: int, steps: int, key: int, without: Array | None = None
) -> tuple[Array, Array]:
    """Return ``P = orth((Z Zᴴ)^steps Ω)`` for a random Ω, and ``ZᴴP``. Reads no data."""
    if not steps:
        P = orthonormalize(gaussian(key, (len(Z), width), Z.dtype))
        return P, _adjoint_times(Z, P)
    # From a random start, a whole step would blur directions below sqrt(eps).
    V = orthonormalize(_random_rows(Z, width, key, without), _LOOSELY)
    for step in range(steps):
        P, V = power_step(Z, V, not step, without)
    return P, V


def _random_rows(Z: Array, width: int, key: int, without: Array | None) -> Array:
    """Return ``ZᴴΩ``."""
    rows = _mixed(Z, width, key)
    if without is not None:
        rows -= np.dot(_mixed(without, width, key), adjoint(without) @ Z)
    return adjoint(rows)


def _mixed(X: Array, width: int, key: int) -> Array:
    if not _SPARSE_START <= width <= len(X) // 2:
        dense: Array = gaussian(key, (len(X), width), X.dtype).T @ X
        return dense
    buckets, signs = Embedding(width, 4, key).entries(np.arange(len(X)), X.dtype)
    # With weights of unequal size, two rows in the same buckets are still told apart.
    signs *= np.random.default_rng(key).uniform(0.5, 1.5, signs.shape)
    mixed = np.zeros((width, X.shape[1]), X.dtype)
    sketch_dense(X, buckets, signs, 0, X.shape[1], mixed, 0)
    return mixed


def power_step(Z: Array, V: Array, is_first: bool, without: Array | None = None) -> tuple[Array, Array]:
    """Return ``P = orth(Z V)`` and ``ZᴴP``, for Z less its part along the unit column ``without``.

    Z is (l, n) and V is (n, b), so this costs O(l n b). After the first step, V need not be orthonormal:
    each column is then close to a direction of its own.
    """
    Y = times_thin(Z, V)
    if without is not None:
        Y -= without @ (adjoint(without) @ Y)
    P = orthonormalize(Y, _LOOSELY, quick=not is_first)
    return P, _adjoint_times(Z, P)


def _adjoint_times(Z: Array, P: Array) -> Array:
    return adjoint(adjoint(P) @ Z)  # conjugates the thin factor, not the sketch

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
    V = orthonormalize(_random_rows(Z, width, key), _LOOSELY)
    for step in range(steps):
        P, V = power_step(Z, V, not step, without)
    return P, V


def _random_rows(Z: Array, width: int, key: int) -> Array:
    if not _SPARSE_START <= width <= len(Z) // 2:
        return _adjoint_times(Z, gaussian(key, (len(Z), width), Z.dtype))
    buckets, signs = Embedding(width, 4, key).entries(np.arange(len(Z)), Z.dtype)
    # With weights of unequal size, two rows in the same buckets are still told apart.
    signs *= np.random.default_rng(key).uniform(0.5, 1.5, signs.shape)
    rows = np.zeros((width, Z.shape[1]), Z.dtype)
    sketch_dense(Z, buckets, signs, 0, Z.shape[1], rows, 0)
    return adjoint(rows)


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

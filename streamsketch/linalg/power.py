"""Power steps on a matrix in memory."""

from streamsketch.linalg.arrays import Array, adjoint
from streamsketch.linalg.bases import orthonormalize, thin_svd


def powered_row_space(sketch: Array, start: Array, steps: int) -> tuple[Array, Array]:
    """Return the leading right singular vectors and values of Z in ``(ZᴴZ)^steps Zᴴ start``.

    Here ``Z = sketch`` is (l, n). Reads no data: each step costs O(l n b).
    """
    P = orthonormalize(start)  # (l, b)
    for step in range(steps):
        # One factor at a time: their product would blur directions below sqrt(eps).
        V = orthonormalize(_adjoint_times(sketch, P), rounds=1)  # (n, b)
        P = orthonormalize(sketch @ V, rounds=1 + (step == steps - 1))
    V, s, _ = thin_svd(_adjoint_times(sketch, P))
    return V, s


def _adjoint_times(Z: Array, P: Array) -> Array:
    return adjoint(adjoint(P) @ Z)  # conjugates the thin factor, not the sketch

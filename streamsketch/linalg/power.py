"""Power steps on a matrix in memory."""

from streamsketch.linalg.arrays import Array, adjoint, times_thin
from streamsketch.linalg.bases import orthonormalize, thin_svd


def powered_row_space(sketch: Array, start: Array, steps: int) -> tuple[Array, Array]:
    """Return the leading right singular vectors and values of Z in ``(ZᴴZ)^steps Zᴴ start``.

    Here ``Z = sketch`` is (l, n). Reads no data: each step costs O(l n b).
    """
    P = orthonormalize(start)  # (l, b)
    for step in range(steps):
        V = _adjoint_times(sketch, P)  # (n, b)
        # From a random start, a whole step would blur directions below sqrt(eps).
        # Later, each column is already close to a direction of its own.
        P = orthonormalize(times_thin(sketch, V if step else orthonormalize(V)))
    V, s, _ = thin_svd(_adjoint_times(sketch, P))
    return V, s


def _adjoint_times(Z: Array, P: Array) -> Array:
    return adjoint(adjoint(P) @ Z)  # conjugates the thin factor, not the sketch

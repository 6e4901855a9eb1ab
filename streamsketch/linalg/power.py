"""Power steps on a matrix in memory."""

from streamsketch.linalg.arrays import Array, adjoint, times_thin
from streamsketch.linalg.bases import combine, orthonormalize, thin_svd

# Between steps a basis need only be well conditioned, so this much cancellation takes no second round.
_LOOSELY = 1000


def powered_svd(
    sketch: Array, start: Array, steps: int, without: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return the leading P, s and V of ``Z ≈ P diag(s) Vᴴ``, with V in the range of ``(ZᴴZ)^steps Zᴴ start``.

    Here ``Z = sketch`` is (l, n), less its part along the unit column ``without``.
    Reads no data: each step costs O(l n b).
    """

    def cleared(P: Array) -> Array:
        return P if without is None else P - without @ (adjoint(without) @ P)

    P = cleared(start) if steps else orthonormalize(cleared(start))  # (l, b)
    for step in range(steps):
        V = _adjoint_times(sketch, P)  # (n, b)
        # From a random start, a whole step would blur directions below sqrt(eps).
        # Later, each column is already close to a direction of its own.
        P = orthonormalize(cleared(times_thin(sketch, V if step else orthonormalize(V, _LOOSELY))), _LOOSELY)
    V, s, Wh = thin_svd(_adjoint_times(sketch, P))
    return combine(P, adjoint(Wh)), s, V


def _adjoint_times(Z: Array, P: Array) -> Array:
    return adjoint(adjoint(P) @ Z)  # conjugates the thin factor, not the sketch

"""A growing basis V with its products, and the two decompositions that they give."""

from dataclasses import dataclass

import numpy as np

from streamsketch.core.panel import Panel
from streamsketch.linalg.arrays import Array, DType, adjoint, epsilon
from streamsketch.linalg.bases import (
    combine,
    gram_schmidt,
    inner,
    new_directions,
    orthonormalize,
    small_svd,
    triangular_factor,
)

NULL_EPSILONS = 5  # values below this many times eps·σ₁ cannot be told from zero


@dataclass(frozen=True, eq=False)
class Factors:
    """``A ≈ (Y C) diag(s) Vᴴ``. The columns of V are orthogonal to rounding, and not yet unit."""

    s: Array
    V: Array  # (n, len(s))
    Y: Panel | None  # (m, d)
    C: Array  # (d, len(s))


class Krylov:
    """V with orthonormal columns, ``Y = A V``, ``H = AᴴY`` and ``G = YᴴY``."""

    def __init__(self, length: int, dtype: DType, witness: Array | None = None) -> None:
        self.witness = witness  # a few rows that sketch A, and had no part in choosing V
        self.V = self.H = np.zeros((length, 0), dtype)
        self.G: Array = np.zeros((0, 0))
        self.Y: Panel | None = None

    @property
    def size(self) -> int:
        return int(self.V.shape[1])

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in (self.V, self.H, self.Y, self.witness) if held is not None)

    @property
    def _rounding(self) -> float:
        """The squared length of a column of Y that holds nothing but rounding."""
        return float((NULL_EPSILONS * epsilon(self.V.dtype)) ** 2 * self.G.diagonal().real.max())

    @property
    def _least_new(self) -> float:
        """Rounding in H is divided by what is new in each column of Y, so a smaller share counts as none."""
        return float(np.sqrt(epsilon(self.V.dtype)))

    def _triangle(self) -> tuple[Array, Array]:
        """Return R and C, with ``Y C`` orthonormal and ``Y = (Y C) R``."""
        return gram_schmidt(self.G, 100 * epsilon(self.V.dtype), self._rounding)

    def blind_spot(self) -> float:
        """Return the largest singular value that could hide in the columns of Y that count as nothing new."""
        _, C = gram_schmidt(self.G, self._least_new, self._rounding)
        return float(np.sqrt(self._least_new * self.G.diagonal().real[~C.any(axis=1)].max(initial=0)))

    def take_ritz_vectors(self, count: int) -> Array:
        """Empty the basis, and return its leading Ritz vectors, null ones included."""
        W = adjoint(np.linalg.svd(self._triangle()[0])[2])
        V = orthonormalize(combine(self.V, W[:, :count]))
        self.clear()
        return V

    def extend(self, V: Array, Y: Panel | None, gram: Array, H: Array | None) -> None:
        """Add directions. Their products with the earlier Y follow from the earlier H."""
        cross = inner(self.H, V)
        self.G = np.block([[self.G, cross], [adjoint(cross), gram]])
        self.V = np.hstack([self.V, V]) if self.size else V
        self.Y = self.Y.beside(Y) if self.Y and Y else Y
        if H is not None:
            self.complete(H)

    def complete(self, H: Array) -> None:
        """Add the H of the latest directions."""
        if old := self.H.shape[1]:
            # The rounding in a column of H follows the length of its Y, so trust the shorter of each pair.
            lengths = self.G.diagonal().real
            cross = np.where(
                lengths[:old, None] > lengths[old:], inner(self.V[:, :old], H), self.G[:old, old:]
            )
            self.G[:old, old:], self.G[old:, :old] = cross, adjoint(cross)
        self.H = np.hstack([self.H, H]) if old else H

    def ritz(self, count: int) -> tuple[Factors, Array]:
        """Return the SVD of ``A V Vᴴ``, for which ``A V = U Σ`` is exact, and its V as coefficients."""
        R, C = self._triangle()
        left, s, right = small_svd(R, self.V.dtype)
        W = adjoint(right)
        return Factors(s[:count], combine(self.V, W[:, :count]), self.Y, C @ left[:, :count]), W

    def nystrom(self, count: int) -> Factors:
        """Return the SVD of ``Q Qᴴ A`` with ``Q = orth(Y)``: half a power step further, for no more reading."""
        return nystrom(self.H, self.G, count, self._least_new, self._rounding, self.Y)

    def residual_levels(self, factors: Factors) -> Array:
        """Return ``‖A r‖² / ‖r‖²`` as the witness has it, for the part r of each Nyström vector outside the basis."""
        R = combine(self.V, self.G @ factors.C)
        R -= factors.V
        seen, whole = (np.einsum("ij,ij->j", X.conj(), X).real.astype(float) for X in (self.witness @ R, R))
        levels: Array = seen / np.maximum(whole, 1e-300)
        return levels

    def next_block(self, W: Array) -> Array:
        """Return what one more power step on the Ritz vectors ``V W`` adds to the basis."""
        return new_directions(self.V, combine(self.H, W))

    def clear(self) -> None:
        self.V = self.H = np.zeros((len(self.V), 0), self.V.dtype)
        self.G, self.Y = np.zeros((0, 0)), None

    def rotate(self, W: Array, Y: Panel | None = None) -> None:
        """Keep only the directions ``V W``, whose products ``Y W`` the caller has formed."""
        self.V, self.H, self.G, self.Y = combine(self.V, W), combine(self.H, W), adjoint(W) @ self.G @ W, Y


def nystrom(
    H: Array, G: Array, count: int, threshold: float, floor: float = 0, Y: Panel | None = None
) -> Factors:
    """Return the leading factors of ``H G⁺ Hᴴ = V diag(s²) Vᴴ``."""
    _, C = gram_schmidt(G, threshold, floor)
    Bh = combine(H, C)  # (n, d), the adjoint of QᴴA
    _, s, right = small_svd(triangular_factor(Bh), Bh.dtype)
    W = adjoint(right[:count])
    return Factors(s[:count], combine(Bh, W), Y, C @ W)


def krylov_bytes(length: int, size: int, dtype: DType) -> int:
    """Bound the memory of a basis of ``size`` vectors while it is being decomposed."""
    return (5 * length * dtype.itemsize + 12 * size * 2 * dtype.itemsize) * size

"""Kernel matrices, computed a block at a time and never stored."""

import hashlib
from typing import Literal, TypeAlias, get_args

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.source import Box, Reader, Source, box_shape
from streamsketch.linalg.arrays import Array
from streamsketch.linalg.kernels import manhattan_distances

Kernel: TypeAlias = Literal["rbf", "laplacian", "polynomial", "linear"]


class KernelSource(Source):
    """``K[i, j] = kernel(points[i], points[j])``, with scikit-learn's definitions."""

    compressed = True  # a pass costs far more than copying

    def __init__(self, points: Array, kernel: Kernel, gamma: float | None, degree: int, coef0: float) -> None:
        if kernel not in get_args(Kernel):
            raise InputError(f"kernel must be one of {', '.join(get_args(Kernel))}, not {kernel!r}.")
        if points.dtype.kind == "c":
            raise InputError(
                "Kernels need real points. Put the real and imaginary parts in separate columns."
            )
        self.gamma = 1 / points.shape[1] if gamma is None else float(gamma)
        if not (0 < self.gamma < np.inf and coef0 >= 0 and degree >= 1 and degree == int(degree)):
            raise InputError("A PSD kernel needs gamma > 0, coef0 >= 0 and a whole degree >= 1.")
        if kernel == "rbf":
            points = _lift(points, self.gamma)
        self.points, self.kernel, self.degree, self.coef0 = points, kernel, int(degree), coef0
        self.name = f"the {kernel} kernel of {len(points)} points"
        self.shape, self.dtype, self.chunks = (len(points), len(points)), points.dtype, (256, 256)

    def open(self) -> Reader:
        return _KernelReader(self)

    def fingerprint(self) -> str:
        sample = np.ascontiguousarray(self.points[:: max(1, self.points.nbytes >> 22)])
        return (
            f"{self.name} {self.gamma} {self.degree} {self.coef0} {hashlib.sha256(sample.data).hexdigest()}"
        )

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return super().reader_bytes(extents) + extents[0] * self.points[0].nbytes


def _lift(points: Array, gamma: float) -> Array:
    """Return rows ``(z, −‖z‖²/2, 1)``, so that one product gives the exponent ``−γ‖x − y‖²``."""
    lifted = np.ones((len(points), points.shape[1] + 2), points.dtype)
    z = lifted[:, :-2]
    # Distances do not change under centring, and cancel far less.
    np.subtract(points, points.mean(axis=0, dtype=np.float64).astype(points.dtype), out=z)
    z *= np.sqrt(2 * gamma)
    lifted[:, -2] = -0.5 * np.einsum("ij,ij->i", z, z, dtype=np.float64)
    return lifted


class _KernelReader(Reader):
    def __init__(self, source: KernelSource) -> None:
        self.source, self.buffer = source, Buffer()

    def read(self, box: Box) -> Array:
        source = self.source
        X, Y = source.points[box[0]], source.points[box[1]]
        K = self.buffer.array(box_shape(box), source.dtype)
        if source.kernel == "rbf":
            swapped = np.concatenate([X[:, :-2], X[:, :-3:-1]], axis=1)
            np.exp(np.minimum(np.matmul(swapped, Y.T, out=K), 0, out=K), out=K)
        elif source.kernel == "laplacian":
            manhattan_distances(X, Y, K)
            np.exp(np.multiply(K, -source.gamma, out=K), out=K)
        else:
            np.matmul(X, Y.T, out=K)
            if source.kernel == "polynomial":
                np.power(
                    np.add(np.multiply(K, source.gamma, out=K), source.coef0, out=K), source.degree, out=K
                )
        return K

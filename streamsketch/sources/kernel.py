"""Kernel matrices, computed a block at a time and never stored."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Literal, TypeAlias, get_args

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.positions import as_array, overlap
from streamsketch.core.source import Box, Reader, Source, box_shape
from streamsketch.linalg.arrays import Array, epsilon, slabs
from streamsketch.linalg.kernels import manhattan_distances

KernelName: TypeAlias = Literal["rbf", "laplacian", "polynomial", "linear"]


@dataclass(frozen=True)
class Kernel:
    """A positive semidefinite kernel, with scikit-learn's parameters."""

    name: KernelName
    gamma: float | None
    degree: int
    coef0: float

    def __post_init__(self) -> None:
        if self.name not in get_args(KernelName):
            raise InputError(f"kernel must be one of {', '.join(get_args(KernelName))}, not {self.name!r}.")
        if self.gamma is not None and not (isinstance(self.gamma, Real) and 0 < self.gamma < np.inf):
            raise InputError(f"gamma must be a positive number, or None for 1 / columns, not {self.gamma!r}.")
        if not (isinstance(self.coef0, Real) and 0 <= self.coef0 < np.inf):
            raise InputError(f"coef0 must be at least 0 for the kernel to be PSD, not {self.coef0!r}.")


class KernelSource(Source):
    """``K[i, j] = kernel(points[i], points[j])``."""

    compressed = True  # a pass costs far more than copying
    symmetric = True

    def __init__(self, points: Array, kernel: Kernel) -> None:
        self.kernel, self.gamma = kernel, float(kernel.gamma or 1 / points.shape[1])
        self.name = f"the {kernel.name} kernel of {len(points)} points"
        self.shape, self.dtype, self.chunks = (len(points), len(points)), points.dtype, (256, 256)
        lifted = _lift(points, self.gamma) if kernel.name == "rbf" else None
        self.is_lifted, self.points = lifted is not None, points if lifted is None else lifted

    def open(self) -> Reader:
        return _KernelReader(self)

    def fingerprint(self) -> str:
        return f"{self.kernel} {self.points.shape} {self._digest}"

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        # The block, a temporary of up to twice its size, and copies of its points.
        return 3 * super().reader_bytes(extents) + 8 * sum(extents) * int(self.points.shape[1])

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self.points).data).hexdigest()


def _lift(points: Array, gamma: float) -> Array | None:
    """Return rows ``(z, −‖z‖²/2, 1)``, so that one product gives the exponent ``−γ‖x − y‖²``.

    That product loses eps·‖z‖² to cancellation, so the points are centred, and widened if they
    spread over many bandwidths. Return None if even double precision would lose too much.
    """
    mean, parts = points.mean(axis=0, dtype=np.float64), slabs(len(points), points.shape[1])
    spread = 2 * gamma * max(np.square(points[part] - mean).sum(axis=1).max() for part in parts)
    allowed = 1e-5 if points.dtype == np.float32 else 1e-12
    dtype = points.dtype if spread * epsilon(points.dtype) <= allowed else np.dtype(np.float64)
    if spread * epsilon(dtype) > allowed:
        return None
    lifted = np.ones((len(points), points.shape[1] + 2), dtype)
    for part in parts:
        z = (points[part] - mean) * np.sqrt(2 * gamma)
        lifted[part, :-2], lifted[part, -2] = z, -0.5 * np.vecdot(z, z)
    return lifted


class _KernelReader(Reader):
    def __init__(self, source: KernelSource) -> None:
        self.source, self.buffer = source, Buffer()

    def read(self, box: Box) -> Array:
        source, kernel = self.source, self.source.kernel
        X, Y = source.points[box[0]], source.points[box[1]]
        K = self.buffer.array(box_shape(box), source.dtype)
        if kernel.name in ("rbf", "laplacian"):
            self._exponents(X, Y, K)
            K[tuple(map(as_array, overlap(*box)))] = 0  # each point against itself, free of rounding
            return _exp(K)
        with np.errstate(over="ignore", invalid="ignore"):  # the survey says where
            np.matmul(X, Y.T, out=K)
            if kernel.name == "polynomial":
                base = K * source.gamma + float(kernel.coef0)
                K[...] = base
                for _ in range(kernel.degree - 1):  # several times faster than np.power
                    K *= base
        return K

    def _exponents(self, X: Array, Y: Array, out: Array) -> None:
        source = self.source
        if source.is_lifted:
            np.matmul(np.concatenate([X[:, :-2], X[:, :-3:-1]], axis=1), Y.T, out=out)
        elif source.kernel.name == "laplacian":
            manhattan_distances(X, Y, out)
            out *= -source.gamma
        else:
            from scipy.spatial.distance import cdist

            np.multiply(cdist(X, Y, "sqeuclidean"), -source.gamma, out=out)


def _exp(K: Array) -> Array:
    """Exponentiate in place. Values far below rounding become zero, as subnormal products are very slow."""
    floor = 0.7 * float(np.log(np.finfo(K.dtype).tiny))
    if K.min() >= floor:
        return np.exp(K, out=K)
    kept = floor <= K
    np.exp(np.maximum(K, floor, out=K), out=K)
    K *= kept
    return K

"""The result of ``ss.nystrom``."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array, double, slabs
from streamsketch.linalg.bases import inner
from streamsketch.results.base import Decomposition


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NystromResult(Decomposition):
    """``A ≈ eigenvectors @ diag(eigenvalues) @ eigenvectorsᴴ``."""

    eigenvalues: Array
    eigenvectors: Any

    kind = "nystrom"
    title = "Nyström approximation"
    arrays: ClassVar = {"eigenvalues": ("mode",), "eigenvectors": ("row", "mode")}

    @property
    def factors(self) -> tuple[Any, Array, Any]:
        return self.eigenvectors, self.eigenvalues, self.eigenvectors.T

    def solve(self, b: ArrayLike, ridge: float) -> Array:
        """Return x with ``(Â + ridge I) x = b``, where Â is the approximation. ``b`` may have columns."""
        U, b = np.asarray(self.eigenvectors), np.asarray(b)
        if not (isinstance(ridge, Real) and 0 < ridge < np.inf):
            raise InputError(f"ridge must be positive, since the approximation is singular, not {ridge!r}.")
        if b.ndim not in (1, 2) or len(b) != len(U) or b.dtype.kind not in "biufc":
            raise InputError(f"b must have {len(U)} rows of numbers, not {b.dtype} of shape {b.shape}.")
        # Solving with UᴴU, which is the identity only to rounding, keeps a tiny ridge from magnifying that.
        values = self.eigenvalues.astype(np.float64)
        core = values[:, None] * inner(U, U) + float(ridge) * np.eye(len(values))
        x = b.reshape(len(b), -1).astype(double(np.result_type(U, b)))
        coefficients = np.linalg.solve(core, values[:, None] * inner(U, x))
        for slab in slabs(*U.shape):  # so that U is never copied whole into double precision
            x[slab] -= U[slab] @ coefficients
        return (x / float(ridge)).reshape(b.shape)

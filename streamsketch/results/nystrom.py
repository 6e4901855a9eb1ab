"""The result of ``ss.nystrom``."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array, adjoint, double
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
        U, b = np.asarray(self.eigenvectors, double(self.eigenvectors.dtype)), np.asarray(b)
        if not 0 < ridge < np.inf:
            raise InputError(f"ridge must be positive, since the approximation is singular, not {ridge!r}.")
        if b.ndim not in (1, 2) or len(b) != len(U):
            raise InputError(f"b must have {len(U)} rows, not shape {b.shape}.")
        # Solving with UᴴU, which is the identity only to rounding, keeps a tiny ridge from magnifying that.
        values = self.eigenvalues.astype(np.float64)
        core = values[:, None] * (adjoint(U) @ U) + ridge * np.eye(len(values))
        x: Array = (b - U @ np.linalg.solve(core, (values * (adjoint(U) @ b).T).T)) / ridge
        return x

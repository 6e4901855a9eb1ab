"""What every method returns, and the decisions that depend on it alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsketch.linalg.arrays import Array, DType, adjoint, epsilon, working_dtype
from streamsketch.linalg.bases import orthonormalize
from streamsketch.methods.estimates import noise_level, rounding_error
from streamsketch.methods.first_pass import Problem
from streamsketch.methods.krylov import NULL_EPSILONS, Factors


@dataclass(frozen=True, eq=False)
class Solution:
    """Factors of ``problem.matrix / problem.unit``, often a few more than were asked for."""

    problem: Problem
    factors: Factors
    method_error: Array  # of each value, rounding aside
    witness: Array | None = None  # a sketch of a few rows
    measured_tail: float | None = None  # the squared norm outside the factors, if the method knows it

    @cached_property
    def resolution(self) -> float:
        """Values up to this are rounding in the stored type, and are returned as zero."""
        return 3 * self._noise(self._stored) + NULL_EPSILONS * epsilon(self._stored) * self._largest

    @cached_property
    def rank(self) -> int:
        request, s = self.problem.request, self.factors.s
        if request.energy is None:
            return request.rank
        enough = int(np.searchsorted(np.cumsum(s**2), self._energy_target)) + 1
        return max(1, min(enough, request.rank, int((s > self.resolution).sum())))

    @cached_property
    def s(self) -> Array:
        """The values to return that are not null."""
        leading = self.factors.s[: self.rank]
        return leading[leading > self.resolution]

    @property
    def lacks_energy(self) -> bool:
        if self.problem.request.energy is None or self.rank >= min(self.problem.matrix.shape):
            return False
        exhausted = len(self.factors.s) > len(self.s) and self.factors.s[len(self.s)] <= self.resolution
        return bool(self.s @ self.s < self._energy_target and not exhausted)

    @cached_property
    def rounding(self) -> Array:
        shape, dtype = self.problem.matrix.shape, self.problem.matrix.working_dtype
        returning = epsilon(self._stored) / 2 if dtype != self._stored else 0
        return rounding_error(self.s, self._noise(dtype), shape, dtype) + returning

    @property
    def errors(self) -> Array:
        return self.method_error[: len(self.s)] + self.rounding

    @property
    def is_settled(self) -> bool:
        """Whether more passes are pointless: it is within ``tol``, or only rounding is left."""
        within = self.errors <= self.problem.request.tol
        return bool((within | (self.method_error[: len(self.s)] < self.rounding)).all())

    @property
    def frobenius(self) -> float:
        """Return ``‖A − UΣVᴴ‖_F / ‖A‖_F``."""
        total, s = self.problem.total, self.factors.s
        residual = total - self.s @ self.s
        is_cancelled = residual < 300 * epsilon(self.problem.matrix.working_dtype) * total
        if self.measured_tail is not None:
            residual = self.measured_tail + (s[len(self.s) :] ** 2).sum()
        elif self.witness is not None and is_cancelled:
            V = orthonormalize(self.factors.V[:, : len(self.s)])
            residual = np.linalg.norm(self.witness - self.witness @ V @ adjoint(V)) ** 2
        return float(np.sqrt(max(residual, 0) / total)) if total else 0.0

    @property
    def _energy_target(self) -> float:
        slack = 10 * epsilon(self.problem.matrix.working_dtype)
        return ((self.problem.request.energy or 1) - slack) * self.problem.total

    @property
    def _stored(self) -> DType:
        return working_dtype(self.problem.matrix.source.dtype)

    @property
    def _largest(self) -> float:
        return float(self.factors.s.max(initial=0))

    def _noise(self, dtype: DType) -> float:
        problem = self.problem
        return noise_level(self._largest, problem.total, problem.matrix.shape, dtype) + problem.centring_noise

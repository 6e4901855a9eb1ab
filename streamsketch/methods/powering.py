"""Power steps on a sketch, for as long as they pay, and how many of its vectors the next pass needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamsketch.core.job import Request, Settings
from streamsketch.linalg.arrays import Array, adjoint, epsilon
from streamsketch.linalg.bases import thin_svd
from streamsketch.linalg.kernels import sum_of_squares
from streamsketch.linalg.power import power_step, powered_basis
from streamsketch.methods.estimates import forecast, sketch_error
from streamsketch.methods.first_pass import oriented

NARROWEST = 24  # a product with fewer vectors takes as long


def margin(oversample: Array | int) -> Array:
    """Return how far below ``tol`` a narrowed basis must promise to be. A few dozen vectors cost less than a read."""
    margins: Array = np.select([oversample < 32, oversample < 56], [10, 7], 1.4)
    return margins


@dataclass(frozen=True, eq=False)
class Powered:
    """``Z ≈ (P W) diag(s) Vᴴ`` after some power steps on a sketch Z."""

    request: Request
    wants_ritz: bool  # Ritz values within `tol` would spare a pass: for the scores, or for the product back
    P: Array
    W: Array
    s: Array
    V: Array
    total: float  # the squared norm of Z
    size: float  # Z is as noisy as a sketch of these many rows
    steps: int

    @cached_property
    def rank(self) -> int:
        if self.request.energy is None:
            return min(self.request.rank, len(self.s))
        # The sketch overstates each value.
        kept = np.cumsum(np.maximum(self._squares - 3 * self._tails[-1] / self.size, 0))
        return min(int(np.searchsorted(kept, self.request.energy * self.total)) + 4, len(self.s))

    def beyond(self, width: Array | int) -> tuple[Array, Array, Array]:
        """Return the squares of the last value asked for and of value ``width``, and the sum of those beyond."""
        return self._squares[self.rank - 1], self._lifted[width - 1], self._tails[width - 1]

    def forecast(self, width: Array | int) -> Array:
        """Return the error that a pass with the first ``width`` vectors is likely to report."""
        # The report is the worst of many noisy values. After one step, the term for unfinished steps covers that.
        scatter = 1.3 if self.rank >= 100 and self.steps > 1 else 1
        return scatter * forecast(*self.beyond(width), self.size, self._lifted[-1], self.steps)

    def sufficient_width(self, least: int = 0) -> int:
        rank, widest = self.rank, len(self.s)
        widths = np.arange(max(rank + rank // 8 + 15, least + 7, NARROWEST) // 8 * 8, widest, 8)
        wants_ritz = self.wants_ritz and self.ritz_will_do(widest)
        for width in widths[self.forecast(widths) * margin(widths - rank) < self.request.tol].tolist():
            if not wants_ritz or self.ritz_will_do(width):
                return int(width)
        return widest if self.request.energy is None else min(widest, 2 * rank + 24)

    def ritz_will_do(self, width: int) -> bool:
        errors = sketch_error(self.s[:width], self._tails[width - 1], self.size, self.steps)
        return bool(1.5 * errors[self.rank - 1] < self.request.tol)

    @cached_property
    def _squares(self) -> Array:
        return np.maximum(self.s, 1e-150) ** 2

    @cached_property
    def _lifted(self) -> Array:
        """The squares, with the last ones raised by what few steps leave out of them on a steep spectrum."""
        squares, width = self._squares, len(self.s)
        slope = np.log(squares[self.rank - 1] / squares[-1]) / np.log(width / self.rank + 1e-9)
        lag = 0.3 * min(slope, 3) / max(self.steps, 1) ** 2
        lifted: Array = squares * (1 + lag * (np.arange(1, width + 1) / width) ** 4)
        return lifted

    @cached_property
    def _tails(self) -> Array:
        rounding = 10 * epsilon(self.V.dtype) * self.total
        tails: Array = np.maximum(self.total - np.cumsum(self._squares), 0) + rounding
        return tails


def power(
    request: Request, settings: Settings, Z: Array, size: float, key: int, without: Array | None = None
) -> Powered:
    """Take the planned steps on Z less its part along the unit column ``without``, or as few as will do."""
    total = sum_of_squares(Z.ravel()) - (0 if without is None else sum_of_squares((without.T @ Z).ravel()))
    most, rows = settings.power_iterations or 0, oriented(request, settings).shape[0]
    steps = min(most, 1) if settings.narrows else most
    wants_ritz = not settings.transposed if settings.fused and request.wants_scores else not settings.fused
    P, H = powered_basis(Z, min(settings.width, *Z.shape), steps, key, without)
    while True:
        V, s, Wh = thin_svd(H, quick=steps > 0)
        found = Powered(request, wants_ritz, P, adjoint(Wh), s, V, total, size, steps)
        if steps == most or not _another_step_pays(found, rows):
            return found
        del found, H
        (P, H), steps = power_step(Z, V, False, without), steps + 1
        del V


def _another_step_pays(now: Powered, rows: int) -> bool:
    """Say whether a step would spare the passes more than it costs: some of their width, or some of their number."""
    then = replace(now, steps=now.steps + 1)
    width, narrower = now.sufficient_width(), then.sufficient_width()
    error, lower = now.forecast(width), then.forecast(narrower)
    if (width - narrower) * rows > len(now.s) * len(now.P):
        return True
    if now.wants_ritz and then.ritz_will_do(narrower) and not now.ritz_will_do(width):
        return True
    return bool(1.3 * error > now.request.tol and lower < 0.8 * error)

"""Estimated relative errors of singular values, from what the passes computed anyway.

The forms come from perturbation theory. The constants are fitted by benchmarks/calibration.py.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamsketch.linalg.arrays import Array, DType, epsilon

SAFETY = 1.4
EDGE_RESIDUALS = 2.0
LEVEL_SAFETY, LEAST_SHARE = 1.05, 0.25


def noise_level(largest: float, total: float, shape: tuple[int, int], dtype: DType) -> float:
    """Return the singular value that rounding in ``dtype`` alone would produce."""
    spread = np.sqrt(total) * (shape[0] ** -0.5 + shape[1] ** -0.5)
    return float(epsilon(dtype) * (spread + largest / 2))


def rounding_error(s: Array, noise: float, shape: tuple[int, int], dtype: DType) -> Array:
    ratio = noise / np.maximum(s, np.finfo(np.float64).tiny + noise / 1e10)
    error: Array = ratio**2 + 2 * ratio / np.sqrt(min(shape)) + 3 * epsilon(dtype) + 1e-15
    return error


def gram_error(s: Array, largest_square: float, size: int, dtype: DType) -> Array:
    """Return the error of square roots of the eigenvalues of a Gram matrix formed in ``dtype``."""
    noise = epsilon(dtype) * largest_square * (0.4 + 4 / np.sqrt(size))
    error: Array = noise / np.maximum(s**2, noise + np.finfo(np.float64).tiny)
    return error


def projected_error(gram_values: Array, ritz_values: Array, bound: Array) -> Array:
    """Tighten the ``bound`` on a Gram matrix's errors, now that a product with the data has measured them."""
    measured = np.abs(gram_values**2 - ritz_values**2) / (2 * ritz_values**2)
    error: Array = np.minimum(bound, 3 * np.maximum.accumulate(_ahead(measured, 2)))
    return error


def sketch_error(s: Array, tail: float, size: float, steps: int) -> Array:
    """Return the error of values found in the powered range of a sketch of ``size``, a priori.

    ``s`` are all b values of the basis, and ``tail`` is the squared norm outside it.
    """
    squares = np.maximum(s**2, np.finfo(np.float64).tiny + tail * 1e-30)
    floor = tail / size / squares
    # A direction with squared ratio x to this value costs (1 − x) x^(2q + 1), at worst at `ratio`.
    ratio = np.minimum(squares[-1] / squares, 1 - 1 / (2 * steps + 2))
    crowding = np.minimum(tail / np.arange(len(s), 0, -1) / squares[-1], 1e6)
    left_over = (1 - ratio) * ratio ** (2 * steps + 1) * crowding
    error: Array = np.minimum(1.5 * floor + 3 * left_over, 1)
    return error


def odds_outside(s: Array, tail: float, size: float, steps: int, later_steps: int = 0) -> Array:
    """Return how much of each value's direction lies outside a basis, for each part inside, a priori.

    The basis has had ``steps`` power steps on a sketch of ``size``, and ``later_steps`` on the matrix.
    """
    squares = np.maximum(s, 1e-150) ** 2
    last = min(squares[-1], tail)
    # The sketch's noise, and what the power steps have left of the many directions below the last.
    crowding = min(tail / len(s) / (last + 1e-300), 1e6)
    at_start = tail / size / squares + crowding * (last / squares) ** (2 * steps + 1)
    odds: Array = at_start * (last / squares) ** (2 * later_steps)
    return odds


class Outside(NamedTuple):
    """What sketches have measured of the matrix outside a basis."""

    levels: Array  # for each vector, the mean square that its residual meets there
    ceiling: float = 0  # the largest square there, where the last value says nothing about it


def krylov_error(
    before: Array,
    after: Array,
    tail: float,
    odds: Array | float = 0.0,
    reach: int = 0,
    seen: Outside | None = None,
) -> Array:
    """Return the error of the b values ``after`` a half step, given those ``before`` it.

    The half step turned each vector out of the basis by an angle whose squared sine w is its gain.
    If the matrix reaches the square μ out there, the true square is an eigenvalue of a 2 × 2 matrix.
    ``tail`` is the squared norm outside the values, and ``odds`` are from ``odds_outside``.
    A Krylov step gives the number of vectors that it has worked on as ``reach``.
    """
    squares = np.maximum(after, 1e-150) ** 2
    gains = np.minimum(np.abs(1 - before**2 / squares), 1)
    # The last value marks where the outside begins, as nearly as a residual says.
    residuals = np.sqrt(_ahead(gains, 1) if reach else gains[-4:].mean())
    edge = squares[reach - 1] * (1 + (1 if 0 < reach < len(after) else EDGE_RESIDUALS) * residuals)
    w, edge = SAFETY * gains, np.minimum(np.minimum(edge, tail), 1e3 * squares)
    excess = _excess(w if seen is None else w * _share(_steadied(seen.levels), edge, squares), edge / squares)
    if seen and seen.ceiling:
        ceiling = np.minimum(seen.ceiling, 1e3 * squares)
        share = np.minimum(LEVEL_SAFETY * seen.levels / ceiling, 1)
        excess = np.maximum(excess, _excess(w * share, ceiling / squares))
    # A direction that the sketch could not see has a random share of the basis, so a small residual.
    unseen = np.minimum(odds, 1) ** 2 * np.sqrt(w * tail / len(squares)) / np.sqrt(squares)
    # A later value's true size may put it ahead.
    upper = _ahead(np.sqrt(squares) * (1 + excess / 2), 1 if reach else len(squares))
    error: Array = np.minimum(upper / np.sqrt(squares) - 1 + unseen / 2, 1)
    return error


def forecast(square: Any, last: Any, tail: Any, size: Any, last_powered: Any, steps: Any) -> Array:
    """Return what ``krylov_error`` is likely to say of a value after one step with vectors from a sketch.

    ``last`` is the square of the last vector that is used, and ``last_powered`` of the last that had the ``steps``.
    """
    edge = last * (1 + EDGE_RESIDUALS * np.sqrt(np.minimum(tail / size / last + 0.01, 0.25)))
    noise = 1.35 * tail / size / square * _share(last / 2 + tail / size, edge, square)
    unfinished = 2.5 * (last_powered / square) ** (2 * steps + 1)
    error: Array = _excess(np.minimum(noise + unfinished, 1), edge / square) / 2
    return error


def _share(level: Any, edge: Any, square: Any) -> Array:
    """Return how much of a residual can lie at ``edge``, given its mean ``level``. In a cluster, count all of it."""
    share = np.clip(LEVEL_SAFETY * level / (edge + 1e-300), LEAST_SHARE, 1)
    faded: Array = share + (1 - share) * np.minimum(edge / square, 1) ** 8
    return faded


def _steadied(levels: Array) -> Array:
    """Average the noise of a small witness over neighbouring values, but keep a level that stands out."""
    around = np.nanmean(sliding_window_view(np.pad(levels, 5, constant_values=np.nan), 11), axis=1)
    steadied: Array = np.maximum(around, levels / 2)
    return steadied


def _excess(w: Array, mu: Array) -> Array:
    """Return how far above 1 the larger eigenvalue of ``n nᵀ + diag(0, μ)`` is, for n = (√(1 − w), √w)."""
    excess: Array = np.hypot((1 - mu) / 2, np.sqrt(w * mu)) - (1 - mu) / 2
    return excess


def _ahead(values: Array, count: int) -> Array:
    """Return the largest of each nonnegative value and the next ``count``."""
    largest: Array = sliding_window_view(np.append(values, np.zeros(count + 1)), count + 1)[:-1].max(axis=1)
    return largest


def one_pass_error(s: Array, tail: float, size: int, freedom: float, steps: int, collision: float) -> Array:
    """Add to the range's error the scatter and the bias of a fit with ``freedom`` spare equations.

    ``collision`` is the most that one line of the matrix can add to a squared value by sharing a bucket.
    """
    if not len(s):
        return s
    in_range = sketch_error(s, tail, size, steps)
    bias = (tail / freedom + collision) / np.maximum(s, 1e-150) ** 2
    scatter = 3 * np.sqrt(in_range / freedom) * s[-1] / np.maximum(s, 1e-150)
    error: Array = np.minimum(np.maximum(in_range, 1.5 * bias) + scatter, 1)  # they pull opposite ways
    return error

"""Estimated relative errors of singular values, from what the passes computed anyway.

The forms come from perturbation theory. The constants are fitted by benchmarks/calibration.py.
"""

import numpy as np

from streamsketch.linalg.arrays import Array, DType, epsilon


def noise_level(largest: float, total: float, shape: tuple[int, int], dtype: DType) -> float:
    """Return the singular value that rounding in ``dtype`` alone would produce."""
    spread = np.sqrt(total) * (shape[0] ** -0.5 + shape[1] ** -0.5)
    return float(epsilon(dtype) * (spread + largest / 2))


def rounding_error(s: Array, noise: float, shape: tuple[int, int], dtype: DType) -> Array:
    ratio = noise / np.maximum(s, np.finfo(np.float64).tiny + noise / 1e10)
    error: Array = ratio**2 + 2 * ratio / np.sqrt(min(shape)) + 4 * epsilon(dtype)
    return error


def gram_error(s: Array, largest_square: float, size: int, dtype: DType) -> Array:
    """Return the error of square roots of the eigenvalues of a Gram matrix formed in ``dtype``."""
    noise = epsilon(dtype) * largest_square * (0.25 + 4 / np.sqrt(size))
    error: Array = noise / np.maximum(s**2, noise + np.finfo(np.float64).tiny)
    return error


def sketch_error(s: Array, tail: float, size: float, steps: int) -> Array:
    """Return the error of values found in the powered range of a sketch of ``size``, a priori.

    ``s`` are all b values of the basis, and ``tail`` is the squared norm outside it.
    """
    squares = np.maximum(s**2, np.finfo(np.float64).tiny + tail * 1e-30)
    floor = tail / size / squares
    # A direction with squared ratio x to this value costs (1 − x) x^(2q + 1), at worst at `ratio`.
    ratio = np.minimum(squares[-1] / squares, 1 - 1 / (2 * steps + 2))
    crowding = np.minimum(tail / len(s) / squares[-1], 1e6)
    unfinished = (1 - ratio) * ratio ** (2 * steps + 1) * crowding
    error: Array = np.minimum(1.5 * floor + 2 * unfinished, 1)
    return error


def krylov_error(before: Array, after: Array, width: int, blindness: Array | float = 0.0) -> Array:
    """Return the error of ``after``, given the values ``before`` the last half step.

    Each half step shrinks the error by about ρ = (s_b / sᵢ)², so a gain δ leaves δρ / (1 − ρ).
    In a cluster ρ nears 1, and the residual √δ bounds the error instead.
    """
    after = np.maximum(after[:width], np.finfo(np.float64).tiny)
    gain = np.abs(1 - before[: len(after)] / after)
    ratio = (after[-1] / after) ** 2
    error = SAFETY * gain * (ratio + RATIO_FLOOR) / (1 - ratio + CLUSTER * np.sqrt(gain) + 1e-30)
    # A direction that the sketch could not see shows only as a small residual.
    error += np.minimum(np.sqrt(gain * blindness) * np.minimum(blindness, 1) ** 2, 1)
    padded = np.append(error, error[-1])  # neighbours trade places, and so their errors
    return np.minimum(np.maximum(np.maximum.accumulate(error), padded[1:]), 1)


SAFETY, RATIO_FLOOR, CLUSTER = 3.0, 0.05, 2.0


def one_pass_error(s: Array, tail: float, size: int, freedom: float, steps: int) -> Array:
    """Add to the range's error the scatter and the bias of a fit with ``freedom`` spare equations."""
    if not len(s):
        return s
    in_range = sketch_error(s, tail, size, steps)
    bias = tail / freedom / np.maximum(s, 1e-150) ** 2
    scatter = 3 * np.sqrt(in_range / freedom) * s[-1] / np.maximum(s, 1e-150)
    error: Array = np.minimum(in_range + 1.5 * bias + scatter, 1)
    return error

"""Sample sizes and error bounds from the two papers, as plain functions.

Chenakkod and Dereziński (arXiv:2605.09755) cover the sketches, and Rudelson and Vershynin
(arXiv:math/0503442) the samples. Their theorems hold up to constants that they do not give. The
constants here are calibrated, not proven: each is a round number that held in trials on flat,
decaying and spiked spectra, coherent and not. For the error of one run, read its ``.error``.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array

__all__ = [
    "csp_sample_size",
    "generalized_nystrom_error",
    "generalized_nystrom_size",
    "nystrom_error",
    "range_finder_error",
    "row_sample_error",
    "row_sample_size",
    "submatrix_cut_norm",
    "submatrix_spectral_norm",
]

_DISTORTION = 2
_TWO_SIDED_SKETCH = 8
_ROW_SAMPLE = 0.1
_CSP_SAMPLE = 1 / 16


def range_finder_error(singular_values: ArrayLike, rank: int, sketch_size: int) -> float:
    """Bound the mean ‖A − QQᵀA‖₂ of the sketch-powered range finder, once its power steps have converged.

    The square of the bound is (1 + ε) σ²ₖ₊₁ + (ε/l) Σ_{i>l} σᵢ². A sketch preserves the top l
    directions with distortion ε = 2√(l / sketch_size); this takes the best l ≥ k with ε ≤ 1.
    """
    s = _descending(singular_values)
    _require_positive(rank=rank, sketch_size=sketch_size)
    if sketch_size < _DISTORTION**2 * rank:
        raise InputError(
            f"The bound does not cover a sketch of size {sketch_size} at rank {rank}. "
            f"Raise sketch_size to {_DISTORTION**2 * rank}."
        )
    l = np.arange(rank, sketch_size // _DISTORTION**2 + 1)
    tails = np.append(np.cumsum(s[::-1] ** 2)[::-1], 0)[np.minimum(l, len(s))]
    epsilon = _DISTORTION * np.sqrt(l / sketch_size)
    return math.sqrt(np.min((1 + epsilon) * _first_dropped(s, rank) ** 2 + epsilon / l * tails))


def nystrom_error(eigenvalues: ArrayLike, rank: int, sketch_size: int) -> float:
    """Bound the mean ‖A − CW⁺Cᵀ‖₂ by (1 + ε) λₖ₊₁ + (ε/l) Σ_{i>l} λᵢ: the range finder on √A."""
    return range_finder_error(np.sqrt(_descending(eigenvalues)), rank, sketch_size) ** 2


def generalized_nystrom_size(side: int, rank: int) -> int:
    """Return the sketch size, 8(k + n/k), at which ``generalized_nystrom_error`` holds for n × n input."""
    _require_positive(side=side, rank=rank)
    return math.ceil(_TWO_SIDED_SKETCH * (rank + side / rank))


def generalized_nystrom_error(singular_values: ArrayLike, rank: int) -> float:
    """Bound the spectral error of a one-pass factorization of rank 2k by √(k + 1) σₖ₊₁."""
    _require_positive(rank=rank)
    return math.sqrt(rank + 1) * _first_dropped(_descending(singular_values), rank)


def row_sample_size(numerical_rank: float, epsilon: float, delta: float = 0.1) -> int:
    """Return how many length-squared rows meet ``row_sample_error`` in all but a share ``delta`` of runs.

    That is 0.1 x log x with x = r/(ε⁴δ) and r = ‖A‖_F²/‖A‖₂², and at least r log(r/δ), which it
    takes to meet each of r orthogonal rows.
    """
    _require_positive(numerical_rank=numerical_rank)
    _require_fraction(epsilon=epsilon, delta=delta)
    r = max(numerical_rank, 1)
    x = r / (epsilon**4 * delta)
    return math.ceil(max(_ROW_SAMPLE * x * math.log(x), r * math.log(r / delta)))


def row_sample_error(singular_values: ArrayLike, rank: int, epsilon: float) -> float:
    """Bound ‖A − APₖ‖₂ by σₖ₊₁ + ε‖A‖₂, where Pₖ projects on the sample's top right singular vectors."""
    _require_positive(rank=rank)
    _require_fraction(epsilon=epsilon)
    s = _descending(singular_values)
    return _first_dropped(s, rank) + epsilon * float(s[0])


def submatrix_spectral_norm(norm: float, row_lengths: ArrayLike, sample: int) -> float:
    """Bound the mean spectral norm of q random rows out of n by √(q/n) ‖A‖₂ + √(log q) ‖A‖₍ₙ/q₎.

    ‖A‖₍ₜ₎ is the mean of the t largest ``row_lengths``. The logarithm counts as at least 1.
    """
    lengths = _descending(row_lengths)
    p = _share(sample, len(lengths))
    longest = float(lengths[: round(1 / p)].mean())
    return math.sqrt(p) * norm + math.sqrt(max(math.log(sample), 1)) * longest


def submatrix_cut_norm(
    off_diagonal_norm: float,
    diagonal: ArrayLike,
    row_lengths: ArrayLike,
    column_lengths: ArrayLike,
    sample: int,
) -> float:
    """Bound the mean cut norm of a random q × q principal submatrix of an n × n matrix.

    With p = q/n and D the diagonal, that is p²‖A − D‖_C + p‖D‖_C + p^(3/2) times the sum of all
    row and column lengths. ``off_diagonal_norm`` is ‖A − D‖_C, or a bound on it.
    """
    d = np.asarray(diagonal, np.float64)
    p = _share(sample, d.size)
    diagonal_norm = (abs(d).sum() + abs(d.sum())) / 2
    lengths = _descending(row_lengths).sum() + _descending(column_lengths).sum()
    return float(p**2 * off_diagonal_norm + p * diagonal_norm + p**1.5 * lengths)


def csp_sample_size(epsilon: float) -> int:
    """Return how many variables, ε⁻⁴/16, estimate a MAX-2CSP optimum to εn², for weights in [0, 1]."""
    _require_fraction(epsilon=epsilon)
    return max(16, math.ceil(_CSP_SAMPLE / epsilon**4))


def _descending(values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    if array.ndim != 1 or not array.size or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError("Give a spectrum or lengths as a flat list of finite numbers, none negative.")
    return np.sort(array)[::-1]


def _first_dropped(s: Array, rank: int) -> float:
    return float(s[rank]) if rank < len(s) else 0.0


def _share(sample: int, length: int) -> float:
    if not 1 <= sample <= length:
        raise InputError(f"sample must be between 1 and the side of the matrix, {length}, not {sample!r}.")
    return sample / length


def _require_positive(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be positive, not {value!r}.")


def _require_fraction(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 < value < 1:
            raise InputError(f"{name} must be between 0 and 1, such as 0.2, not {value!r}.")

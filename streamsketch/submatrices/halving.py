"""Turns an optimum over a random sample into an estimate for the whole matrix, with its error.

A maximum over a sample fits the sample's noise, so its rescaled value is too high: by about
c/√q for pure noise, and by much less when a structure stands out. Solving again on random halves
of the sample shows how fast the value falls with q, and how much it scatters.
"""

from collections.abc import Callable

import numpy as np

from streamsketch.engine.options import whole_number
from streamsketch.linalg.arrays import Array

_SMALLEST = 4  # each half needs a pair
_SPLITS = 8


def checked(sample: int | None) -> int | None:
    return None if sample is None else whole_number("sample", sample, _SMALLEST)


def draw(length: int, sample: int, rng: np.random.Generator) -> Array:
    """Return ``sample`` distinct indices in random order, or all of them if there are no more."""
    return rng.choice(length, min(sample, length), replace=False)


def estimate(
    rescaled: Callable[[Array], float], q: int, n: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the estimate and its standard error, from a sample of ``q`` out of ``n`` indices.

    ``rescaled`` gives the optimum over some positions in the sample, scaled to stand for all ``n``.
    """
    whole, half = rescaled(np.arange(q)), q // 2
    if q == n:
        return whole, 0.0
    orders = [rng.permutation(q) for _ in range(_SPLITS)]
    halves = np.array([[rescaled(order[:half]), rescaled(order[-half:])] for order in orders])
    scatter = np.hypot.reduce(halves[:, 0] - halves[:, 1]) / 2 * np.sqrt((1 - q / n) / _SPLITS)
    bias = max(halves.mean() - whole, 0) * (q**-0.5 - n**-0.5) / (half**-0.5 - q**-0.5)
    # The true bias lies between none and this much, so take the middle and count the rest as error.
    return float(whole - bias / 2), float(np.hypot(scatter, bias / 2))

"""A dense matrix with prescribed singular values, of any size, computed a few rows at a time."""

import numpy as np
import scipy.fft
from numpy.typing import ArrayLike, DTypeLike

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array

_SLAB = 2**17  # entries worked on at once, so that the temporaries stay in cache


class KnownSpectrum:
    """``U diag(s) Vᵀ``, never stored: ``matrix[start:stop]`` computes those rows, on any thread.

    U holds random columns of the DCT-IV matrix, with its rows shuffled and their signs flipped at
    random, so any row of U has a closed form. V is two rounds of shuffle, DCT and random signs.
    Both are dense and incoherent, and an entry costs O(log n).
    """

    def __init__(
        self, shape: tuple[int, int], singular_values: ArrayLike, dtype: DTypeLike = np.float32, seed: int = 0
    ) -> None:
        m, n = self.shape = shape
        self.dtype = np.dtype(dtype)
        s = self.singular_values = np.asarray(singular_values, np.float64)
        if min(shape) < 1 or s.shape != (min(shape),):
            raise InputError(
                f"A {m} x {n} matrix cannot have singular values of shape {s.shape}. "
                "Give a positive shape, and one value for each position on its short side."
            )
        rng = np.random.default_rng(seed)
        signs = np.array([-1, 1], self.dtype)
        self._times = 2 * rng.permutation(m) + 1
        self._frequencies = 2 * rng.permutation(m)[: len(s)] + 1
        self._row_signs = rng.choice(signs, (m, 1))
        self._weights = (s * np.sqrt(2 / m)).astype(self.dtype)
        self._rounds = [(rng.permutation(n), rng.choice(signs, n)) for _ in range(2)]

    def __getitem__(self, rows: slice) -> Array:
        indices = np.arange(*rows.indices(self.shape[0]))
        block = np.empty((len(indices), self.shape[1]), self.dtype)
        step = max(1, _SLAB // self.shape[1])
        for start in range(0, len(indices), step):
            block[start : start + step] = self._rows(indices[start : start + step])
        return block

    def _rows(self, indices: Array) -> Array:
        m, n = self.shape
        # Whole turns are removed in integers: a large angle would lose its digits as a float.
        phase = np.multiply.outer(self._times[indices], self._frequencies)
        phase -= phase // (8 * m) * (8 * m)
        U = np.cos(phase.astype(self.dtype) * (np.pi / (4 * m))) * self._row_signs[indices]
        A: Array = np.zeros((len(indices), n), self.dtype)
        A[:, : U.shape[1]] = U * self._weights
        for order, signs in self._rounds:
            A = scipy.fft.dct(A.take(order, axis=1), norm="ortho", overwrite_x=True)
            A *= signs
        return A


def polydecay(shape: tuple[int, int], dtype: DTypeLike = np.float32, seed: int = 0) -> KnownSpectrum:
    """Return the test matrix of the sketch-powered paper, whose singular values are 1, 1/2, 1/3, ..."""
    return KnownSpectrum(shape, 1 / np.arange(1, min(shape) + 1), dtype, seed)

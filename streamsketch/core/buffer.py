"""Memory that is reused from block to block, since fresh pages cost as much as reading them."""

import math

import numpy as np
from numpy.typing import DTypeLike

from streamsketch.linalg.arrays import Array


class Buffer:
    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def array(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Return an uninitialised C-ordered array, valid until the next call."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self._bytes.size:
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].view(dtype).reshape(shape)

    def like(self, model: Array, dtype: DTypeLike) -> Array:
        """Return an uninitialised matrix with the shape and the memory order of ``model``."""
        if abs(model.strides[0]) < abs(model.strides[1]):
            return self.array(model.shape[::-1], dtype).T
        return self.array(model.shape, dtype)

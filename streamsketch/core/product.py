"""A product of two factors that is computed a box at a time."""

from typing import Any

import numpy as np

from streamsketch.core.source import Box, Reader, Source
from streamsketch.linalg.arrays import Array, DType

CHUNK_ENTRIES = 2**20


class ProductSource(Source, Reader):
    """``(left * weights) @ right``. Either factor may be on disk, if it can be sliced.

    Its chunks are also those of the array that it is written to.
    """

    name = "a product of factors"

    def __init__(self, left: Any, right: Any, dtype: DType, weights: Array | None = None) -> None:
        self.left, self.right, self.weights = left, right, weights
        self.shape = (left.shape[0], right.shape[1])
        self.dtype = dtype
        longest = max(CHUNK_ENTRIES // max(left.shape[1], 1), 1)
        columns = min(self.shape[1], longest, 2**14)
        self.chunks = (max(1, min(self.shape[0], longest, CHUNK_ENTRIES // columns)), columns)
        self.in_memory = getattr(left, "in_memory", True)

    def read(self, box: Box) -> Array:
        left = self.left[box[0]] if self.weights is None else self.left[box[0]] * self.weights
        product: Array = left.astype(self.dtype, copy=False) @ self.right[:, box[1]].astype(
            self.dtype, copy=False
        )
        return product

    def open(self) -> Reader:
        return self

    def fingerprint(self) -> str:
        return str(self.shape)

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        factors = 2 * sum(extents) * self.left.shape[1]
        return int((np.prod(extents) + factors) * self.dtype.itemsize)

"""Sparse sign embeddings."""

from dataclasses import dataclass

import numpy as np

from streamsketch.linalg.arrays import Array, DType, slabs
from streamsketch.linalg.randomness import random_bits


@dataclass(frozen=True)
class Embedding:
    """A matrix S with ``size`` columns whose row i has ``nonzeros`` entries ±1/√nonzeros.

    A row depends only on ``key`` and i, so S is never stored and has as many rows as needed.
    """

    size: int
    nonzeros: int
    key: int
    lossless: bool = False  # S is the identity

    @staticmethod
    def of(length: int, size: int, nonzeros: int, key: int) -> "Embedding":
        """Embed ``length`` rows (negative if unknown). Mixing so few that they fit would only lose."""
        if 0 <= length <= size:
            return Embedding(length, 1, key, lossless=True)
        return Embedding(size, min(nonzeros, size), key)

    def entries(self, indices: Array, dtype: DType) -> tuple[Array, Array]:
        """Return the columns and the values of the nonzeros in these rows: both (rows, nonzeros)."""
        real = np.finfo(dtype).dtype
        if self.lossless:
            return indices.astype(np.int32)[:, None], np.ones((len(indices), 1), real)
        bits = random_bits(self.key, indices, np.arange(self.nonzeros))
        # Each nonzero has its own share of the columns, so those of one row never collide.
        edges = (
            np.arange(self.nonzeros + 1, dtype=np.uint64) * np.uint64(self.size) // np.uint64(self.nonzeros)
        )
        buckets = edges[:-1] + ((bits >> np.uint64(32)) * np.diff(edges) >> np.uint64(32))
        magnitude = real.type(self.nonzeros**-0.5)
        return buckets.astype(np.int32), np.where(bits & np.uint64(1), magnitude, -magnitude)

    def group_sums(self, length: int, groups: Array | None, group_count: int) -> Array:
        """Return ``SᵀG``, where G has a one in row i and column ``groups[i]``."""
        sums = np.zeros(self.size * group_count)
        for slab in slabs(length, self.nonzeros):
            buckets, signs = self.entries(np.arange(slab.start, slab.stop), np.dtype(np.float64))
            cells = buckets * np.int64(group_count) + (0 if groups is None else groups[slab, None])
            sums += np.bincount(cells.ravel(), signs.ravel(), len(sums))
        return sums.reshape(self.size, group_count)


@dataclass(frozen=True)
class BandedEmbedding(Embedding):
    """Gives each of some ``bands`` of rows its own share of the columns, so that their sketches can be compared."""

    bands: tuple[slice, ...] = ()

    def entries(self, indices: Array, dtype: DType) -> tuple[Array, Array]:
        buckets, signs = super().entries(indices, dtype)
        share = self.size // len(self.bands)
        for number, band in enumerate(self.bands):
            if (inside := (band.start <= indices) & (indices < band.stop)).any():
                own = Embedding.of(band.stop - band.start, share, self.nonzeros, self.key)
                own_buckets, own_signs = own.entries(indices[inside] - band.start, dtype)
                if inside.all():
                    return own_buckets + number * share, own_signs
                signs[inside] = 0
                buckets[inside, : own.nonzeros] = own_buckets + number * share
                signs[inside, : own.nonzeros] = own_signs
        return buckets, signs

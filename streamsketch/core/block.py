"""A tile of a matrix with its global position: the only place that knows dense from sparse."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.positions import Positions
from streamsketch.linalg import kernels
from streamsketch.linalg.arrays import Array, DType, Sparse, adjoint, double, slabs


@dataclass(frozen=True, eq=False)
class Block:
    """The values ``data − left @ right.T``, where ``offset = (left, right)``.

    Only sparse data has an offset: it is how a block is centred without becoming dense.
    """

    data: Array | Sparse  # contiguous by rows or by columns, or CSR or CSC
    rows: Positions
    columns: Positions
    buffer: Buffer  # where a changed copy goes, if `data` is read-only
    offset: tuple[Array, Array] | None = None

    @staticmethod
    def of(values: Array | Sparse, rows: Positions, columns: Positions, dtype: DType, buffer: Buffer) -> "Block":
        if not isinstance(values, np.ndarray):
            return Block(values.astype(dtype, copy=False), rows, columns, buffer)
        if values.dtype != dtype or not (values.flags.forc and values.flags.aligned):
            values, stored = buffer.like(values, dtype), values
            np.copyto(values, stored, casting="unsafe")
        return Block(values, rows, columns, buffer)

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[0], self.data.shape[1]

    @property
    def dtype(self) -> DType:
        return np.dtype(self.data.dtype)

    @property
    def sparse(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @property
    def by_row(self) -> bool:
        return bool(self.data.format == "csr" if self.sparse else self.data.flags.c_contiguous)

    @property
    def stored(self) -> Array:
        """The stored values, flat."""
        values: Array = self.data.data if self.sparse else self.data.ravel("K")
        return values

    @property
    def T(self) -> "Block":
        offset = None if self.offset is None else (self.offset[1], self.offset[0])
        return Block(self.data.T, self.columns, self.rows, self.buffer, offset)

"""Sparse sign sketches, from either side."""

from dataclasses import dataclass

import numpy as np

from streamsketch.accumulators.rows import PanelAccumulator
from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.panel import Panel, Shelf
from streamsketch.core.positions import as_array, bounds, count, overlap, part
from streamsketch.linalg.arrays import Array, DType
from streamsketch.linalg.embedding import Embedding


@dataclass(eq=False)
class LeftSketch(Accumulator):
    """``Z = Sᵀ A``. All threads add to one Z, each holding one stripe of columns at a time."""

    embedding: Embedding
    columns: int
    dtype: DType

    def start(self) -> dict[str, Array]:
        return {"Z": np.zeros((self.embedding.size, self.columns), self.dtype)}

    def add(self, state: State, block: Block) -> None:
        buckets, signs = self.embedding.entries(as_array(block.rows), self.dtype)
        if self._is_dense:
            product = block.T.times(signs.astype(self.dtype, copy=False)).T
            with state.lock():
                state["Z"][:, block.columns] += product
        elif block.sparse:
            for t in range(self.embedding.nonzeros):  # each has its own share of the rows of Z
                share = buckets[:, t : t + 1].copy(), signs[:, t : t + 1].copy()
                with state.lock(t):
                    block.add_sketch(*share, state["Z"], block.columns, slice(0, block.shape[1]))
        else:
            (low, high), width = bounds(block.columns), self._stripe_width
            for stripe in range(low // width, -(-high // width)):
                local, _ = overlap(block.columns, slice(stripe * width, (stripe + 1) * width))
                if isinstance(local, slice) and count(local):
                    with state.lock(stripe):
                        block.add_sketch(buckets, signs, state["Z"], part(block.columns, local), local)

    def finish(self, state: State) -> Array:
        return state["Z"]

    def state_bytes(self) -> int:
        return self.embedding.size * self.columns * self.dtype.itemsize

    def block_bytes(self, rows: int, columns: int) -> int:
        temporary = columns if self._is_dense else min(columns, self._stripe_width, 64)
        return 40 * rows * self.embedding.nonzeros + self.embedding.size * temporary * self.dtype.itemsize

    @property
    def _is_dense(self) -> bool:
        return self.embedding.nonzeros == self.embedding.size > 1

    @property
    def _stripe_width(self) -> int:
        return min(max(self.columns // 256, 4), 128) * 32


@dataclass(eq=False)
class RightSketch(PanelAccumulator):
    """``Y = A S``."""

    embedding: Embedding
    dtype: DType
    shelf: Shelf

    def add(self, state: State, block: Block) -> None:
        self.shelf.put(state, block, sketch_columns(block, self.embedding))

    def finish(self, state: State) -> Panel:
        return self.shelf.panel(state, self.embedding.size, self.dtype)

    def state_bytes(self) -> int:
        return self.shelf.room

    def block_bytes(self, rows: int, columns: int) -> int:
        return 2 * rows * self.embedding.size * self.dtype.itemsize + 40 * columns * self.embedding.nonzeros


def sketch_columns(block: Block, embedding: Embedding) -> Array:
    """Return ``block @ S``."""
    buckets, signs = embedding.entries(as_array(block.columns), block.dtype)
    transposed, everything = np.zeros((embedding.size, block.shape[0]), block.dtype), slice(0, block.shape[0])
    block.T.add_sketch(buckets, signs, transposed, everything, everything)
    return transposed.T

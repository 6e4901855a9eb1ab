"""Passes whose result is the matrix itself, or its largest entries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.core.accumulator import Accumulator, State, Stateless
from streamsketch.core.block import Block
from streamsketch.core.positions import as_array
from streamsketch.linalg.arrays import Array, DType


@dataclass(eq=False)
class Gather(Accumulator):
    """The matrix as an array in memory."""

    shape: tuple[int, int]
    dtype: DType

    def start(self) -> dict[str, Array]:
        return {"values": np.zeros(self.shape, self.dtype)}

    def add(self, state: State, block: Block) -> None:
        if block.shape == self.shape and not block.sparse and block.data.flags.writeable:
            state["values"] = block.data  # no later block will reuse its buffer
            return
        rows = block.rows if isinstance(block.columns, slice) else as_array(block.rows)[:, None]
        state["values"][rows, block.columns] = block.dense()

    def finish(self, state: State) -> Array:
        return state["values"]

    def state_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def block_bytes(self, rows: int, columns: int) -> int:
        return rows * columns * self.dtype.itemsize


@dataclass(eq=False)
class Write(Stateless):
    """Stores each block in a Zarr array whose chunks are those of the source, so no two share one."""

    target: Any

    def add(self, state: State, block: Block) -> None:
        self.target[block.rows, block.columns] = block.dense()

    def block_bytes(self, rows: int, columns: int) -> int:
        return int(2 * rows * columns * self.target.dtype.itemsize)


@dataclass(eq=False)
class Extremes(Accumulator):
    """The entry of largest magnitude in each column."""

    columns: int
    dtype: DType
    whole_rows = True

    def start(self) -> dict[str, Array]:
        return {"entries": np.zeros(self.columns, self.dtype)}

    def add(self, state: State, block: Block) -> None:
        self.merge(state, {"entries": largest_entries(block.dense())})

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        with state.lock():
            state["entries"] = largest_entries(np.stack([state["entries"], other["entries"]]))

    def finish(self, state: State) -> Array:
        return state["entries"]

    def state_bytes(self) -> int:
        return 0

    def block_bytes(self, rows: int, columns: int) -> int:
        return 2 * rows * columns * self.dtype.itemsize


def largest_entries(X: Array) -> Array:
    entries: Array = X[np.abs(X).argmax(axis=0), np.arange(X.shape[1])]
    return entries

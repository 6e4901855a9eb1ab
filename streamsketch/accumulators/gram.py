"""n × n summaries that determine the singular values and right vectors exactly."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block, slab_rows
from streamsketch.core.steps import groups_of
from streamsketch.linalg.arrays import Array, DType, double


@dataclass(eq=False)
class Gram(Accumulator):
    """``AᴴA``: blocks in ``dtype``, summed in double precision."""

    columns: int
    dtype: DType
    whole_rows = True

    def start(self) -> dict[str, Array]:
        return {"gram": np.zeros((self.columns, self.columns), double(self.dtype))}

    def add(self, state: State, block: Block) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # the method checks the trace
            gram = block.gram(self.dtype)
            with state.lock():
                state["gram"] += gram

    def finish(self, state: State) -> Array:
        return state["gram"]

    def state_bytes(self) -> int:
        return self.columns**2 * double(self.dtype).itemsize

    def block_bytes(self, rows: int, columns: int) -> int:
        return (2 * columns + min(rows, slab_rows(columns))) * columns * self.dtype.itemsize


@dataclass(eq=False)
class Triangle(Accumulator):
    """R with ``RᴴR = AᴴA``, by streaming QR, so that nothing is squared.

    Leading columns that mark each row's group take the group means out of the rest.
    """

    columns: int
    dtype: DType
    group_count: int = 0
    groups: Array | None = None
    whole_rows = True

    def start(self) -> dict[str, Array]:
        width = self.group_count + self.columns
        return {"R": np.zeros((width, width), self.dtype, order="F")}

    def add(self, state: State, block: Block) -> None:
        groups = groups_of(block, self.groups)
        for slab, X in block.dense_slabs(self.dtype):
            rows = np.empty((len(X), self.group_count + self.columns), self.dtype, order="F")
            rows[:, : self.group_count] = np.equal.outer(groups[slab], np.arange(self.group_count))
            rows[:, self.group_count :] = X
            self.merge(state, {"R": rows})

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        from scipy.linalg import get_lapack_funcs

        update = get_lapack_funcs("tpqrt", dtype=self.dtype)
        with state.lock():
            state["R"] = update(0, min(32, len(state["R"])), state["R"], other["R"], overwrite_a=True)[0]

    def finish(self, state: State) -> Array:
        return state["R"][self.group_count :, self.group_count :]

    def state_bytes(self) -> int:
        return (self.group_count + self.columns) ** 2 * self.dtype.itemsize

    def block_bytes(self, rows: int, columns: int) -> int:
        return 3 * min(rows, slab_rows(columns)) * (columns + self.group_count) * self.dtype.itemsize

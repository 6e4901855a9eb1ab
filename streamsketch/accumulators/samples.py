"""Length-squared row samples."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block, slab_rows
from streamsketch.core.positions import as_array
from streamsketch.linalg.arrays import Array, DType, slabs
from streamsketch.linalg.sampling import earliest_arrivals


class Drawn(NamedTuple):
    indices: Array
    squares: Array  # the squared length of each
    rows: Array


@dataclass(eq=False)
class Reservoirs(Accumulator):
    """``count`` rows drawn with replacement, each with probability ‖aᵢ‖²/‖A‖_F²."""

    count: int
    columns: int
    dtype: DType
    key: int

    def __post_init__(self) -> None:
        self.whole_rows = self.count > 0

    def start(self) -> dict[str, Array]:
        return {
            "times": np.full(self.count, np.inf),
            "indices": np.zeros(self.count, np.int64),
            "squares": np.zeros(self.count),
            "rows": np.zeros((self.count, self.columns), self.dtype),
        }

    def add(self, state: State, block: Block) -> None:
        if not self.count:
            return
        indices, squares = as_array(block.rows), block.row_squares()
        times, local = earliest_arrivals(self.key, indices, squares, self.count, state["times"].max())
        if len(times):
            self._admit(state, times, indices[local], squares[local], lambda some: block.dense(local[some]))

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        self._admit(state, other["times"], other["indices"], other["squares"], other["rows"].__getitem__)

    def finish(self, state: State) -> Drawn:
        order = np.argsort(state["times"], kind="stable")[: np.isfinite(state["times"]).sum()]
        return Drawn(state["indices"][order], state["squares"][order], state["rows"][order])

    def state_bytes(self) -> int:
        return 2 * self.count * (self.columns * self.dtype.itemsize + 24)

    def block_bytes(self, rows: int, columns: int) -> int:
        return self.count and 64 * (rows + self.count) + 16 * min(rows, slab_rows(columns)) * columns

    def _admit(
        self, state: State, times: Array, indices: Array, squares: Array, rows: Callable[[Array], Array]
    ) -> None:
        with state.lock():
            order = np.argsort(np.append(state["times"], times), kind="stable")
            winners, losers = order[: self.count], order[self.count :]
            chosen, slots = winners[winners >= self.count] - self.count, losers[losers < self.count]
            for name, values in (("times", times), ("indices", indices), ("squares", squares)):
                state[name][slots] = values[chosen]
            for slab in slabs(len(slots), self.columns):
                state["rows"][slots[slab]] = rows(chosen[slab])

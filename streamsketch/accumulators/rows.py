"""Results with one row for each row of the matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.panel import Panel, Shelf
from streamsketch.linalg.arrays import Array, DType, double
from streamsketch.linalg.bases import inner


class PanelAccumulator(Accumulator):
    """Puts pieces of a panel on a shelf."""

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        # Two runs over the same rows both list their positions, which must not be added.
        super().merge(state, {n: a for n, a in other.items() if not (n.startswith("rows_") and n in state)})


@dataclass(eq=False)
class RowValues(PanelAccumulator):
    """One number per row that adds up over its tiles, such as ``Block.row_sums``."""

    measure: Callable[[Block], Array]
    rows: int
    dtype: DType

    def add(self, state: State, block: Block) -> None:
        Shelf(0).put(state, block, self.measure(block)[:, None])

    def finish(self, state: State) -> Array:
        panel = Shelf(0).panel(state, 1, self.dtype)
        return panel[slice(0, panel.shape[0])][:, 0]

    def state_bytes(self) -> int:
        return 2 * max(self.rows, 0) * self.dtype.itemsize

    def block_bytes(self, rows: int, columns: int) -> int:
        return 16 * min(rows * columns, 2**22)


class Products(NamedTuple):
    Y: Panel | None
    gram: Array  # YᴴY, empty if it was not asked for
    H: Array | None  # AᴴY / unit


@dataclass(eq=False)
class Product(PanelAccumulator):
    """``Y = A V / unit``. Whole rows also give ``YᴴY`` and, fused into the same read, ``AᴴY``."""

    V: Any  # (n, b), in memory or on disk
    shelf: Shelf | None  # None discards Y
    unit: float = 1.0
    gram: bool = False
    fused: bool = False

    def __post_init__(self) -> None:
        self.whole_rows = self.gram or self.fused

    def start(self) -> dict[str, Array]:
        wide, width = double(self.V.dtype), self.V.shape[1]
        state = {"gram": np.zeros((width, width), wide)} if self.gram else {}
        return state | ({"H": np.zeros(self.V.shape, wide, order="F")} if self.fused else {})

    @np.errstate(over="ignore", invalid="ignore")  # a method that guesses the unit checks the norm
    def add(self, state: State, block: Block) -> None:
        Y = block.times(self.V[block.columns])
        if self.unit != 1:
            Y /= self.unit
        if self.gram:
            gram = inner(Y, Y)
            with state.lock(1):
                state["gram"] += gram
        if self.fused:
            _add_back(state, block, Y)
        if self.shelf is not None:
            self.shelf.put(state, block, Y)

    @np.errstate(over="ignore")
    def finish(self, state: State) -> Products:
        Y = None if self.shelf is None else self.shelf.panel(state, self.V.shape[1], self.V.dtype)
        return Products(
            Y,
            state.get("gram", np.zeros((0, 0))),
            _narrow(state["H"], self.unit, self.V.dtype) if self.fused else None,
        )

    def state_bytes(self) -> int:
        (n, width), dtype = self.V.shape, self.V.dtype
        held = self.V.nbytes if isinstance(self.V, np.ndarray) else 0
        sums = (self.gram * width + self.fused * n) * width * double(dtype).itemsize
        return int(held + sums + (self.shelf.room if self.shelf else 0))

    def block_bytes(self, rows: int, columns: int) -> int:
        width = self.V.shape[1]
        copies = self.fused or not self.whole_rows
        return int((2 * rows + copies * columns + 4 * self.gram * width) * width * self.V.dtype.itemsize)


@dataclass(eq=False)
class BackProduct(Accumulator):
    """``H = Aᴴ Y / unit``, on tiles of any shape."""

    Y: Any  # (m, b), in memory or a panel
    columns: int
    unit: float = 1.0

    def start(self) -> dict[str, Array]:
        return {"H": np.zeros((self.columns, self.Y.shape[1]), double(self.Y.dtype), order="F")}

    def add(self, state: State, block: Block) -> None:
        _add_back(state, block, self.Y[block.rows])

    def finish(self, state: State) -> Array:
        return _narrow(state["H"], self.unit, self.Y.dtype)

    def state_bytes(self) -> int:
        return int(self.columns * self.Y.shape[1] * double(self.Y.dtype).itemsize)

    def block_bytes(self, rows: int, columns: int) -> int:
        return int(2 * (rows + columns) * self.Y.shape[1] * self.Y.dtype.itemsize)


def _add_back(state: State, block: Block, Y: Array) -> None:
    H = block.adjoint_times(Y)
    with state.lock(2):
        state["H"][block.columns] += H


def _narrow(H: Array, unit: float, dtype: DType) -> Array:
    narrowed: Array = np.divide(H, unit, out=np.empty(H.shape, dtype), casting="same_kind")
    return narrowed

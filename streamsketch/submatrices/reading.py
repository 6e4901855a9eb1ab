"""Brings a matrix, or some of its rows and columns, into memory. Sparse input stays sparse."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamsketch.accumulators.outputs import Gather
from streamsketch.core.accumulator import Accumulator, State, Stateless
from streamsketch.core.block import Block
from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.core.positions import as_array
from streamsketch.core.sizes import format_size
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, Sparse, double

_ENTRY_BYTES = 24  # a value and its two coordinates


def in_double(matrix: Matrix, *, real: bool = True) -> Matrix:
    """Return the matrix in double precision, once it is known to suit these problems."""
    if UNKNOWN in matrix.shape:
        raise InputError(
            "A submatrix cannot be drawn from an iterator. Write the rows to Zarr or HDF5 first."
        )
    if real and matrix.dtype.kind == "c":
        raise InputError(f"Cuts and constraints need real weights, but {matrix.source.name} is complex.")
    return replace(matrix, precision=double(matrix.working_dtype))


def load(
    session: Session, matrix: Matrix, rows: Array | None, columns: Array | None, *, copies: float
) -> Array | Sparse:
    """Read those rows and columns, if there is room for that many ``copies`` of them."""
    part = matrix.select(rows, columns)
    stored = matrix.source.entries
    keep = Gather(part.shape, part.working_dtype) if stored is None else Entries(part.shape, stored)
    held = (copies - 1) * keep.state_bytes()
    if (needed := held + keep.state_bytes()) > session.memory:
        raise BudgetError(
            f"Solving a {part.shape[0]} x {part.shape[1]} matrix in memory needs {format_size(needed)}, but "
            f"memory is {format_size(session.memory)}. Pass a small sample=, or raise memory."
        )
    return session.scan(part, Finite(rows, columns), keep, held=held)[1]


@dataclass(eq=False)
class Finite(Stateless):
    """Refuses NaN and infinity, by their place in the matrix that ``rows`` and ``columns`` came from."""

    rows: Array | None = None
    columns: Array | None = None

    def add(self, state: State, block: Block) -> None:
        if place := block.first_where(lambda values: ~np.isfinite(values)):
            sides = zip(place, (self.rows, self.columns), strict=True)
            row, column = (index if kept is None else kept[index] for index, kept in sides)
            raise InputError(
                f"Row {row}, column {column} is NaN or infinite. Replace it, or select other entries."
            )

    def block_bytes(self, rows: int, columns: int) -> int:
        return 2 * min(rows * columns, 2**24)


@dataclass(eq=False)
class Entries(Accumulator):
    """A sparse matrix as a CSR array in memory."""

    shape: tuple[int, int]
    stored: int  # entries in the whole source

    def add(self, state: State, block: Block) -> None:
        from scipy import sparse

        entries = sparse.coo_array(block.data)
        if entries.nnz:
            places = np.stack([as_array(block.rows)[entries.row], as_array(block.columns)[entries.col]])
            name = "{}_{}".format(*places[:, 0])
            with state.lock():
                state[f"places_{name}"], state[f"values_{name}"] = places, entries.data.copy()

    def finish(self, state: State) -> Sparse:
        from scipy import sparse

        names = sorted(name.removeprefix("places_") for name in state if name.startswith("places_"))
        if not names:
            return sparse.csr_array(self.shape)
        values, places = (
            np.hstack([state[f"{kind}_{name}"] for name in names]) for kind in ("values", "places")
        )
        return sparse.csr_array((values, tuple(places)), self.shape)

    def state_bytes(self) -> int:
        return _ENTRY_BYTES * min(self.stored, math.prod(self.shape))

    def block_bytes(self, rows: int, columns: int) -> int:
        return 8 * (rows + columns)

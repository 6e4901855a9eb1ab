"""A source seen as a matrix, with lazy preprocessing."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsketch.core.block import Block
from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.labels import Side
from streamsketch.core.positions import Positions, count, flatten
from streamsketch.core.source import Box, Source
from streamsketch.core.steps import Log1p, NormalizeRows, Select, Step, Weight
from streamsketch.core.vectors import selection, weights
from streamsketch.linalg.arrays import Array, DType, Sparse, working_dtype

UNKNOWN = -1  # the number of rows of a stream that has not ended yet


def format_shape(shape: tuple[int, int]) -> str:
    return " x ".join("?" if length == UNKNOWN else str(length) for length in shape)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix that has not been read. Its methods are lazy, and apply in the order written."""

    source: Source
    row_axes: tuple[int, ...] = (0,)
    column_axes: tuple[int, ...] = (1,)
    # Each step is written for one orientation; the flag applies it to the transpose.
    steps: tuple[tuple[Step, bool], ...] = ()
    precision: DType | None = None  # to compute in, if wider than the values need

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns. An iterator has -1 rows until it has been read."""
        return self.T._width(), self._width()

    @property
    def dtype(self) -> DType:
        """The type of the values: as stored, or floating once arithmetic has been applied."""
        if all(isinstance(step, Select) for step, _ in self.steps):
            return self.source.dtype.newbyteorder("=")
        return working_dtype(self.source.dtype)

    @property
    def T(self) -> "Matrix":
        steps = tuple((step, not flipped) for step, flipped in self.steps)
        return Matrix(self.source, self.column_axes, self.row_axes, steps, self.precision)

    def select(self, rows: Any = None, columns: Any = None) -> "Matrix":
        """Keep some rows and columns, each given as a slice, a mask or indices."""
        matrix = self
        if rows is not None:
            matrix = matrix.T.then(Select(selection(rows, self.row_side, "rows"))).T
        if columns is not None:
            matrix = matrix.then(Select(selection(columns, self.column_side, "columns")))
        return matrix

    def weight(self, rows: Any = None, columns: Any = None) -> "Matrix":
        """Multiply rows and columns by weights: flat, of their N-D shape, or broadcast to it."""
        matrix = self
        if rows is not None:
            matrix = matrix.T.then(Weight(weights(rows, self.row_side, "rows"))).T
        if columns is not None:
            matrix = matrix.then(Weight(weights(columns, self.column_side, "columns")))
        return matrix

    def normalize_rows(self, total: float) -> "Matrix":
        """Scale each row to sum to ``total``. A row that sums to zero is left as it is."""
        if not 0 < total < math.inf:
            raise InputError(f"normalize_rows needs a positive total, such as 1e4, not {total!r}.")
        return self.then(NormalizeRows(float(total)))

    def log1p(self) -> "Matrix":
        """Replace each entry x by log(1 + x). Sparse input stays sparse."""
        return self.then(Log1p())

    def __repr__(self) -> str:
        steps = "".join(f", {type(step).__name__}" for step, _ in self.steps)
        return f"<Matrix {format_shape(self.shape)} {self.dtype} from {self.source.name}{steps}>"

    # The rest serves the layers above, not users.

    @property
    def working_dtype(self) -> DType:
        return working_dtype(self.source.dtype) if self.precision is None else self.precision

    @property
    def short_side(self) -> int:
        return min(length for length in self.shape if length != UNKNOWN)

    @property
    def column_side(self) -> Side:
        labels = self.source.labels()
        dims = tuple(labels.dims[axis] for axis in self.column_axes) if labels.dims else ()
        coords = {name: c for name, c in labels.coords.items() if c.dims and set(c.dims) <= set(dims)}
        return Side(
            tuple(self.source.shape[axis] for axis in self.column_axes), dims, coords, self.kept_columns
        )

    @property
    def kept_columns(self) -> Array | None:
        """The selected columns, as flat positions in the source. None for all."""
        kept = None
        for step in self._selections():
            kept = step.kept if kept is None else kept[step.kept]
        return kept

    @property
    def row_side(self) -> Side:
        return self.T.column_side

    def then(self, step: Step) -> "Matrix":
        return replace(self, steps=(*self.steps, (step, False)))

    def needs(self, box: Box) -> bool:
        """Say whether any selected entry lies in ``box``."""
        return self._needs_columns(box) and self.T._needs_columns(box)

    def block(self, box: Box, values: Array | Sparse, buffer: Buffer) -> Block:
        """Turn what a reader returned for ``box`` into a preprocessed block."""
        rows, columns = self._positions(box, self.row_axes), self._positions(box, self.column_axes)
        if isinstance(values, np.ndarray):
            values = values.transpose(self.row_axes + self.column_axes)
        elif self.column_axes == (0,):
            values = values.T
        block = Block.of(
            values.reshape(count(rows), count(columns)), rows, columns, self.working_dtype, buffer
        )
        for step, flipped in self.steps:
            block = step.apply(block.T).T if flipped else step.apply(block)
        return block

    def _selections(self) -> list[Select]:
        return [step for step, flipped in self.steps if isinstance(step, Select) and not flipped]

    def _width(self) -> int:
        if selections := self._selections():
            return len(selections[-1].kept)
        return max(math.prod(self.source.shape[axis] for axis in self.column_axes), UNKNOWN)

    def _positions(self, box: Box, axes: tuple[int, ...]) -> Positions:
        return flatten([box[axis] for axis in axes], [self.source.shape[axis] for axis in axes])

    def _needs_columns(self, box: Box) -> bool:
        if not self._selections():
            return True
        columns = self._positions(box, self.column_axes)
        for step in self._selections():
            columns, _ = step.locate(columns)
        return count(columns) > 0

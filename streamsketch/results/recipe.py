"""What a result remembers of its input, so that new data can be prepared in the same way."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate, Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.steps import (
    Log1p,
    NormalizeRows,
    Select,
    Standardize,
    Step,
    Weight,
    digest,
    parameters,
)
from streamsketch.linalg.arrays import Array, epsilon
from streamsketch.sources.stream import StreamSource
from streamsketch.storage.record import Record


class NormalizeColumns(NormalizeRows):
    """Marks ``normalize_rows`` before a transpose. Its totals belong to the fitted rows, so it is never replayed."""


STEP_TYPES = {kind.__name__: kind for kind in (Select, Weight, NormalizeRows, NormalizeColumns, Log1p)}


@dataclass(frozen=True, eq=False)
class Recipe:
    rows: Side
    columns: Side
    steps: tuple[Step, ...]  # the user's, other than those tied to particular rows
    treatment: Standardize | None = None  # what the column statistics gave
    origin: str = ""  # the data's fingerprint

    @staticmethod
    def of(matrix: Matrix, treatment: Standardize | None, origin: str) -> "Recipe":
        return Recipe(matrix.row_side, matrix.column_side, _column_steps(matrix), treatment, origin)

    def prepare(self, matrix: Matrix) -> Matrix:
        """Apply the steps that ``matrix`` has not had yet, and check that its columns are ours."""
        had, ours = (list(map(digest, steps)) for steps in (_column_steps(matrix), self.steps))
        if had == ours[: len(had)] and matrix.column_side.shape == self.columns.shape:
            remaining = self.steps[len(had) :]
        elif all(isinstance(step, Select) for step in _column_steps(matrix)):
            remaining = self.steps  # any selection lines other columns up with ours
            if matrix.shape[1] != (width := int(np.prod(self.columns.shape))):
                raise InputError(
                    f"The new data has {matrix.shape[1]} columns, but the original data had {width}. "
                    "Pass it with all of those, before any selection."
                )
        else:
            raise InputError(
                "The new data is preprocessed differently from the data that was fitted. "
                "Pass it raw: the result applies its own preprocessing."
            )
        for step in remaining:
            if isinstance(step, NormalizeColumns):
                raise InputError(
                    "The original columns were normalised over all their rows, which new rows cannot repeat. "
                    "Pass a Matrix that is opened with the same steps."
                )
            matrix = matrix.then(step)
        _require_same(matrix.column_side, self.columns)
        return matrix

    def came_from(self, matrix: Matrix) -> bool:
        """Say whether ``matrix`` has the very rows that were fitted. Of an iterator, nobody can know."""
        if isinstance(matrix.source, StreamSource) or matrix.source.fingerprint() != self.origin:
            return False
        theirs, ours = matrix.row_side, self.rows
        if theirs.kept is None or ours.kept is None:
            return theirs.kept is ours.kept and theirs.shape == ours.shape
        return np.array_equal(theirs.kept, ours.kept)

    def require_same_columns(self, other: "Recipe") -> None:
        if list(map(digest, self.steps)) != list(map(digest, other.steps)):
            raise InputError("The two parts are preprocessed differently. Open both with the same steps.")
        _require_same(other.columns, self.columns)

    def store(self, record: Record) -> None:
        record.metadata |= {"steps": [type(step).__name__ for step in self.steps], "origin": self.origin}
        for index, step in enumerate(self.steps):
            record.add_part(f"steps/{index}", parameters(step))
        if self.treatment is not None:
            record.add_part("treatment", parameters(self.treatment))
        for name, side in (("rows", self.rows), ("columns", self.columns)):
            coords = [[label, c.dims, c.attrs, c.values.shape] for label, c in side.coords.items()]
            record.metadata[name] = {"shape": side.shape, "dims": side.dims, "coords": coords}
            record.add_part(
                name, {str(index): c.values.ravel() for index, c in enumerate(side.coords.values())}
            )
            record.add(f"{name}/kept", side.kept)

    @staticmethod
    def load(record: Record) -> "Recipe":
        steps = tuple(
            _step(STEP_TYPES[name], record.part(f"steps/{index}"))
            for index, name in enumerate(record.metadata["steps"])
        )
        treatment = _step(Standardize, stored) if (stored := record.part("treatment")) else None
        return Recipe(
            _side(record, "rows"), _side(record, "columns"), steps, treatment, record.metadata["origin"]
        )


def _column_steps(matrix: Matrix) -> tuple[Step, ...]:
    return tuple(
        NormalizeColumns(step.total) if flipped and isinstance(step, NormalizeRows) else step
        for step, flipped in matrix.steps
        if not flipped or isinstance(step, Log1p | NormalizeRows)
    )


def _step(kind: Any, stored: dict[str, Array]) -> Any:
    return kind(
        **{f.name: stored[f.name].item() if f.type is float else stored.get(f.name) for f in fields(kind)}
    )


def _side(record: Record, name: str) -> Side:
    facts, arrays = record.metadata[name], record.part(name)
    coords = {
        label: Coordinate(tuple(dims), arrays[str(index)].reshape(shape), attrs)
        for index, (label, dims, attrs, shape) in enumerate(facts["coords"])
    }
    return Side(tuple(facts["shape"]), tuple(facts["dims"]), coords, arrays.get("kept"))


def _require_same(new: Side, ours: Side) -> None:
    unaligned = len(new.shape) > 1 and len(ours.shape) > 1 and new.kept is None and new.shape != ours.shape
    if unaligned or (new.dims != ours.dims and sorted(new.dims) == sorted(ours.dims)):
        raise InputError(
            f"The new data's columns are a grid {new.dims or ''}{new.shape}, "
            f"but the result was fitted to {ours.dims or ''}{ours.shape}."
        )
    for name in new.coords.keys() & ours.coords.keys():
        theirs, mine = _per_column(new, name), _per_column(ours, name)
        if not (same := _agree(theirs, mine)).all():
            first = int(same.argmin())
            raise InputError(
                f"The new data has other columns: column {first} has {name} {theirs[first].item()!r}, where the "
                f"result has {mine[first].item()!r}. Line them up with open_matrix(source).select(columns=...)."
            )


def _agree(first: Array, second: Array) -> Array:
    """Compare labels. One file may hold in single precision the grid that another holds in double."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if "f" not in kinds or not kinds <= set("iuf"):
        return np.asarray(first == second)
    eps = max(epsilon(values.dtype) for values in (first, second) if values.dtype.kind == "f")
    largest = np.abs(second[np.isfinite(second)]).max(initial=0)
    return np.isclose(first, second, rtol=0, atol=4 * eps * float(largest), equal_nan=True)


def _per_column(side: Side, name: str) -> Array:
    coordinate = side.coords[name]
    flat = side.spread(coordinate.values, coordinate.dims)
    return flat if side.kept is None else flat[side.kept]

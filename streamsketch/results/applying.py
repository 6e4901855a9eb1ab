"""Passes that apply a result: projecting new data, and multiplying factors back out."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from streamsketch.accumulators.rows import Product
from streamsketch.accumulators.survey import Survey
from streamsketch.core.checksum import checksum
from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.job import Treatment
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.positions import Positions
from streamsketch.core.product import ProductSource
from streamsketch.core.sizes import format_size, quoted_size
from streamsketch.core.steps import Standardize, digest
from streamsketch.core.vectors import selection
from streamsketch.engine.options import Options
from streamsketch.engine.row_totals import with_row_totals
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, DType, adjoint, slabs
from streamsketch.results.picked import PickedRows, paths_of
from streamsketch.results.recipe import Recipe
from streamsketch.storage.record import ARRAY_KIND, Record


def project(session: Session, recipe: Recipe, step: Standardize | None, Vt: Any, weights: Array) -> Any:
    """Return ``step(prepared data) @ Vtᴴ * weights``. One pass."""
    session.matrix = recipe.prepare(session.matrix)
    if session.options.get("checkpoint") is not None:
        session.resume({"model": _identity(step, Vt)})
    dtype, rank = np.result_type(session.matrix.working_dtype, Vt.dtype), len(weights)
    size = session.matrix.shape[0] * rank * dtype.itemsize
    room = session.memory / 3
    _require_room(session, "The scores", size, room)
    matrix = replace(with_row_totals(session), precision=dtype)
    matrix = matrix if step is None else matrix.then(step)
    V: Any = _Adjoint(Vt, dtype)
    V = V[slice(None)] if isinstance(Vt, np.ndarray) and Vt.nbytes < room else V
    statistics, (Y, _, _) = session.scan(
        matrix, Survey(matrix, Treatment()), Product(V, session.shelf(size, room))
    )
    if statistics.masked.any():
        raise InputError(
            f"Column {statistics.masked.argmax()} of the new data is all NaN, but the result uses it."
        )
    if step is not None and step.groups is not None and len(step.groups) != statistics.rows:
        raise InputError(
            f"groups has {len(step.groups)} labels for {statistics.rows} rows. Give one label per row."
        )
    scores = Matrix(ProductSource(Y, np.diag(weights), dtype))
    return _deliver(session, scores, "scores", ("row", "mode"), not Y.in_memory, Y.nbytes)


def expand(matrix: Matrix, options: Options) -> Any:
    """Return a product of factors, as an array or, when large, in ``out``."""
    product = matrix.source
    assert isinstance(product, ProductSource)
    with factor_session(matrix, paths_of(product.left, product.right), options) as session:
        size, room = math.prod(matrix.shape) * matrix.working_dtype.itemsize, 0.8 * session.memory
        _require_room(session, "The reconstruction", size, room)
        on_disk = session.destination is not None and size > min(room, 2**26)
        return _deliver(session, matrix, "matrix", ("row", "column"), on_disk, 0)


def chosen_rows(left: Any, rows: Any, side: Side, name: str) -> tuple[Any, Array | slice]:
    """Return some rows of a left factor, and their indices."""
    if left is None:
        raise InputError(
            f"This result has no {name} to reconstruct from. Compute it without compute_u=False."
        )
    if rows is None:
        return left, slice(None)
    indices = selection(rows, side, "rows")
    return left[indices] if isinstance(left, np.ndarray) else PickedRows(left, indices), indices


def factor_session(matrix: Matrix, paths: tuple[str, ...], options: Options) -> Session:
    """Return a session for work on factors alone, some of which may be in ``paths``."""
    if options.get("checkpoint") is not None:
        raise InputError("This reads no data, so there is nothing to resume. Leave checkpoint out.")
    return Session(matrix, options, also_reads=paths)


def _identity(step: Standardize | None, Vt: Any) -> list[object]:
    """Return what tells one model from another, for a checkpoint."""
    return [step and digest(step), *(checksum(Vt[:, slab]) for slab in slabs(*Vt.shape[::-1]))]


def _require_room(session: Session, what: str, size: int, room: float) -> None:
    if size > room and session.destination is None:  # the size is negative for an iterator
        raise BudgetError(
            f"{what} would take {format_size(size)}, too much of the {format_size(session.memory)} of memory. "
            f'Pass out="output.zarr", or raise memory to {quoted_size(size / room * session.memory)}. '
            "No data was read."
        )


def _deliver(
    session: Session, matrix: Matrix, name: str, dims: tuple[str, str], on_disk: bool, held: int
) -> Any:
    values = session.materialize(matrix, name, dims, on_disk=on_disk, held=held)
    # By the report, an array left on disk can tell that another has replaced it.
    record = Record(ARRAY_KIND, {"report": asdict(session.report(name))})
    record.add(name, values, *dims)
    session.commit(record)
    return values


class _Adjoint:
    """The rows of ``Vtᴴ`` on demand, with zero for the NaN of masked columns."""

    def __init__(self, Vt: Any, dtype: DType) -> None:
        self.Vt, self.shape, self.dtype = Vt, Vt.shape[::-1], dtype

    def __getitem__(self, rows: Positions) -> Array:
        V: Array = np.nan_to_num(np.array(adjoint(self.Vt[:, rows]), self.dtype, order="C"), copy=False)
        return V

"""Turns a solution into the factors that users get: complete, signed, and the right way round."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.accumulators.outputs import Extremes, largest_entries
from streamsketch.core.errors import InputError
from streamsketch.core.job import Job
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Panel, Piece
from streamsketch.core.positions import compact
from streamsketch.core.product import ProductSource
from streamsketch.core.steps import Weight
from streamsketch.linalg.arrays import Array, DType, adjoint, epsilon, working_dtype
from streamsketch.linalg.bases import complement, orthonormalize
from streamsketch.methods.solution import Solution

TIE_EPSILONS = 100


@dataclass(frozen=True)
class Names:
    left: str = "U"
    right: str = "Vt"


def assemble(
    job: Job, solution: Solution, names: Names, left_weights: Array | None = None
) -> tuple[Any, Any]:
    """Return ``U * left_weights`` (None if not wanted) and Vt, each an array or on disk."""
    problem, rank = solution.problem, solution.rank
    masked, dtype = problem.statistics.masked, working_dtype(problem.matrix.source.dtype)
    if rank > min(problem.statistics.rows, valid := len(masked) - masked.sum()):
        raise InputError(
            f"rank {rank} is above the smaller side of the matrix, which has {problem.statistics.rows} rows "
            f"and {valid} columns that are not missing. Lower the rank."
        )
    weights = np.ones(rank) if left_weights is None else left_weights
    found = solution.factors.V[:, : len(solution.s)]
    if problem.settings.transposed:
        Vt, phases = _long_modes(job, solution, names.right, dtype)
        if not problem.request.compute_u:
            return None, Vt
        left = (completed(found, rank, np.arange(rank)) * phases).conj() * weights
        return left.astype(dtype), Vt
    Vt = np.ascontiguousarray(adjoint(completed(found, rank, _first_valid(masked, rank))), dtype)
    phases = _fix_signs(Vt).conj()
    Vt[:, masked] = np.nan
    if not problem.request.compute_u:
        return None, Vt
    Y, C = _long_factor(solution, np.arange(rank))
    U = Matrix(ProductSource(Y, C * (phases * weights), dtype))
    return _store(job, U, Y, names.left, ("row", "mode")), Vt


def _long_modes(job: Job, solution: Solution, name: str, dtype: DType) -> tuple[Any, Array]:
    """Return Vt when it is the long factor, and the phases that its rows have been given."""
    masked, rank = solution.problem.statistics.masked, solution.rank
    Y, C = _long_factor(solution, _first_valid(masked, rank))
    unsigned = Matrix(ProductSource(Y, C, dtype))
    if Y.in_memory:
        Vt = job.gather(unsigned.T, Y.nbytes)
        phases = _fix_signs(Vt)
        Vt[:, masked] = np.nan
        return Vt, phases
    phases = phases_of(job.scan(unsigned, Extremes(rank, dtype), held=Y.nbytes)[0])
    modes = Matrix(ProductSource(Y, C * phases, dtype)).T
    if masked.any():
        modes = modes.then(Weight(np.where(masked, np.float16("nan"), np.float16(1))))
    return _store(job, modes, Y, name, ("mode", "column")), phases


def _fix_signs(Vt: Array) -> Array:
    """Make the largest entry of each row positive, in place, and return the phases that did so.

    Of entries that tie to rounding, the first is made the largest, so that rounding chooses no sign.
    """
    phases = np.ones(len(Vt), Vt.dtype)
    for index, row in enumerate(Vt):
        sizes = np.abs(row)
        first = np.argmax(sizes >= sizes.max() * (1 - TIE_EPSILONS * epsilon(Vt.dtype)))
        phases[index] = phases_of(row[first])
        row *= phases[index]
        row[first] = np.abs(row).max()
    return phases


def completed(V: Array, rank: int, support: Array) -> Array:
    """Return the orthogonal V with unit columns, and more on the rows ``support`` up to ``rank``."""
    largest = np.abs(largest_entries(V))
    V = orthonormalize(V / largest)
    if V.shape[1] == rank:
        return V
    extra = np.zeros((len(V), rank - V.shape[1]), V.dtype)
    extra[support] = complement(V[support], extra.shape[1])
    return np.hstack([V, extra])


def phases_of(entries: Array) -> Array:
    """Return the unit factors that make ``entries`` real and positive."""
    phases: Array = entries.conj() / np.abs(entries)
    return phases


def _long_factor(solution: Solution, support: Array) -> tuple[Panel, Array]:
    """Return Y and C whose product has ``rank`` orthonormal columns, those of null values on ``support``."""
    matrix, found = solution.problem.matrix, len(solution.s)
    Y, C, null = solution.factors.Y, solution.factors.C[:, :found], solution.rank - found
    if Y is None or not found:
        Y, C = _zeros(matrix.shape[0], matrix.working_dtype), np.zeros((1, 0))
    if not null:
        return Y, C
    rows = compact(support)
    extra = complement(Y[rows] @ C, null).astype(Y.dtype)
    both = np.block([[C, np.zeros((len(C), null))], [np.zeros((null, found)), np.eye(null)]])
    return Y.beside(Panel([Piece(rows, slice(0, null), extra)], null, Y.dtype)), both


def _zeros(rows: int, dtype: DType) -> Panel:
    return Panel([Piece(slice(rows - 1, rows), slice(0, 1), np.zeros((1, 1), dtype))], 1, dtype)


def _first_valid(masked: Array, count: int) -> Array:
    return np.flatnonzero(~masked[: count + masked.sum()])[:count]


def _store(job: Job, factor: Matrix, Y: Panel, name: str, dims: tuple[str, str]) -> Any:
    return job.materialize(factor, name, dims, on_disk=not Y.in_memory, held=Y.nbytes)

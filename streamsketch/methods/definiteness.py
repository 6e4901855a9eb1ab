"""Refuses a matrix that is not square, not symmetric or clearly indefinite, from what a pass saw anyway."""

from dataclasses import dataclass

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.errors import InputError
from streamsketch.core.positions import as_array, bounds, overlap
from streamsketch.linalg.arrays import Array, adjoint
from streamsketch.methods.first_pass import Problem

SLACK = 1e-4  # asymmetry or negative eigenvalues below this share of the norm are taken as rounding


@dataclass(eq=False)
class Diagonal(Accumulator):
    """Also stops an iterator with too many rows, before a later sketch gets one that it has no place for."""

    size: int

    def start(self) -> dict[str, Array]:
        return {"entries": np.zeros(self.size)}

    def add(self, state: State, block: Block) -> None:
        if bounds(block.rows)[1] > self.size:
            raise _not_square(f"more than {self.size}", self.size)
        local, _ = overlap(block.rows, block.columns)
        state["entries"][as_array(block.rows)[local]] = block.diagonal().real

    def finish(self, state: State) -> Array:
        return state["entries"]

    def state_bytes(self) -> int:
        return 8 * self.size

    def block_bytes(self, rows: int, columns: int) -> int:
        return 32 * (rows + columns)


def check_diagonal(problem: Problem, diagonal: Array) -> None:
    """Check the shape, and the diagonal in the problem's unit."""
    rows, masked, norm = problem.statistics.rows, problem.statistics.masked, np.sqrt(problem.total)
    if rows != len(masked):
        raise _not_square(str(rows), len(masked))
    if masked.any():
        raise InputError(f"Column {masked.argmax()} is all NaN. Leave it and its row out with select.")
    if -diagonal[diagonal < 0].sum() > SLACK * norm:
        raise _indefinite("negative entries on its diagonal")


def factor_core(core: Array) -> Array:
    """Return the upper Cholesky factor of ``SᵀA S`` plus a small shift, which exists if A is semidefinite."""
    from scipy.linalg import LinAlgError, cholesky

    norm = float(np.linalg.norm(core))
    if np.linalg.norm(core - adjoint(core)) > SLACK * norm:
        raise InputError("nystrom needs a symmetric matrix, and this one is not. Use svd for any matrix.")
    shifted = np.array(core, order="F")
    shifted[np.diag_indices(len(core))] += SLACK * norm or 1
    try:
        factor: Array = cholesky(shifted, overwrite_a=True, check_finite=False)
    except LinAlgError:
        raise _indefinite("a clearly negative eigenvalue") from None
    return factor


def check_spectrum(problem: Problem, trace: float, least: float) -> None:
    """Check the trace, and the ``least`` Rayleigh quotient that has been met."""
    norm = np.sqrt(problem.total)
    if least < -SLACK * norm:
        raise _indefinite(f"an eigenvalue of {least * problem.unit:.3g} or less")
    if norm > (1 + SLACK) * trace:
        raise _indefinite("a Frobenius norm above its trace")


def _not_square(rows: str, columns: int) -> InputError:
    return InputError(
        f"nystrom needs a square matrix, but this one has {rows} rows of {columns} columns. "
        "Use svd, or kernel_matrix(points)."
    )


def _indefinite(evidence: str) -> InputError:
    return InputError(
        f"nystrom needs a positive semidefinite matrix, but this one is indefinite: it has {evidence}. "
        "Use svd for any matrix."
    )

"""Makes results from what the methods return."""

import warnings
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from streamsketch.accumulators.outputs import largest_entries
from streamsketch.core.errors import AccuracyWarning
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, working_dtype
from streamsketch.methods.assembly import Names, assemble, completed, phases_of
from streamsketch.methods.first_pass import Problem
from streamsketch.methods.psd import Eigenpairs
from streamsketch.methods.solution import Solution
from streamsketch.results.base import Decomposition
from streamsketch.results.error import ErrorEstimate
from streamsketch.results.nystrom import NystromResult
from streamsketch.results.pca import PCAResult
from streamsketch.results.recipe import Recipe
from streamsketch.results.svd import SVDResult

Result = TypeVar("Result", bound=Decomposition)


def svd_result(session: Session, solution: Solution) -> SVDResult:
    U, Vt = assemble(session, solution, Names())
    return SVDResult(
        U=U, s=_singular_values(solution), Vt=Vt, **_common(session, solution.problem, _error(solution))
    )


def pca_result(session: Session, solution: Solution, labels: Array | None, whiten: bool) -> PCAResult:
    statistics, s = solution.problem.statistics, _singular_values(solution)
    weights = np.sqrt(statistics.rows - 1) * (s > 0) if whiten else s
    scores, components = assemble(session, solution, Names("scores", "components"), weights)
    assert statistics.step is not None
    assert statistics.step.mean is not None
    mean = np.where(statistics.masked, np.nan, statistics.step.mean)
    return PCAResult(
        scores=scores,
        singular_values=s,
        components=components,
        mean=mean[0] if labels is None else mean,
        scale=statistics.scale,
        groups=labels,
        whiten=whiten,
        total_variance=statistics.total / (statistics.rows - 1),
        **_common(session, solution.problem, _error(solution)),
    )


def nystrom_result(session: Session, pairs: Eigenpairs) -> NystromResult:
    problem = pairs.problem
    rank, dtype = problem.request.rank, working_dtype(problem.matrix.source.dtype)
    found = pairs.values[:rank][pairs.values[:rank] > 0]
    vectors = completed(pairs.vectors[:, : len(found)], rank, np.arange(rank)).astype(dtype, copy=False)
    errors = _padded(pairs.errors[: len(found)], rank)
    error = ErrorEstimate(
        errors,
        pairs.frobenius,
        bool(errors.max() <= problem.request.tol),
        pairs.resolution * problem.unit,
        pairs.trace_error,
    )
    values = (_padded(found, rank) * problem.unit).astype(np.finfo(dtype).dtype)
    vectors *= phases_of(largest_entries(vectors))
    return NystromResult(eigenvalues=values, eigenvectors=vectors, **_common(session, problem, error))


def deliver(session: Session, result: Result, tol: float) -> Result:
    """Write ``out``, and warn if the result is not within ``tol``."""
    if session.destination:
        session.commit(result.record())
    if not result.error.converged:
        worst = result.error.singular_values.max()
        problem = (
            f"The estimated error, {worst:.2g}, is above tol={tol:g}."
            if worst > tol
            else "The rank does not reach energy."
        )
        if session.single_pass:
            remedy = "Pass a function that returns the iterator, so that it can be read again, or raise sketch_size"
        elif session.passes_left < 2:
            remedy = f"Raise passes above {result.report.passes} or leave it out, or raise sketch_size"
        else:
            remedy = "Raise memory, oversample or power_iterations"
        warnings.warn(f"{problem} {remedy}; or accept it with a larger tol.", AccuracyWarning, stacklevel=3)
    return result


def _padded(values: Array, rank: int) -> Array:
    return np.append(values, np.zeros(rank - len(values)))


def _singular_values(solution: Solution) -> Array:
    real = np.finfo(working_dtype(solution.problem.matrix.source.dtype)).dtype
    return (_padded(solution.s, solution.rank) * solution.problem.unit).astype(real)


def _error(solution: Solution) -> ErrorEstimate:
    problem, errors = solution.problem, _padded(solution.errors, solution.rank)
    converged = bool(errors.max() <= problem.request.tol and not solution.lacks_energy)
    return ErrorEstimate(errors, solution.frobenius, converged, solution.resolution * problem.unit)


def _common(session: Session, problem: Problem, error: ErrorEstimate) -> dict[str, Any]:
    step, matrix = problem.statistics.step, session.matrix
    if step is not None and problem.request.treatment.missing != "mean":
        step = replace(step, fill=np.nan)  # so that a gap in new data is refused too
    report = session.report(problem.settings.public_method, int(problem.statistics.masked.sum()))
    return {"error": error, "report": report, "recipe": Recipe.of(matrix, step, session.fingerprint)}

"""The exact SVD, when a square matrix of the short side fits in memory."""

import functools
from contextlib import suppress
from dataclasses import replace

import numpy as np

from streamsketch.accumulators.gram import Gram, Triangle
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.linalg.arrays import Array, adjoint, double
from streamsketch.methods import refinement
from streamsketch.methods.estimates import gram_error, projected_error
from streamsketch.methods.first_pass import Problem, first_pass, oriented, survey_of, wants_long, witness_of
from streamsketch.methods.krylov import Factors
from streamsketch.methods.solution import Solution

# Users expect more of an exact method than `tol`.
ACCEPTED_ERROR = {4: 2e-3, 8: 1e-9}


def exact_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """The eigenvectors V of ``AᴴA`` in one pass, and ``A V`` in a second if that factor is wanted.

    Squaring loses values below √eps·σ₁. If any are asked for, one more pass resolves them.
    """
    summary = _summary(request, settings, settings.precise, centred=False)
    witness = witness_of(oriented(request, settings), job.key("witness"))
    problem, (square, W) = first_pass(job, request, settings, summary, witness)
    W = problem.correct_sketch(W, witness.embedding)
    solution = _decompose(problem, summary, square, W)
    del square
    if (
        problem.statistics.filled or not (settings.precise or _is_resolved(solution))
    ) and job.passes_left > wants_long(request, settings):
        problem, summary = replace(problem, corrected=True), _summary(request, settings, True, centred=True)
        square, W = job.scan(
            problem.matrix, summary, witness, held=survey_of(request, settings).state_bytes()
        )
        solution = _decompose(problem, summary, square, problem.correct_sketch(W, witness.embedding))
        del square
    if not wants_long(request, settings):
        return solution
    projected = refinement.project(job, solution)
    count = len(projected.s)
    return replace(
        projected,
        method_error=projected_error(solution.s[:count], projected.s, solution.method_error[:count]),
    )


def _decompose(problem: Problem, summary: Gram | Triangle, square: Array, witness: Array) -> Solution:
    n, dtype = len(square), problem.matrix.working_dtype
    count = min(problem.request.rank + 1, n)
    if isinstance(summary, Triangle):
        _, s, Vh = np.linalg.svd(problem.correct_rows(square, None))
        s, V, error = s[:count], adjoint(Vh[:count]), np.zeros(count)
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            gram = problem.correct_gram(square)
            intact = (
                abs(gram.trace().real - problem.total) <= 1e-3 * problem.total
            )  # no overflow, no underflow
        squares, V = _leading_eigenpairs(gram if intact else np.eye(n), count)
        s = np.sqrt(np.maximum(squares, 0))
        error = gram_error(s, s[0] ** 2 + problem.removed, n, summary.dtype) + (not intact)
        s = s if intact or problem.total else np.zeros(count)
    return Solution(
        problem, Factors(s, np.ascontiguousarray(V, dtype), None, np.zeros((0, count))), error, witness
    )


def _leading_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    """Return them in descending order, using ``gram`` as the workspace."""
    from scipy.linalg import LinAlgError, eigh

    n, diagonal, squares = len(gram), gram.diagonal().copy(), np.zeros(0)
    solve = functools.partial(eigh, gram.T, overwrite_a=True, check_finite=False)
    if 8 * count >= n:
        squares, V = solve(driver="evd")
    else:
        with suppress(LinAlgError):
            squares, V = solve(subset_by_index=(n - count, n - 1))
    if len(squares) < count:
        # Asked for a range that cuts through equal values, LAPACK may return too few. It has left one triangle.
        np.fill_diagonal(gram, diagonal)
        squares, V = solve(lower=False)
    return squares[::-1][:count], V[:, ::-1][:, :count].conj()


def _is_resolved(solution: Solution) -> bool:
    problem = solution.problem
    accepted = min(
        problem.request.tol / 2, ACCEPTED_ERROR[np.finfo(problem.matrix.working_dtype).dtype.itemsize]
    )
    wanted = solution.rank + solution.lacks_energy
    return not problem.total or bool(solution.method_error[:wanted].max() <= accepted)


def least_passes(request: Request, settings: Settings) -> int:
    return 1 + wants_long(request, settings) + (request.treatment.missing == "mean")


def _summary(request: Request, settings: Settings, precise: bool, centred: bool) -> Gram | Triangle:
    matrix, treatment = oriented(request, settings), request.treatment
    n, dtype = matrix.shape[1], matrix.working_dtype
    if not precise or dtype != double(dtype):
        return Gram(n, double(dtype) if precise else dtype)
    if treatment.centre and not (centred or settings.transposed):
        return Triangle(n, dtype, treatment.group_count, treatment.groups)
    return Triangle(n, dtype)


def phases(request: Request, settings: Settings) -> list[Phase]:
    matrix, survey = oriented(request, settings), survey_of(request, settings)
    n, witness = matrix.shape[1], witness_of(matrix, 0)
    summary, fallback = (_summary(request, settings, precise, False) for precise in (settings.precise, True))
    copies = 9 if isinstance(fallback, Triangle) else 3 if 8 * request.rank >= n else 2
    found = [
        Phase((survey, summary, witness)),
        Phase((fallback, witness), survey.state_bytes()),
        Phase(held=survey.state_bytes() + copies * fallback.state_bytes()),
    ]
    if wants_long(request, settings):
        found += refinement.phases(request, settings, request.rank, back=False)
    return found

"""From a good start to a solution within ``tol``: the second pass, and more only while needed."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from streamsketch.accumulators.gram import Gram
from streamsketch.accumulators.rows import BackProduct, Product
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Panel, Shelf
from streamsketch.linalg.arrays import Array, double
from streamsketch.linalg.bases import combine, orthonormalize
from streamsketch.methods.estimates import krylov_error, odds_outside, sketch_error
from streamsketch.methods.first_pass import Problem, oriented, survey_of
from streamsketch.methods.krylov import Factors, Krylov, krylov_bytes
from streamsketch.methods.solution import Solution

MOST_STEPS = 50


@dataclass(eq=False)
class Start:
    V: Array  # (n, b), orthonormal and close to the leading right singular vectors
    witness: Array
    size: float  # of the sketch that gave V; infinite if it lost nothing
    steps: int  # power steps taken on it


def refine(job: Job, problem: Problem, start: Start, steps: int | None = None) -> Solution:
    """Run block Krylov from ``start``, until the estimate is within ``tol`` or for exactly ``steps``.

    A step forms ``Y = A V`` and ``H = AᴴY``: in one pass if blocks hold whole rows, else in two.
    With room for one block only, it is subspace iteration.
    """
    request, settings, V = problem.request, problem.settings, start.V
    width, reach = V.shape[1], 0
    space, error = Krylov(len(V), V.dtype), None
    # PCA scores must equal A V. That holds for Ritz factors of A, and for Nyström factors of Aᵀ.
    wants_ritz = request.wants_scores and not settings.transposed
    wants_nystrom = request.wants_scores and settings.transposed
    passes_for_a_step = 1 + (wants_ritz if settings.fused else wants_nystrom)

    def solution(factors: Factors, error: Array) -> Solution:
        return Solution(problem, factors, _fitted(error, len(factors.s)), start.witness)

    def is_final(candidate: Solution) -> bool:
        return steps is None and (candidate.is_settled or _is_hopeless(candidate))

    for step in itertools.count():
        latest = _multiply(job, problem, space, job.pinned(V), back=settings.fused)
        ritz, W = space.ritz(width)
        if space.size == len(V) or not len(ritz.s):
            return solution(ritz, np.zeros(1))  # nothing is outside the basis
        if not settings.fused:
            if error is None:
                error = sketch_error(ritz.s, problem.outside(ritz.s), start.size, start.steps)
            early = solution(ritz, error)
            if job.passes_left < 1 or step == steps or (is_final(early) and not wants_nystrom):
                return early
            back = BackProduct(latest, len(V), problem.unit)
            space.complete(job.scan(problem.matrix, back, held=_held(problem, space))[0])
        nystrom = space.nystrom(width)
        before, after = (np.pad(factors.s, (0, width - len(factors.s))) for factors in (ritz, nystrom))
        tail = problem.outside(after)
        # A Krylov step brings in at once a direction that a power step would only favour.
        odds = 0.0 if reach else odds_outside(after, tail, start.size, start.steps, step)
        error = krylov_error(before, after, tail, odds, reach)
        best = solution(nystrom, error)
        if is_final(best) or job.passes_left < passes_for_a_step or (steps is None and step == MOST_STEPS):
            break
        lagging = _lagging(best, width)
        V = _advance(job, problem, space, W, lagging)
        reach = lagging.stop if settings.depth > 1 else 0
        if not V.size:  # their residuals are rounding
            error[:reach] = 0
            best = solution(nystrom, error)
            break
    if not wants_ritz:
        return best
    exact_scores = solution(ritz, error + np.abs(1 - before / np.maximum(after, 1e-150)))
    if exact_scores.is_settled or job.passes_left < 1:
        return exact_scores
    best = replace(best, factors=replace(nystrom, Y=None))
    del space, ritz, nystrom, exact_scores, latest  # their panels make room for the next
    return project(job, best)


def project(job: Job, solution: Solution) -> Solution:
    """Return ``solution`` with the left factor ``A V``. One pass."""
    if not len(solution.s):
        return solution
    V = orthonormalize(solution.factors.V[:, : len(solution.s)])
    space = Krylov(len(V), V.dtype)
    _multiply(job, solution.problem, space, job.pinned(V), back=False)
    ritz, _ = space.ritz(space.size)
    # The values beyond the rank stay, so that the rank chosen by energy stays too.
    s = np.append(ritz.s, solution.factors.s[space.size :] if len(ritz.s) == space.size else [])
    return replace(solution, factors=replace(ritz, s=s))


def _multiply(job: Job, problem: Problem, space: Krylov, V: Array, back: bool) -> Panel | None:
    """Extend ``space`` by V, and return the new part of Y. One pass."""
    request, settings, matrix = problem.request, problem.settings, problem.matrix
    shelf = job.shelf(matrix.shape[0] * V[0].nbytes, settings.room) if _keeps_y(request, settings) else None
    product = Product(V, shelf, problem.unit, gram=settings.fused, fused=back)
    held = _held(problem, space)
    Y, gram, H = job.scan(matrix, product, held=held)[0]
    if gram is None:
        gram = job.scan(Matrix(Y), Gram(V.shape[1], double(V.dtype)), held=held + Y.nbytes)[0]
    space.extend(V, gram, Y)
    if back:
        space.complete(H)
    panel: Panel | None = Y
    return panel


def _lagging(solution: Solution, width: int) -> slice:
    """Return the vectors that need another step: those not good enough yet, and some behind them."""
    if solution.problem.settings.depth == 1:
        return slice(0, width)
    rank, first = solution.rank, int(np.argmax(solution.errors > solution.problem.request.tol / 8))
    return slice(first, min(rank + max(8, (width - rank) // 3), width))


def _advance(job: Job, problem: Problem, space: Krylov, W: Array, lagging: slice) -> Array:
    """Return the next block, from some of the Ritz vectors ``space.V W``, having made room for it."""
    settings, Y = problem.settings, space.Y
    if settings.depth == 1:
        V = orthonormalize(combine(space.H, W))
        space.rotate(W[:, :0])
        return V
    V = space.next_block(W[:, lagging])
    if V.size and space.size + V.shape[1] > settings.depth * settings.width:
        W = W[:, : settings.depth // 2 * settings.width].astype(V.dtype)
        if Y is not None:
            shelf = job.shelf(Y.shape[0] * W[0].nbytes, settings.room)
            Y = job.scan(Matrix(Y), Product(W, shelf), held=_held(problem, space))[0].Y
        space.rotate(W, Y)
    return V


def _is_hopeless(solution: Solution) -> bool:
    """Say whether these many values would miss ``energy`` even at their upper estimates."""
    upper = solution.s * (1 + np.minimum(solution.errors, 0.1))
    return (
        solution.lacks_energy
        and upper @ upper < (solution.problem.request.energy or 0) * solution.problem.total
    )


def _fitted(values: Array, length: int) -> Array:
    return np.pad(values[:length], (0, max(length - len(values), 0)), mode="edge")


def _keeps_y(request: Request, settings: Settings) -> bool:
    return request.compute_u or settings.transposed or not settings.fused


def _held(problem: Problem, space: Krylov) -> int:
    return survey_of(problem.request, problem.settings).state_bytes() + space.nbytes


def phases(request: Request, settings: Settings, width: int, back: bool = True) -> list[Phase]:
    """Return the last of many steps with blocks of ``width``, and the forming of the factors."""
    matrix = oriented(request, settings)
    (m, n), dtype = matrix.shape, matrix.working_dtype
    V = np.broadcast_to(np.zeros((), dtype), (n, width))
    shelf = Shelf.sized(m * V[0].nbytes, settings.room) if _keeps_y(request, settings) else None
    panel, base = shelf.room if shelf else 0, survey_of(request, settings).state_bytes()
    earlier = base + (settings.depth - 1) * (2 * V.nbytes + panel)
    # A restart, and the long factor itself, are formed beside the panels that they come from.
    panels = panel * (settings.depth + max(settings.depth // 2, 1))
    found = [
        Phase((Product(V, shelf, gram=settings.fused, fused=back and settings.fused),), earlier),
        Phase(held=base + panels + krylov_bytes(n, settings.depth * width, dtype)),
    ]
    if back and not settings.fused:
        found.append(Phase((BackProduct(V[:1], n),), earlier + panel + V.nbytes))
    return found

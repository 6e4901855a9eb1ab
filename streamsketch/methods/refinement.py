"""From a good start to a solution within ``tol``: the second pass, and more only while needed."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from streamsketch.accumulators.gram import Gram
from streamsketch.accumulators.rows import BackProduct, Product, Products
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Panel, Shelf
from streamsketch.linalg.arrays import Array, double
from streamsketch.linalg.bases import combine, orthonormalize
from streamsketch.methods.estimates import Outside, krylov_error, odds_outside, sketch_error
from streamsketch.methods.first_pass import Problem, oriented, survey_of, wants_long, witness_of
from streamsketch.methods.krylov import Factors, Krylov, krylov_bytes
from streamsketch.methods.solution import Solution

MOST_STEPS = 50
MOST_ATTEMPTS = 4  # at one step; each uncovers values at least fifty times smaller


@dataclass(eq=False)
class Start:
    V: Array  # (n, b), orthonormal and close to the leading right singular vectors
    witness: Array | None  # without one, the next pass makes it
    size: float  # of the sketch that gave V; infinite if it lost nothing
    steps: int  # power steps taken on it
    products: Products | None = None  # of V, if a pass has formed them already
    ceiling: float = 0  # the largest squared singular value outside V, if that pass has measured it


def refine(job: Job, problem: Problem, start: Start, steps: int | None = None) -> Solution:
    """Run block Krylov from ``start``, until the estimate is within ``tol`` or for exactly ``steps``."""
    refinement = _Refinement(job, problem, start, steps)
    solution, lacks_scores = refinement.run()
    del refinement  # its panels make room for the next
    return project(job, solution) if lacks_scores else solution


class _Refinement:
    """A step forms ``Y = A V``, which gives Ritz factors, and ``H = AᴴY``, which gives better Nyström ones.

    That takes one pass if blocks hold whole rows, else two. With room for one block of vectors
    only, it is subspace iteration.
    """

    def __init__(self, job: Job, problem: Problem, start: Start, steps: int | None) -> None:
        self.job, self.problem, self.start, self.steps = job, problem, start, steps
        self.space, self.width = Krylov(len(start.V), start.V.dtype, start.witness), start.V.shape[1]
        self.reach = 0  # the vectors that the latest Krylov step has worked on
        self.is_blind = False  # values that are asked for may be lost in the rounding of larger ones
        request, settings = problem.request, problem.settings
        # PCA scores must equal A V. That holds for Ritz factors of A, and for Nyström factors of Aᵀ.
        self.wants_ritz = request.wants_scores and not settings.transposed
        self.wants_nystrom = request.wants_scores and settings.transposed

    def run(self) -> tuple[Solution, bool]:
        """Return the solution, and whether its scores still need a pass."""
        job, problem, space, fused = self.job, self.problem, self.space, self.problem.settings.fused
        V, error = self.start.V, np.zeros(0)
        for step in itertools.count():
            latest, ritz, W = self._extend(V)
            if space.size == len(V) or not len(ritz.s):  # nothing is outside the basis
                return self._solution(ritz, np.zeros(1)), False
            if not fused:
                halfway = self._solution(ritz, error if step else self._prior_error(ritz))
                if self._stops_halfway(halfway, step):
                    return halfway, False
                back = BackProduct(latest, len(V), problem.unit)
                space.complete(job.scan(problem.matrix, back, held=_held(problem, space))[0])
            nystrom = space.nystrom(self.width)
            error = self._measured_error(ritz, nystrom, step)
            best = self._solution(nystrom, error)
            if self._stops(best, step):
                break
            lagging = _lagging(best, self.width)
            V = _advance(job, problem, space, W, lagging)
            self.reach = lagging.stop if problem.settings.depth > 1 else 0
            if not V.size:  # their residuals are rounding
                error[: self.reach] = 0
                break
        return self._finish(ritz, nystrom, error)

    def _extend(self, V: Array) -> tuple[Panel | None, Factors, Array]:
        """Add V to the basis. Return the new part of Y, the Ritz factors, and their V as coefficients.

        From a poor start every column of Y leans towards the largest values, which hides the small ones.
        The columns of the Ritz vectors do not, so the pass is then made again with those.
        """
        job, space, fused = self.job, self.space, self.problem.settings.fused
        attempts = itertools.count(1)
        while True:
            products, self.start.products = self.start.products, None
            V = V if products else job.pinned(V)
            products = products or _multiply(job, self.problem, space, V, back=fused)
            space.extend(V, *products)
            latest = products.Y
            del products
            ritz, W = space.ritz(self.width)
            self.is_blind = 3 * space.blind_spot() > self._least_wanted(ritz)
            has_passes = job.passes_left > (self.wants_nystrom and not fused)
            if not (self.is_blind and has_passes and next(attempts) < MOST_ATTEMPTS):
                return latest, ritz, W
            del latest, ritz
            V, self.reach = space.take_ritz_vectors(self.width), 0

    def _least_wanted(self, ritz: Factors) -> float:
        solution = self._solution(ritz, np.zeros(1))
        wanted = self.problem.request.rank if solution.lacks_energy else solution.rank
        return float(solution.s[-1]) if len(solution.s) == wanted else solution.resolution

    def _prior_error(self, ritz: Factors) -> Array:
        problem, start = self.problem, self.start
        # The start was made before any gaps had their means, which may have turned it by this much.
        turn = np.sqrt(problem.statistics.misfilled) / problem.unit / ritz.s
        in_sketch = sketch_error(ritz.s, problem.outside(ritz.s), start.size, start.steps)
        error: Array = np.minimum(in_sketch + turn**2, 1)
        return error

    def _measured_error(self, ritz: Factors, nystrom: Factors, step: int) -> Array:
        before, after = self._values(ritz), self._values(nystrom)
        tail = self.problem.outside(after)
        # A Krylov step brings in at once a direction that a power step would only favour.
        odds = 0.0 if self.reach else odds_outside(after, tail, self.start.size, self.start.steps, step)
        seen = Outside(_fitted(self.space.residual_levels(nystrom), self.width), self.start.ceiling)
        return krylov_error(before, after, tail, odds, self.reach, seen)

    def _stops_halfway(self, solution: Solution, step: int) -> bool:
        if self.job.passes_left < 1 or step == self.steps:
            return True
        return self._is_final(solution) and not self.wants_nystrom

    def _stops(self, solution: Solution, step: int) -> bool:
        passes_for_a_step = 1 + (self.wants_ritz if self.problem.settings.fused else self.wants_nystrom)
        has_stalled = self.steps is None and step == MOST_STEPS
        return self._is_final(solution) or self.job.passes_left < passes_for_a_step or has_stalled

    def _is_final(self, solution: Solution) -> bool:
        return self.steps is None and (solution.is_settled or _is_hopeless(solution))

    def _finish(self, ritz: Factors, nystrom: Factors, error: Array) -> tuple[Solution, bool]:
        if not self.wants_ritz:
            return self._solution(nystrom, error), False
        lag = np.abs(1 - self._values(ritz) / np.maximum(self._values(nystrom), 1e-150))
        with_scores = self._solution(ritz, error + lag)
        if with_scores.is_settled or self.job.passes_left < 1:
            return with_scores, False
        return self._solution(replace(nystrom, Y=None), error), True

    def _solution(self, factors: Factors, error: Array) -> Solution:
        error = np.ones(len(factors.s)) if self.is_blind else _fitted(error, len(factors.s))
        return Solution(self.problem, factors, error, self.space.witness)

    def _values(self, factors: Factors) -> Array:
        return np.pad(factors.s, (0, self.width - len(factors.s)))


def project(job: Job, solution: Solution) -> Solution:
    """Return ``solution`` with the left factor ``A V``. One pass."""
    if not len(solution.s):
        return solution
    V = job.pinned(orthonormalize(solution.factors.V[:, : len(solution.s)]))
    space = Krylov(len(V), V.dtype, solution.witness)
    space.extend(V, *_multiply(job, solution.problem, space, V, back=False))
    ritz, _ = space.ritz(space.size)
    # Only these vectors are left, so `energy` must not choose again by the slightly changed values.
    problem, energy = solution.problem, solution.problem.request.energy
    request = replace(problem.request, rank=solution.rank, energy=energy if solution.lacks_energy else None)
    return replace(solution, problem=replace(problem, request=request), factors=ritz)


def product_of(job: Job, request: Request, settings: Settings, V: Array, unit: float, back: bool) -> Product:
    size = oriented(request, settings).shape[0] * V[0].nbytes
    shelf = job.shelf(size, settings.room) if _keeps_y(request, settings) else None
    return Product(V, shelf, unit, gram=settings.fused, fused=back)


def _multiply(job: Job, problem: Problem, space: Krylov, V: Array, back: bool) -> Products:
    """Make one pass."""
    product, held = (
        product_of(job, problem.request, problem.settings, V, problem.unit, back),
        _held(problem, space),
    )
    witnesses = [witness_of(problem.matrix, job.key("witness"))] if space.witness is None else []
    (Y, gram, H), *sketched = job.scan(problem.matrix, product, *witnesses, held=held)
    if sketched:
        space.witness = sketched[0] / problem.unit
    if not product.gram:
        gram = job.scan(Matrix(Y), Gram(V.shape[1], double(V.dtype)), held=held + Y.nbytes)[0]
    return Products(Y, gram, H)


def _lagging(solution: Solution, width: int) -> slice:
    """Return the vectors that need another step: those not good enough yet, and some behind them."""
    if solution.problem.settings.depth == 1:
        return slice(0, width)
    rank, excess = solution.rank, solution.errors / solution.problem.request.tol
    # A wider block gains more in a step, which pays when there is far to go.
    behind = width if excess.max(initial=0) > 100 else max(8, (width - rank) // 3)
    return slice(int(np.argmax(excess > 1 / 8)), min(rank + behind, width))


def _advance(job: Job, problem: Problem, space: Krylov, W: Array, lagging: slice) -> Array:
    """Return the next block, from some of the Ritz vectors ``space.V W``, having made room for it."""
    settings, Y = problem.settings, space.Y
    if settings.depth == 1:
        V = orthonormalize(combine(space.H, W))
        space.clear()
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
    return wants_long(request, settings) or not settings.fused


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
        Phase(
            (Product(V, shelf, gram=settings.fused, fused=back and settings.fused), witness_of(matrix, 0)),
            earlier,
        ),
        Phase(held=base + panels + krylov_bytes(n, settings.depth * width, dtype)),
    ]
    if back and not settings.fused:
        found.append(Phase((BackProduct(V[:1], n),), earlier + panel + V.nbytes))
    return found

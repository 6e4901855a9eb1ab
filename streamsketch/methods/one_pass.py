"""The SVD from a single pass: the generalized Nyström method on a sketch from each side."""

from dataclasses import replace

import numpy as np

from streamsketch.accumulators.rows import Product
from streamsketch.accumulators.sketches import LeftSketch, RightSketch, sketch_columns
from streamsketch.core.block import Block
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Panel, Shelf
from streamsketch.core.steps import Standardize
from streamsketch.linalg.arrays import Array, adjoint, epsilon, spans
from streamsketch.linalg.bases import gram_schmidt, orthonormalize, thin_svd
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods.estimates import one_pass_error
from streamsketch.methods.exact import exact_svd
from streamsketch.methods.first_pass import Problem, first_pass, oriented, survey_of
from streamsketch.methods.krylov import Factors
from streamsketch.methods.solution import Solution


def one_pass_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """Build ``Y = A S`` and ``Z = S₂ᵀA`` together, and decompose them. One pass."""
    matrix = oriented(request, settings)
    right, left = _embeddings(matrix, settings, job.key("right"), job.key("left"))
    shelf = job.shelf(_sketch_bytes(matrix, right), settings.room)
    dtype, n = matrix.working_dtype, matrix.shape[1]
    problem, (Y, Z) = first_pass(
        job, request, settings, RightSketch(right, dtype, shelf), LeftSketch(left, n, dtype)
    )
    sketch = Matrix(Y)
    if (drift := problem.statistics.drift) is not None:
        means = sketch_columns(Block.whole(drift), right)
        sketch = sketch.then(Standardize(means, np.ones(right.size), request.treatment.groups))
    return generalized_nystrom(job, problem, sketch, right, problem.correct_sketch(Z, left), left)


def powered_range(
    job: Job, sketch: Matrix, settings: Settings, unit: float, held: float
) -> tuple[Panel, Array]:
    """Return ``(Y Yᴴ)^q Y Ω``, well conditioned, and its Gram matrix, where ``Y = sketch``. Reads no data."""
    (m, l), dtype = sketch.shape, sketch.working_dtype
    P = orthonormalize(gaussian(job.key("start"), (l, min(settings.width, l)), dtype))
    for _ in range(settings.power_iterations or 0):
        P = orthonormalize(job.scan(sketch, Product(P, None, unit, fused=True), held=held)[0].H)
    shelf = job.shelf(m * P[0].nbytes, settings.room)
    basis, gram, _ = job.scan(sketch, Product(P, shelf, unit, gram=True), held=held)[0]
    return basis, gram


def generalized_nystrom(
    job: Job, problem: Problem, sketch: Matrix, right: Embedding, Z: Array, left: Embedding
) -> Solution:
    """``A ≈ Q (S₂ᵀQ)⁺ Z``, with Q the powered range of ``sketch = A S``. Reads no data."""
    settings = problem.settings
    if right.lossless:  # the sketch is the matrix
        request = Request(sketch, problem.request.rank, problem.request.energy, problem.request.tol)
        whole = exact_svd(job, request, Settings("exact", precise=True, room=settings.room))
        return replace(
            whole,
            problem=problem,
            factors=replace(whole.factors, s=whole.factors.s * whole.problem.unit / problem.unit),
        )
    held = Z.nbytes + getattr(sketch.source, "nbytes", 0)
    basis, gram = powered_range(job, sketch, settings, problem.unit, held)
    _, C = gram_schmidt(gram, max(1e4 * epsilon(Z.dtype) ** 2, 1e-12))  # Q = basis @ C
    M = (
        job.scan(Matrix(basis), LeftSketch(left, basis.shape[1], Z.dtype), held=held + basis.nbytes)[0] @ C
    )  # S₂ᵀQ
    X = np.linalg.pinv(M).astype(Z.dtype) @ Z  # (b, n)
    V, s, Wh = thin_svd(adjoint(X))
    freedom = np.inf if left.lossless else max(len(Z) - len(s), 0.5)
    by_row, by_column = _misfit(Z, M.astype(Z.dtype), X)
    tail = by_row.sum() * (1 + len(s) / freedom)
    if freedom < 8:  # so nearly square a fit leaves no residual to speak of
        tail = max(tail, abs(problem.total - s @ s))
    # A heavy line of A that is outside the basis may share a bucket with one that is inside.
    heaviest = max(by_column.max(), left.nonzeros * (by_row.max() - by_row.mean()))
    error = one_pass_error(
        s, tail, right.size, freedom, settings.power_iterations or 0, heaviest / right.nonzeros**2
    )
    factors = Factors(s, V, basis, C @ adjoint(Wh))
    return Solution(
        problem, factors, error, measured_tail=tail * (1 + min(problem.request.rank, len(s)) / freedom)
    )


def _misfit(Z: Array, M: Array, X: Array) -> tuple[Array, Array]:
    """Return the squared rows and columns of ``Z − M X``, which measure what Q leaves of A."""
    by_row, by_column = np.zeros(len(Z)), np.zeros(Z.shape[1])
    for slab in spans(Z.shape[1], max(2**18 // len(Z), 64)):
        squares = np.abs(Z[:, slab] - M @ X[:, slab]) ** 2
        by_row += squares.sum(axis=1)
        by_column[slab] = squares.sum(axis=0)
    return by_row, by_column


def _embeddings(
    matrix: Matrix, settings: Settings, right_key: int, left_key: int
) -> tuple[Embedding, Embedding]:
    (m, n), l, nonzeros = matrix.shape, settings.sketch_size, settings.nonzeros
    return Embedding.of(n, l, nonzeros, right_key), Embedding.of(m, l, nonzeros, left_key)


def _sketch_bytes(matrix: Matrix, right: Embedding) -> int:
    return matrix.shape[0] * right.size * matrix.working_dtype.itemsize


def phases(request: Request, settings: Settings) -> list[Phase]:
    matrix, survey, b = oriented(request, settings), survey_of(request, settings), settings.width
    (m, n), dtype = matrix.shape, matrix.working_dtype
    right, left = _embeddings(matrix, settings, 0, 0)
    shelf = Shelf.sized(_sketch_bytes(matrix, right), settings.room)
    second = LeftSketch(left, n, dtype)
    basis = Shelf.sized(m * b * dtype.itemsize, settings.room).room
    algebra = 9 * 8 * n**2 if right.lossless else 5 * b * (n + left.size) * dtype.itemsize
    held = survey.state_bytes() + shelf.room + second.state_bytes() + (1 if m < 0 else 2) * basis
    return [Phase((survey, RightSketch(right, dtype, shelf), second)), Phase(held=held + algebra)]

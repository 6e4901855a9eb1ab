"""Three ways to a start for the second pass: a powered sketch, a row sample, or a random range."""

from dataclasses import replace

import numpy as np

from streamsketch.accumulators.samples import Reservoirs
from streamsketch.accumulators.sketches import LeftSketch
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.linalg.arrays import Array, epsilon, times_thin
from streamsketch.linalg.bases import orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.kernels import sum_of_squares
from streamsketch.linalg.power import powered_row_space
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods import refinement
from streamsketch.methods.estimates import forecast, sketch_error
from streamsketch.methods.first_pass import (
    WITNESS_ROWS,
    Problem,
    first_pass,
    oriented,
    survey_of,
    witness_of,
)
from streamsketch.methods.krylov import Factors
from streamsketch.methods.refinement import Start, refine
from streamsketch.methods.solution import Solution

NARROWEST = 24  # a product with fewer vectors takes as long
NARROWING_MARGIN = 10  # a few more vectors cost far less than another pass
FEWEST_DRAWS = 20  # a row that is expected this often is all but never passed over


def sketch_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """Power steps on ``Z = SᵀA`` in memory, then ``A V`` and ``AᴴA V``. Two passes, unless ``tol`` needs more."""
    sketch = _sketch(request, settings, job.key("left"))
    problem, (Z,) = first_pass(job, request, settings, sketch)
    Z = problem.correct_sketch(Z, sketch.embedding)
    witness = gaussian(job.key("witness"), (WITNESS_ROWS, len(Z)), Z.dtype) @ Z / WITNESS_ROWS**0.5
    start, _ = _powered(job, problem, Z, witness, np.inf if sketch.embedding.lossless else len(Z))
    del Z
    return refine(job, problem, start)


def sample_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """The same with length-squared rows for Z. Two passes, or one for the sample's own values."""
    reservoirs = _reservoirs(request, settings, job.key("rows"))
    witness = witness_of(oriented(request, settings), job.key("witness"))
    problem, ((indices, squares, Z), W) = first_pass(job, request, settings, reservoirs, witness)
    groups, count = request.treatment.groups, request.treatment.group_count
    shares = np.eye(count)[indices * 0 if groups is None or settings.transposed else groups[indices]]
    Z = problem.correct_rows(Z, shares) if len(Z) else np.zeros_like(W[:1])
    lengths = np.sqrt(squares) if len(squares) else np.ones(1)
    Z *= (np.sqrt(problem.statistics.surveyed / len(Z)) / lengths)[:, None]
    start, s = _powered(job, problem, Z, problem.correct_sketch(W, witness.embedding), len(Z))
    if job.passes_left >= 1:
        start = _blurred(problem, start, Z, job.key("blur"))
        del Z
        return refine(job, problem, start)
    # Each value's square is a mean of terms no larger than ‖A‖_F².
    scatter = 1.5 * np.sqrt(problem.total / start.size) / np.maximum(s, 1e-150)
    error = scatter + sketch_error(s, problem.outside(s), start.size, start.steps)
    return Solution(problem, Factors(s, start.V, None, np.zeros((0, len(s)))), error, start.witness)


def classic_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """Randomized subspace iteration on the data: 2q + 2 passes for q power steps."""
    sketch = _sketch(request, settings, job.key("left"))
    witness = witness_of(oriented(request, settings), job.key("witness"))
    problem, (Z, W) = first_pass(job, request, settings, sketch, witness)
    Z, W = problem.correct_sketch(Z, sketch.embedding), problem.correct_sketch(W, witness.embedding)
    start, _ = _powered(job, replace(problem, settings=replace(settings, power_iterations=0)), Z, W, len(Z))
    del Z
    return refine(job, problem, start, settings.power_iterations)


def _powered(job: Job, problem: Problem, Z: Array, witness: Array, size: float) -> tuple[Start, Array]:
    steps, width = problem.settings.power_iterations or 0, min(problem.settings.width, *Z.shape)
    V, s = powered_row_space(Z, gaussian(job.key("start"), (len(Z), width), Z.dtype), steps)
    if problem.settings.narrows:
        width = _sufficient_width(problem.request, s, sum_of_squares(Z.ravel()), size, steps)
    # Until the pass was over, gaps did not have their means, so the witness saw another matrix.
    kept = None if problem.statistics.filled else witness
    return Start(np.ascontiguousarray(V[:, :width]), kept, size, steps), s[:width]


def _blurred(problem: Problem, start: Start, sample: Array, key: int) -> Start:
    """Blur the vectors that rest on a few draws.

    Rows as heavy as theirs may never have been drawn. If those are orthogonal to the sample, no number
    of steps from it would find them, and no residual would show that they are missing.
    """
    squares = np.abs(times_thin(sample, start.V[:, : problem.request.rank])) ** 2
    is_thin = squares.sum(axis=0) <= FEWEST_DRAWS * squares.max(axis=0)
    if not is_thin.any():
        return start
    V, first = start.V.copy(), int(is_thin.argmax())
    V[:, first:] += gaussian(key, V[:, first:].shape, V.dtype) / len(V) ** 0.5
    if (step := problem.statistics.step) is not None and not problem.settings.transposed:
        V[step.weights == 0] = 0
    return replace(start, V=orthonormalize(V), size=V.shape[1], steps=0)


def _sufficient_width(request: Request, s: Array, total: float, size: float, steps: int) -> int:
    """Return how many vectors the next pass needs, judging by the sketch's values and squared norm."""
    squares, rank = np.maximum(s, 1e-150) ** 2, request.rank
    tails = np.maximum(total - np.cumsum(squares), 0) + 10 * epsilon(request.matrix.working_dtype) * total
    if request.energy is not None:
        # The sketch overstates each value.
        kept = np.cumsum(np.maximum(squares - 3 * tails[-1] / size, 0))
        rank = int(np.searchsorted(kept, request.energy * total)) + 4
    for width in range(max((rank + rank // 8 + 15) // 8 * 8, NARROWEST), len(s), 8):
        tail = tails[width - 1]
        error = forecast(squares[rank - 1], squares[width - 1], tail, width, size, steps)
        # Wide enough for Ritz values too, which spare PCA a pass for its scores.
        ritz_error = sketch_error(s[:width], tail, size, steps)[rank - 1] if request.wants_scores else 0
        if max(NARROWING_MARGIN * error, ritz_error) < request.tol:
            return width
    return min(len(s), 2 * rank + 24) if request.energy is not None else len(s)


def _sketch(request: Request, settings: Settings, key: int) -> LeftSketch:
    matrix = oriented(request, settings)
    embedding = Embedding.of(matrix.shape[0], settings.sketch_size, settings.nonzeros, key)
    return LeftSketch(embedding, matrix.shape[1], matrix.working_dtype)


def _reservoirs(request: Request, settings: Settings, key: int) -> Reservoirs:
    matrix = oriented(request, settings)
    return Reservoirs(settings.sketch_size, matrix.shape[1], matrix.working_dtype, key)


def phases(request: Request, settings: Settings) -> list[Phase]:
    matrix, survey, b = oriented(request, settings), survey_of(request, settings), settings.width
    n, l, itemsize = matrix.shape[1], settings.sketch_size, matrix.working_dtype.itemsize
    start = (
        _reservoirs(request, settings, 0) if settings.method == "sample" else _sketch(request, settings, 0)
    )
    witnesses = () if settings.method == "sketch" else (witness_of(matrix, 0),)
    return [
        Phase((survey, start, *witnesses)),
        Phase(held=survey.state_bytes() + (l * n + 4 * (l + n) * b + WITNESS_ROWS * n) * itemsize),
        *refinement.phases(request, settings, b),
    ]

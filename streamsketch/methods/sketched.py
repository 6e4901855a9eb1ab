"""Three ways to a start for the second pass: a powered sketch, a row sample, or a random range."""

from dataclasses import replace

import numpy as np

from streamsketch.accumulators.samples import Reservoirs
from streamsketch.accumulators.sketches import LeftSketch
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.linalg.arrays import Array, times_thin
from streamsketch.linalg.bases import orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods import refinement
from streamsketch.methods.estimates import sketch_error
from streamsketch.methods.first_pass import (
    WITNESS_ROWS,
    Problem,
    first_pass,
    needs_own_survey,
    oriented,
    survey_of,
    wants_long,
    witness_of,
)
from streamsketch.methods.krylov import Factors
from streamsketch.methods.powering import power
from streamsketch.methods.refinement import Start, refine
from streamsketch.methods.solution import Solution

FEWEST_DRAWS = 20  # a row that is expected this often is all but never passed over


def sketch_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """Power steps on ``Z = SᵀA`` in memory, then ``A V`` and ``AᴴA V``. Two passes, unless ``tol`` needs more."""
    sketch = _sketch(request, settings, job.key("left"))
    problem, (Z,) = first_pass(job, request, settings, sketch)
    start = start_from(job, problem, Z, sketch.embedding)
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


def start_from(job: Job, problem: Problem, Z: Array, embedding: Embedding) -> Start:
    """Correct the sketch of a whole first pass, in place, and take the power steps on it."""
    Z = problem.correct_sketch(Z, embedding)
    return _powered(job, problem, Z, None, np.inf if embedding.lossless else len(Z))[0]


def _powered(job: Job, problem: Problem, Z: Array, witness: Array | None, size: float) -> tuple[Start, Array]:
    found = power(problem.request, problem.settings, Z, size, job.key("start"))
    width = found.sufficient_width() if problem.settings.narrows else len(found.s)
    # Until the pass was over, gaps did not have their means, so the witness saw another matrix.
    kept = None if problem.statistics.filled else witness
    return Start(np.ascontiguousarray(found.V[:, :width]), kept, size, found.steps), found.s[:width]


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


def _sketch(request: Request, settings: Settings, key: int) -> LeftSketch:
    matrix = oriented(request, settings)
    embedding = Embedding.of(matrix.shape[0], settings.sketch_size, settings.nonzeros, key)
    return LeftSketch(embedding, matrix.shape[1], matrix.working_dtype)


def _reservoirs(request: Request, settings: Settings, key: int) -> Reservoirs:
    matrix = oriented(request, settings)
    return Reservoirs(settings.sketch_size, matrix.shape[1], matrix.working_dtype, key)


def least_passes(request: Request, settings: Settings) -> int:
    if (
        settings.method == "sample"
        and not wants_long(request, settings)
        and request.treatment.missing != "mean"
    ):
        return 1
    steps = (settings.power_iterations or 0) if settings.method == "classic" else 0
    scores = request.wants_scores and settings.transposed and not settings.fused
    return 2 + 2 * steps + needs_own_survey(request, settings) + scores


def usual_passes(request: Request, settings: Settings) -> int:
    scores = request.wants_scores and settings.fused and not settings.transposed
    return max(least_passes(request, settings), 2) + scores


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

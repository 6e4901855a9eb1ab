"""A first pass that ends after a few bands of rows, if those can stand for the rest.

The next pass then does all the checking. Beside its products it surveys the data, and builds a small sketch,
the sentinel, which shows any large direction that the bands did not have.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from streamsketch.accumulators.rows import Products
from streamsketch.accumulators.sketches import LeftSketch
from streamsketch.core.job import Job, Part, Phase, Request, Settings
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.core.positions import as_array, count, gaps
from streamsketch.core.source import LazySource
from streamsketch.core.steps import NormalizeRows
from streamsketch.linalg.arrays import Array, adjoint
from streamsketch.linalg.bases import combine, inner
from streamsketch.linalg.embedding import BandedEmbedding, Embedding
from streamsketch.linalg.kernels import sum_of_squares
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods import refinement, sketched
from streamsketch.methods.first_pass import Problem, oriented, survey_of, unit_for
from streamsketch.methods.powering import power
from streamsketch.methods.refinement import Start, refine
from streamsketch.methods.solution import Solution

FEWEST_ENTRIES = 2**25  # a smaller matrix is read too soon for a part of a pass to matter
FEWEST_BANDS, MOST_BANDS = 4, 16
FEWEST_SENTINEL_ROWS = 96
UNDERSTATEMENT = 3 * 2**0.5  # over the root of its rows: three deviations of a square in a sketch
MOST_PASSES = 5  # if the sentinel objects, and PCA then needs a pass for its scores


def applies(request: Request, settings: Settings) -> bool:
    """Say whether bands can be read alone, and whether the next pass can do without the column statistics."""
    matrix, treatment = oriented(request, settings), request.treatment
    source = matrix.source
    if UNKNOWN in matrix.shape or source.entries is not None or isinstance(source, LazySource):
        return False
    if math.prod(matrix.shape) < FEWEST_ENTRIES or request.energy is not None or treatment.missing != "error":
        return False
    if len(matrix.row_axes) > 1 or matrix.T.kept_columns is not None or source.symmetric:
        return False
    if any(isinstance(step, NormalizeRows) and flipped for step, flipped in matrix.steps):
        return False  # each block then spans all rows
    only_shifted = not (treatment.scale or treatment.groups is not None or settings.room < math.inf)
    has_bands = 2 * FEWEST_BANDS * np.max(source.chunks[matrix.row_axes[0]]) <= matrix.shape[0]
    return bool(has_bands and (settings.transposed or not treatment.centre or only_shifted))


def band_layout(matrix: Matrix, size: Array | int) -> tuple[Array, Array]:
    """Return the number of bands for a sketch of at most ``size``, and the most rows in each."""
    size = np.minimum(size, matrix.shape[0] // 2)  # a larger sample would save too little
    chunk = np.max(matrix.source.chunks[matrix.row_axes[0]])
    height = chunk * np.maximum(size // (MOST_BANDS * chunk), 1)
    return np.maximum(size // height, FEWEST_BANDS), height


def sample_size(size: Any, rows: Any, share: Any) -> Any:
    """Return the size of a sketch of all rows that is as noisy as one of ``size`` from this ``share`` of them."""
    return 1 / ((1 - share) / rows + (rows > size) / size)


def sentinel_size(square: Array, last: Array, tail: Array) -> Array:
    """Return the rows with which a sketch of ``tail``, which begins at ``last``, passes for less than ``square``."""
    # Its largest square is about 1.6 last + 2.4 tail / rows. This is a quadratic in the root of the rows.
    room = np.maximum(0.89 - 1.6 * last / square, 1e-9)
    root = (UNDERSTATEMENT + np.sqrt(UNDERSTATEMENT**2 + 9.6 * room * tail / square)) / (2 * room)
    size: Array = np.maximum(root**2, FEWEST_SENTINEL_ROWS)
    return size


def most_sentinel_rows(size: Array | int) -> Array:
    rows: Array = np.maximum(size // 3, 512)
    return rows


def glance_svd(job: Job, request: Request, settings: Settings) -> Solution:
    """As ``sketch_svd``, in as many passes, of which the first may read little."""
    matrix, survey = oriented(request, settings), survey_of(request, settings)
    embedding = _embedding(matrix, settings, job.key("left"))
    sketch = LeftSketch(embedding, matrix.shape[1], matrix.working_dtype)
    states = job.fold(matrix, survey, sketch, part=Part(embedding.bands))
    if (found := _start(job, request, settings, embedding, sketch.finish(states[1]))) is not None:
        del states
        problem, start = _verified(job, request, settings, *found)
        return refine(job, problem, start) if start else sketched.sketch_svd(job, request, settings)
    states = job.fold(matrix, survey, sketch, part=Part(gaps(embedding.bands, matrix.shape[0]), states))
    problem = Problem(request, settings, survey.finish(states[0]), corrected=survey.in_place)
    start = sketched.start_from(job, problem, sketch.finish(states[1]), embedding)
    del states
    return refine(job, problem, start)


def _embedding(matrix: Matrix, settings: Settings, key: int) -> BandedEmbedding:
    """Draw one band of whole chunks from each equal stretch of the rows."""
    bands, height = map(int, band_layout(matrix, settings.sketch_size))
    edges, rng = matrix.source.edges(matrix.row_axes[0]), np.random.default_rng(key)
    drawn = []
    for stretch in np.array_split(np.arange(len(edges) - 1), bands):
        stop = edges[stretch[-1] + 1]
        first = edges[rng.choice(stretch[edges[stretch] <= max(stop - height, edges[stretch[0]])])]
        drawn.append(slice(int(first), int(edges[edges <= min(first + height, stop)][-1])))
    size = bands * min(height, settings.sketch_size // bands)
    return BandedEmbedding(size, settings.nonzeros, key, bands=tuple(drawn))


def _start(
    job: Job, request: Request, settings: Settings, embedding: BandedEmbedding, Z: Array
) -> tuple[Start, float, int] | None:
    """Return a start, the matrix's unit and the sentinel's size, if one pass from it is likely to meet ``tol``."""
    heights = np.array([count(band) for band in embedding.bands])
    share, total = heights.sum() / oriented(request, settings).shape[0], sum_of_squares(Z.ravel())
    if not 0 < total < np.inf:
        return None
    # Centring takes out of the sketch what it has along the sketch of a column of ones.
    ones = _sketch_of_ones(embedding, Z) if request.treatment.centre and not settings.transposed else None
    if (unit := unit_for(total / share)) != 1:
        Z /= unit  # a power of two, so that this can be undone
    found = power(request, settings, Z, sample_size(len(Z), heights.sum(), share), job.key("start"), ones)
    if unit != 1:
        Z *= unit
    effective = _effective_rows(combine(found.P, found.W), heights, request.rank)
    if effective < 4 * len(found.s):  # the bands have directions of their own, so other rows will too
        return None
    found = replace(found, size=min(found.size, effective / (1 - share)))
    sentinels = sentinel_size(*found.beyond(np.arange(1, len(found.s) + 1)))
    fits = sentinels <= most_sentinel_rows(len(Z))
    width = found.sufficient_width(least=int(fits.argmax()) + 1)
    if found.forecast(width) > request.tol or not fits[width - 1]:
        return None
    V = np.ascontiguousarray(found.V[:, :width])
    return Start(V, None, found.size, found.steps), unit, int(sentinels[width - 1])


def _sketch_of_ones(embedding: BandedEmbedding, Z: Array) -> Array:
    buckets, signs = embedding.entries(np.concatenate([as_array(band) for band in embedding.bands]), Z.dtype)
    ones = np.bincount(buckets.ravel(), signs.ravel(), len(Z))
    unit: Array = (ones / np.linalg.norm(ones)).astype(Z.dtype)[:, None]
    return unit


def _effective_rows(P: Array, heights: Array, rank: int) -> float:
    """Return how many independent rows would agree as well as the bands do on the leading left vectors P.

    Each band of such rows has its share of ``PᴴP = I``, give or take 1/√rows. Sorted, drifting or heavy rows do not.
    """
    spread = np.zeros(rank)
    for band, share in zip(np.split(P, len(heights)), heights / heights.sum(), strict=True):
        spread += (np.abs(inner(band, band[:, :rank]) - share * np.eye(P.shape[1], rank)) ** 2).sum(axis=0)
    worst = max(spread.mean(), spread.max() - spread.mean())  # allows for chance in the largest
    return float(P.shape[1] * (1 - 1 / len(heights)) / worst)


def _verified(
    job: Job, request: Request, settings: Settings, start: Start, unit: float, rows: int
) -> tuple[Problem, Start | None]:
    """Make the whole pass. Return the start with its products, unless the bands have misled."""
    matrix, survey = oriented(request, settings), survey_of(request, settings)
    sentinel, V = _sentinel(matrix, settings, rows, job.key("sentinel")), job.pinned(start.V)
    product = refinement.product_of(job, request, settings, V, unit, back=True)
    statistics, W, products = job.scan(matrix, survey, sentinel, product)
    problem = Problem(request, settings, statistics, corrected=survey.in_place, guessed_unit=unit)
    if not (problem.removed <= problem.total < 2.0**60):  # the products have lost digits, or overflowed
        return problem, None
    W, products = problem.correct_sketch(W, sentinel.embedding), _centred(problem, V, products)
    witness = (
        gaussian(job.key("witness"), (FEWEST_SENTINEL_ROWS, rows), W.dtype) @ W / FEWEST_SENTINEL_ROWS**0.5
    )
    W -= combine(W, V) @ adjoint(V)
    outside = np.linalg.eigvalsh(W @ adjoint(W))
    if not outside[-1] < np.linalg.eigvalsh(products.gram)[-request.rank] * (
        1 - UNDERSTATEMENT / math.sqrt(rows)
    ):
        return problem, None
    ceiling = float(outside[-1] - outside.mean())  # all other directions add their mean to the largest
    return problem, replace(start, V=V, witness=witness, products=products, ceiling=ceiling)


def _centred(problem: Problem, V: Array, products: Products) -> Products:
    """Take out of the products what the pilot mean left of the mean."""
    (Y, gram, H), rows = products, problem.statistics.rows
    if problem.drift is None or H is None:
        return products
    drift = problem.drift / problem.unit
    mean = drift @ V  # of the rows of Y
    H -= combine(adjoint(drift).astype(H.dtype), rows * mean)
    return Products(Y and Y.less(mean.astype(Y.dtype)), gram - rows * adjoint(mean) @ mean, H)


def _sentinel(matrix: Matrix, settings: Settings, rows: int, key: int) -> LeftSketch:
    return LeftSketch(Embedding(rows, settings.nonzeros, key), matrix.shape[1], matrix.working_dtype)


def phases(request: Request, settings: Settings) -> list[Phase]:
    matrix, survey = oriented(request, settings), survey_of(request, settings)
    rows = int(most_sentinel_rows(settings.sketch_size))
    sentinel = _sentinel(matrix, settings, rows, 0)
    witness = FEWEST_SENTINEL_ROWS * matrix.shape[1] * matrix.working_dtype.itemsize
    first, powering, *later = sketched.phases(request, settings)
    multiplying, decomposing = refinement.phases(request, replace(settings, depth=1), settings.width)
    return [
        first,
        powering,
        Phase((survey, sentinel, multiplying.accumulators[0])),
        Phase(held=decomposing.held + 2 * sentinel.state_bytes() + 32 * rows**2),
        *(replace(phase, held=phase.held + witness) for phase in later),
    ]

"""The Nyström approximation of a positive semidefinite matrix, with power steps on an l × l core."""

from dataclasses import dataclass, replace

import numpy as np

from streamsketch.accumulators.gram import Diagonal
from streamsketch.accumulators.rows import BackProduct
from streamsketch.accumulators.sketches import LeftSketch, sketch_columns
from streamsketch.core.block import Block
from streamsketch.core.errors import InputError
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.linalg.arrays import Array, adjoint, double, epsilon
from streamsketch.linalg.bases import combine, gram_schmidt, inner, orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods.estimates import krylov_error, sketch_error
from streamsketch.methods.first_pass import Problem, first_pass, survey_of
from streamsketch.methods.krylov import Krylov, krylov_bytes, nystrom
from streamsketch.methods.refinement import MOST_STEPS

SLACK = 1e-4  # asymmetry or negative eigenvalues below this share of the norm are taken as rounding


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    values: Array
    vectors: Array  # orthogonal, not yet unit
    errors: Array
    resolution: float
    trace: float
    problem: Problem


def psd_nystrom(job: Job, request: Request, settings: Settings) -> Eigenpairs:
    """``A ≈ C W⁺ Cᴴ`` with ``C = A S Z``, ``W = ZᴴSᵀA S Z`` and ``Z = orth((SᵀA S)^q Ω)``.

    One pass. Each further pass adds a block Krylov step, until ``tol`` is met.
    """
    sketch = _sketch(request, settings, job.key("left"))
    problem, (Ch, (trace, negative)) = first_pass(job, request, settings, sketch, Diagonal())
    if problem.statistics.masked.any():
        raise InputError(
            f"Column {problem.statistics.masked.argmax()} is all NaN. Leave it and its row out with select."
        )
    trace, norm = trace / problem.unit, np.sqrt(problem.total)
    _require_definite(-negative / problem.unit <= SLACK * norm, "has negative entries on its diagonal")
    V, H = _powered_pair(job, settings, problem.correct_sketch(Ch, sketch.embedding), sketch.embedding)
    del Ch
    space, width = Krylov(len(V), V.dtype), V.shape[1]
    for step in range(MOST_STEPS):
        space.extend(V, inner(V, H))
        space.complete(H)
        pairs, ritz, W = _eigenpairs(space, width, trace, problem)
        s = np.sqrt(pairs.values)
        if step or space.size == len(V):
            error = krylov_error(np.sqrt(ritz), s, width) * (space.size < len(V))
        else:
            size = np.inf if sketch.embedding.lossless else sketch.embedding.size
            error = sketch_error(s, max(trace - s @ s, 0), size, (settings.power_iterations or 0) // 2)
        pairs = replace(pairs, errors=np.where(s > 0, 2 * error + pairs.errors, 0))
        settled = (pairs.errors <= request.tol) | (4 * error < pairs.errors)
        if job.passes_left < 1 or (step and settled[: request.rank].all()):
            break
        V = job.pinned(space.next_block(W[:, :width]))
        if not V.size:
            break
        if space.size + V.shape[1] > settings.depth * width:
            space.rotate(W[:, : settings.depth // 2 * width])
        H = job.scan(problem.matrix, BackProduct(V, len(V), problem.unit), held=space.nbytes + V.nbytes)[0]
    return pairs


def _powered_pair(job: Job, settings: Settings, Ch: Array, embedding: Embedding) -> tuple[Array, Array]:
    """Return an orthonormal V that spans ``S Z``, and ``A V``, given ``Ch = SᵀA``."""
    core = sketch_columns(Block.whole(Ch), embedding)  # SᵀA S
    _check_core(core)
    Z = orthonormalize(gaussian(job.key("start"), (len(core), min(settings.width, len(core))), Ch.dtype))
    for _ in range(settings.power_iterations or 0):
        Z = orthonormalize(core @ Z)
    buckets, signs = embedding.entries(np.arange(Ch.shape[1]), Ch.dtype)
    SZ = sum(Z[buckets[:, t]] * signs[:, t, None] for t in range(embedding.nonzeros))
    assert isinstance(SZ, np.ndarray)
    _, C = gram_schmidt(inner(SZ, SZ), 1e-3)
    return job.pinned(combine(SZ, C)), job.pinned(combine(adjoint(adjoint(Z) @ Ch), C))


def _eigenpairs(space: Krylov, count: int, trace: float, problem: Problem) -> tuple[Eigenpairs, Array, Array]:
    """Return the Nyström pairs with their rounding errors, and the Ritz values and coefficients."""
    G = (space.G + adjoint(space.G)) / 2
    ritz, W = np.linalg.eigh(G)
    norm = np.sqrt(problem.total)
    _require_definite(ritz[0] >= -SLACK * norm, f"has an eigenvalue of {ritz[0] * problem.unit:.3g} or less")
    _require_definite(norm <= (1 + SLACK) * trace, "has a Frobenius norm above its trace")
    # Without a shift, G is singular to rounding whenever the rank of A is below the basis size.
    shift = max(4 * epsilon(space.V.dtype) * norm, -2 * float(ritz[0]), np.finfo(space.V.dtype).tiny ** 0.25)
    factors = nystrom(space.H + space.V.dtype.type(shift) * space.V, G + shift * np.eye(len(G)), count, 0)
    values = factors.s**2 - shift
    values[values <= 2 * shift] = 0
    rounding = shift / np.maximum(values, shift) / 2
    ritz = np.maximum(ritz[::-1][: len(values)], 0) * (values > 0)
    return Eigenpairs(values, factors.V, rounding, 2 * shift, trace, problem), ritz, W[:, ::-1]


def _check_core(core: Array) -> None:
    norm = np.linalg.norm(core)
    if np.linalg.norm(core - adjoint(core)) > SLACK * norm:
        raise InputError("nystrom needs a symmetric matrix, and this one is not. Use svd for any matrix.")
    shifted = core.astype(double(core.dtype))
    shifted[np.diag_indices(len(core))] += SLACK * norm or 1
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        _require_definite(False, "has a clearly negative eigenvalue")


def _require_definite(holds: bool | np.bool_, evidence: str) -> None:
    if not holds:
        raise InputError(
            f"nystrom needs a positive semidefinite matrix, but this one is indefinite: it {evidence}. "
            "Use svd for any matrix."
        )


def _sketch(request: Request, settings: Settings, key: int) -> LeftSketch:
    n = request.matrix.shape[1]
    return LeftSketch(
        Embedding.of(n, settings.sketch_size, settings.nonzeros, key), n, request.matrix.working_dtype
    )


def phases(request: Request, settings: Settings) -> list[Phase]:
    sketch, b = _sketch(request, settings, 0), settings.width
    n, dtype, l = sketch.columns, sketch.dtype, sketch.embedding.size
    V = np.broadcast_to(np.zeros((), dtype), (n, b))
    return [
        Phase((survey_of(request, settings), sketch, Diagonal()), reads=1),
        Phase(
            held=sketch.state_bytes() + 4 * V.nbytes + l**2 * (dtype.itemsize + 3 * double(dtype).itemsize)
        ),
        Phase((BackProduct(V, n),), 2 * settings.depth * V.nbytes, reads=1),
        Phase(held=krylov_bytes(n, settings.depth * b, dtype) + 2 * settings.depth * V.nbytes),
    ]

"""The Nyström approximation of a positive semidefinite matrix, with power steps on an l × l core."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsketch.accumulators.rows import BackProduct
from streamsketch.accumulators.sketches import LeftSketch, sketch_columns
from streamsketch.core.block import Block
from streamsketch.core.job import Job, Phase, Request, Settings
from streamsketch.linalg.arrays import Array, adjoint, double, epsilon
from streamsketch.linalg.bases import combine, gram_schmidt, inner, orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.randomness import gaussian
from streamsketch.methods import definiteness
from streamsketch.methods.estimates import (
    krylov_error,
    noise_level,
    odds_outside,
    rounding_error,
    sketch_error,
)
from streamsketch.methods.first_pass import Problem, first_pass, survey_of, witness_of
from streamsketch.methods.krylov import Krylov, krylov_bytes, nystrom
from streamsketch.methods.refinement import MOST_STEPS

WHOLE_SKETCH_STEPS = 2


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Those of ``problem.matrix / problem.unit``, a few more than were asked for."""

    values: Array
    vectors: Array  # orthogonal, not yet unit
    errors: Array
    resolution: float
    trace: float
    frobenius: float  # ‖A − Â‖_F / ‖A‖_F, at the rank asked for
    problem: Problem

    @property
    def trace_error(self) -> float:
        left_out = self.trace - self.values[: self.problem.request.rank].sum()
        return float(max(left_out, 0) / (self.trace or 1))


class Approximation(NamedTuple):
    """What a basis V and ``A V`` give. Null values are exactly zero."""

    values: Array
    vectors: Array
    ritz: Array  # the eigenvalues of VᴴA V, half a power step behind
    W: Array  # its eigenvectors
    shift: float
    resolution: float


def psd_nystrom(job: Job, request: Request, settings: Settings) -> Eigenpairs:
    """``A ≈ C W⁺ Cᴴ`` with ``C = A S Z``, ``W = ZᴴSᵀA S Z`` and ``Z = orth((SᵀA S)^q Ω)``.

    One pass. Each further pass adds a block Krylov step: one if allowed, and more until ``tol`` is met.
    """
    n, sketch = request.matrix.shape[1], _sketch(request, settings, job.key("left"))
    witness = witness_of(request.matrix, job.key("witness"))
    problem, (diagonal, Ch, probes) = first_pass(
        job, request, settings, definiteness.Diagonal(n), sketch, witness
    )
    diagonal /= problem.unit
    definiteness.check_diagonal(problem, diagonal)
    trace = float(diagonal.sum())
    size = np.inf if sketch.embedding.lossless else sketch.embedding.size
    V, H = _powered_pair(job, settings, problem.correct_sketch(Ch, sketch.embedding), sketch.embedding)
    del Ch
    space, width = Krylov(n, V.dtype), V.shape[1]
    earlier = np.zeros(width)
    for step in range(MOST_STEPS):
        space.extend(V, None, inner(V, H), H)
        found = _approximate(problem, trace, space, width, dilution=0 if step else n / size)
        V = space.next_block(found.W[:, :width])
        # A basis that A maps into itself leaves nothing to find.
        error = _method_error(found, diagonal, size, settings, step) if V.size else np.zeros(width)
        rounding = _rounding_error(problem, found.values)
        stands_still = np.abs(found.values - earlier) <= rounding * earlier
        settled, earlier = (error + rounding <= request.tol) | (error < rounding) | stands_still, found.values
        if job.passes_left < 1 or not V.size or (step and settled[: request.rank].all()):
            break
        V = job.pinned(V)
        if space.size + V.shape[1] > settings.depth * width:
            space.rotate(found.W[:, : settings.depth // 2 * width])
        held = space.nbytes + 2 * V.nbytes
        H = job.scan(problem.matrix, BackProduct(V, n, problem.unit), held=held)[0]
    errors = np.where(found.values > 0, error + rounding, 0)
    probes = problem.correct_sketch(probes, witness.embedding)
    frobenius = _frobenius_error(problem, found, errors, probes, witness.embedding)
    return Eigenpairs(found.values, found.vectors, errors, found.resolution, trace, frobenius, problem)


def _powered_pair(job: Job, settings: Settings, Ch: Array, embedding: Embedding) -> tuple[Array, Array]:
    """Return an orthonormal V that spans ``S Z``, and ``A V``, given ``Ch = SᵀA``."""
    from scipy.linalg import cho_solve

    core = sketch_columns(Block.whole(Ch), embedding)  # SᵀA S
    factor = definiteness.factor_core(core)
    Z = orthonormalize(gaussian(job.key("start"), (len(core), min(settings.width, len(core))), Ch.dtype))
    for _ in range(settings.power_iterations or 0):
        Z = orthonormalize(core @ Z)
    # If a second pass follows, power steps on the whole ``Chᴴ core⁻¹ Ch`` often save the third.
    for _ in range(WHOLE_SKETCH_STEPS if job.passes_left >= 1 and not embedding.lossless else 0):
        Q = orthonormalize(adjoint(adjoint(Z) @ Ch))
        Z = orthonormalize(cho_solve((factor, False), Ch @ Q, check_finite=False))
    buckets, signs = embedding.entries(np.arange(Ch.shape[1]), Ch.dtype)
    SZ = np.zeros((len(buckets), Z.shape[1]), Z.dtype)
    for t in range(embedding.nonzeros):
        SZ += Z[buckets[:, t]] * signs[:, t, None]
    _, C = gram_schmidt(inner(SZ, SZ), 1e-3)
    return job.pinned(combine(SZ, C)), job.pinned(combine(adjoint(adjoint(Z) @ Ch), C))


def _approximate(problem: Problem, trace: float, space: Krylov, count: int, dilution: float) -> Approximation:
    """Return the Nyström approximation of ``A + shift I``, less the shift.

    A sketch mixes ``dilution`` rows into one, so it sees that many times the shift.
    """
    G, dtype, norm = (space.G + adjoint(space.G)) / 2, space.V.dtype, np.sqrt(problem.total)
    ritz, W = np.linalg.eigh(G)
    definiteness.check_spectrum(problem, trace, float(ritz[0]))
    # Without a shift, G is singular to rounding whenever the rank of A is below the basis size.
    shift = float(max(4 * epsilon(dtype) * norm, -2 * ritz[0], np.finfo(dtype).tiny ** 0.25))
    factors = nystrom(space.H + shift * space.V, G + shift * np.eye(len(G)), count, 0)
    values, resolution = factors.s**2 - shift, (2 + dilution) * shift
    values[values <= resolution] = 0
    ritz = np.maximum(ritz[::-1][:count], 0) * (values > 0)
    return Approximation(values, factors.V, ritz, W[:, ::-1], shift, resolution)


def _method_error(found: Approximation, diagonal: Array, size: float, settings: Settings, step: int) -> Array:
    """This is the sketch-powered SVD of √A, so an eigenvalue has twice the error of a singular value."""
    s, steps = np.sqrt(found.values), settings.power_iterations or 0
    tail = max(diagonal.sum() - s @ s, 0) + len(diagonal) * found.shift
    if step == 0:
        # On coherent input, a heavy row outside the basis may share a bucket with one inside it.
        heaviest = min(diagonal.max(), found.values[-1], tail) if size < np.inf else 0
        collision = heaviest / settings.nonzeros**2 / np.maximum(found.values, found.shift)
        sure_steps = max(steps - 2, 0)  # an unlucky start takes about two to make up for
        error = np.minimum(sketch_error(s, tail, size, sure_steps) + collision, 1)
    else:
        odds = odds_outside(s, tail, size, steps, 1) if step == 1 else 0.0
        error = krylov_error(np.sqrt(found.ritz), s, tail, odds, reach=len(s))
    return np.where(s > 0, 2 * error, 0)


def _rounding_error(problem: Problem, values: Array) -> Array:
    shape, dtype = problem.matrix.shape, problem.matrix.working_dtype
    return 2 * rounding_error(values, noise_level(values[0], problem.total, shape, dtype), shape, dtype)


def _frobenius_error(
    problem: Problem, found: Approximation, errors: Array, probes: Array, S: Embedding
) -> float:
    """Return ``‖A − Â‖_F / ‖A‖_F``, given ``probes = SᵀA`` for a few rows that Â does not depend on.

    Its square is ``‖A‖_F² − Σλ²`` once the values have converged, and is less until then.
    """
    values = found.values[: problem.request.rank]
    values = values[values > 0]
    squared = problem.total - values @ values
    doubt = values**2 @ (2 * errors[: len(values)] + 20 * epsilon(probes.dtype))
    if doubt > squared / 5:
        U = found.vectors[:, : len(values)]
        U = U / np.linalg.norm(U, axis=0)
        residual = probes - combine(sketch_columns(Block.whole(U.T), S).T, np.diag(values)) @ adjoint(U)
        measured = float(np.linalg.norm(residual.astype(double(residual.dtype)))) ** 2
        beyond = found.values[len(values) :]
        squared = max(min(measured, squared + 20 * epsilon(probes.dtype) * problem.total), beyond @ beyond)
    return float(np.sqrt(squared / (problem.total or 1)))


def _sketch(request: Request, settings: Settings, key: int) -> LeftSketch:
    n = request.matrix.shape[1]
    embedding = Embedding.of(n, settings.sketch_size, settings.nonzeros, key)
    return LeftSketch(embedding, n, request.matrix.working_dtype)


def phases(request: Request, settings: Settings) -> list[Phase]:
    sketch, witness, b = _sketch(request, settings, 0), witness_of(request.matrix, 0), settings.width
    n, dtype, l = sketch.columns, sketch.dtype, sketch.embedding.size
    V, probes = np.broadcast_to(np.zeros((), dtype), (n, b)), witness.state_bytes()
    return [
        Phase((survey_of(request, settings), definiteness.Diagonal(n), sketch, witness)),
        Phase(held=probes + sketch.state_bytes() + 4 * V.nbytes + 4 * l**2 * dtype.itemsize),
        Phase((BackProduct(V, n),), probes + 2 * settings.depth * V.nbytes),
        Phase(held=4 * probes + krylov_bytes(n, settings.depth * b, dtype) + 2 * settings.depth * V.nbytes),
    ]

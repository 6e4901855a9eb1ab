"""The first pass, which finds the column statistics while it sketches, and corrects for them afterwards."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamsketch.accumulators.sketches import LeftSketch
from streamsketch.accumulators.survey import Statistics, Survey
from streamsketch.core.accumulator import Accumulator
from streamsketch.core.job import Job, Request, Settings
from streamsketch.core.matrix import Matrix
from streamsketch.core.steps import Standardize
from streamsketch.linalg.arrays import Array, adjoint, epsilon, slabs
from streamsketch.linalg.embedding import Embedding

WITNESS_ROWS = 16


def oriented(request: Request, settings: Settings) -> Matrix:
    return request.matrix.T if settings.transposed else request.matrix


def wants_long(request: Request, settings: Settings) -> bool:
    """Say whether the answer needs the factor with a row for each row that the method runs on."""
    return request.compute_u or settings.transposed


def needs_own_survey(request: Request, settings: Settings) -> bool:
    """Say whether a sketch would mix columns before their weights are known."""
    return request.treatment.reweights and settings.transposed and not settings.fused


def survey_of(request: Request, settings: Settings) -> Survey:
    treatment = request.treatment
    is_needed_at_once = treatment.reweights or (treatment.centre and settings.method == "glance")
    in_place = is_needed_at_once and settings.transposed and settings.fused
    return Survey(request.matrix, treatment, settings.transposed, in_place)


def witness_of(matrix: Matrix, key: int) -> LeftSketch:
    """Return a tiny sketch, which measures a residual too small to find by subtraction."""
    return LeftSketch(Embedding(WITNESS_ROWS, 1, key), matrix.shape[1], matrix.working_dtype)


def unit_for(total: float) -> float:
    """Return a power of two near the norm, if that is far enough from 1 for squares to overflow or vanish."""
    exponent = math.frexp(math.sqrt(total))[1]
    return 1.0 if -10 < exponent < 24 else 2.0**exponent


@dataclass(frozen=True, eq=False)
class Problem:
    """A request once its statistics are known. Methods decompose ``matrix / unit``."""

    request: Request
    settings: Settings
    statistics: Statistics
    corrected: bool = False  # the first pass saw the fully treated matrix
    guessed_unit: float | None = None  # if products were formed before the norm was known

    @property
    def matrix(self) -> Matrix:
        step, matrix = self.statistics.step, self.request.matrix
        treated = matrix if step is None else matrix.then(step)
        return treated.T if self.settings.transposed else treated

    @property
    def unit(self) -> float:
        return self.guessed_unit or unit_for(self.statistics.total)

    @property
    def total(self) -> float:
        return (math.sqrt(self.statistics.total) / self.unit) ** 2

    def outside(self, s: Array) -> float:
        """Bound the squared norm that the values ``s`` leave out, however much the subtraction cancels."""
        return float(max(self.total - s @ s, 0) + 10 * epsilon(self.matrix.working_dtype) * self.total)

    @property
    def removed(self) -> float:
        """The squared norm that the corrections take away, on which the first pass spent precision."""
        step, drift = self._step, self.statistics.drift
        if step is None or drift is None:
            return 0.0
        return float(self._sizes @ np.abs(drift * step.weights / self.unit) ** 2 @ np.ones(drift.shape[1]))

    @cached_property
    def centring_noise(self) -> float:
        """The singular value that rounding the means to double precision can leave behind."""
        step = self.statistics.step
        if step is None or step.mean is None:
            return 0.0
        errors = np.abs(step.mean) * epsilon(np.float64) / 2 * step.weights / self.unit
        return math.sqrt((self._sizes @ errors**2).sum())

    def correct_sketch(self, Z: Array, embedding: Embedding) -> Array:
        """Make, in place, the first pass's ``SᵀA`` that of ``matrix / unit``."""
        if self.drift is None:
            return self.correct_rows(Z, None)
        treatment = self.request.treatment
        return self.correct_rows(
            Z, embedding.group_sums(self.statistics.rows, treatment.groups, treatment.group_count)
        )

    def correct_rows(self, Z: Array, shares: Array | None) -> Array:
        """Do so for any combinations of rows, each holding ``shares`` of the groups' means."""
        step, drift = self._step, self.drift
        if step is not None and self.settings.transposed:
            self._centre_rows(Z)
        elif step is not None:
            weights = None if (step.weights == 1).all() else step.weights
            for slab in slabs(len(Z), Z.shape[1], 2**17):
                if drift is not None and shares is not None:
                    Z[slab] -= np.dot(shares[slab].astype(Z.dtype), drift.astype(Z.dtype))
                if weights is not None:
                    Z[slab] *= weights
        if self.unit != 1:
            Z /= self.unit
        return Z

    def correct_gram(self, gram: Array) -> Array:
        step, drift = self._step, self.drift
        if step is not None and self.settings.transposed:
            self._centre_rows(gram)
            self._centre_rows(gram.T)
        elif step is not None:
            if drift is not None:
                gram -= adjoint(drift) * self._sizes @ drift
            gram *= step.weights
            gram *= step.weights[:, None]
        gram /= self.unit**2
        return gram

    @property
    def _step(self) -> Standardize | None:
        return None if self.corrected else self.statistics.step

    @property
    def drift(self) -> Array | None:
        """What the first pass left of each group's mean in the rows that it saw."""
        return None if self.corrected or self.settings.transposed else self.statistics.drift

    @property
    def _sizes(self) -> Array:
        groups = self.request.treatment.groups
        return np.array([self.statistics.rows]) if groups is None else np.bincount(groups)

    def _centre_rows(self, Z: Array) -> None:
        """On the transpose, centring acts along each row, so it commutes with what the pass did."""
        if not self.request.treatment.centre:
            return
        groups = self.request.treatment.groups
        groups = np.zeros(Z.shape[1], np.intp) if groups is None else groups
        order, sizes = np.argsort(groups, kind="stable"), self._sizes
        for slab in slabs(len(Z), Z.shape[1]):
            sums = np.add.reduceat(Z[slab][:, order], np.cumsum(sizes) - sizes, axis=1)
            Z[slab] -= (sums / sizes)[:, groups]


def first_pass(
    job: Job, request: Request, settings: Settings, *accumulators: Accumulator
) -> tuple[Problem, list[Any]]:
    """Return the problem, and the accumulators' results before correction."""
    matrix, survey = oriented(request, settings), survey_of(request, settings)
    if needs_own_survey(request, settings):
        problem = Problem(request, settings, job.scan(matrix, survey)[0], corrected=True)
        return problem, job.scan(problem.matrix, *accumulators, held=survey.state_bytes())
    statistics, *results = job.scan(matrix, survey, *accumulators)
    return Problem(request, settings, statistics, corrected=survey.in_place), results

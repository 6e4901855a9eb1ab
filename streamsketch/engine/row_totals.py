"""Normalises rows that are too long to hold, by finding their totals in a pass of their own."""

from dataclasses import replace

import numpy as np

from streamsketch.accumulators.rows import RowValues
from streamsketch.core.block import Block
from streamsketch.core.matrix import Matrix
from streamsketch.core.steps import NormalizeRows, Weight
from streamsketch.engine.session import Session
from streamsketch.engine.tiling import Tiler
from streamsketch.linalg.arrays import double


def passes_for_totals(session: Session) -> int:
    return len(_steps_on_long_rows(session))


def with_row_totals(session: Session, *, read: bool = True) -> Matrix:
    """Return the session's matrix with weights in place of such steps: true ones, or unread for planning."""
    matrix = session.matrix
    for index, step in _steps_on_long_rows(session).items():
        flipped = matrix.steps[index][1]
        before = replace(matrix, steps=matrix.steps[:index])
        before = before.T if flipped else before
        totals = RowValues(Block.row_sums, before.shape[0], double(before.working_dtype))
        sums = session.scan(before, totals)[0] if read else np.ones(1)
        weighting = (Weight(step.factors(sums)), not flipped)
        matrix = replace(matrix, steps=(*matrix.steps[:index], weighting, *matrix.steps[index + 1 :]))
    return matrix


def _steps_on_long_rows(session: Session) -> dict[int, NormalizeRows]:
    matrix = session.matrix
    steps = {index: step for index, (step, _) in enumerate(matrix.steps) if isinstance(step, NormalizeRows)}
    return steps if steps and Tiler(matrix, ()).least_bytes() > session.memory / 2 else {}

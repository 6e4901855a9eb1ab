"""Length-squared row sampling."""

from dataclasses import replace

import numpy as np

from streamsketch.accumulators.rows import RowValues
from streamsketch.accumulators.samples import Drawn, Reservoirs
from streamsketch.accumulators.survey import Statistics, Survey
from streamsketch.core.block import Block
from streamsketch.core.job import Job, Treatment
from streamsketch.core.matrix import Matrix
from streamsketch.linalg.sampling import draw_indices
from streamsketch.sources.stream import StreamSource


def sample_in_one_pass(job: Job, matrix: Matrix, count: int) -> tuple[Drawn, Statistics]:
    """Keep ``count`` reservoirs while whole rows go by. One pass."""
    exact = with_exact_rows(matrix)
    reservoirs = Reservoirs(count, matrix.shape[1], matrix.dtype, job.key("rows"))
    statistics, drawn = job.scan(exact, Survey(matrix, Treatment()), reservoirs)
    return drawn, statistics


def sample_in_two_passes(job: Job, matrix: Matrix, count: int) -> tuple[Drawn, Statistics]:
    """Find the row lengths on tiles of any shape, then read the rows drawn: the same as in one pass."""
    exact, (m, n) = with_exact_rows(matrix), matrix.shape
    lengths = RowValues(Block.row_squares, m, np.dtype(np.float64))
    reserved = 2 * count * n * matrix.working_dtype.itemsize
    statistics, squares = job.scan(matrix, Survey(matrix, Treatment()), lengths, held=reserved)
    indices = draw_indices(job.key("rows"), squares, count)
    rows = job.gather(exact.select(rows=indices)) if len(indices) else np.zeros((0, n))
    return Drawn(indices, squares[indices], rows.astype(matrix.dtype, copy=False)), statistics


def with_exact_rows(matrix: Matrix) -> Matrix:
    """Return the matrix so that its blocks hold every stored value exactly.

    Floating point does, but for 64-bit integers and for a stream whose type changes on the way.
    """
    if isinstance(matrix.source, StreamSource):
        matrix.source.keep_type()
    is_long = matrix.dtype.kind in "iu" and matrix.dtype.itemsize == 8
    return replace(matrix, precision=matrix.dtype) if is_long else matrix

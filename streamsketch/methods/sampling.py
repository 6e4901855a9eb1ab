"""Length-squared row sampling."""

import numpy as np

from streamsketch.accumulators.rows import RowValues
from streamsketch.accumulators.samples import Drawn, Reservoirs
from streamsketch.accumulators.survey import Statistics, Survey
from streamsketch.core.block import Block
from streamsketch.core.job import Job, Treatment
from streamsketch.core.matrix import Matrix
from streamsketch.linalg.sampling import earliest_arrivals


def sample_in_one_pass(job: Job, matrix: Matrix, count: int) -> tuple[Drawn, Statistics]:
    """Keep ``count`` reservoirs while whole rows go by."""
    reservoirs = Reservoirs(count, matrix.shape[1], matrix.working_dtype, job.key("rows"))
    statistics, drawn = job.scan(matrix, Survey(matrix, Treatment()), reservoirs)
    return drawn, statistics


def sample_in_two_passes(job: Job, matrix: Matrix, count: int) -> tuple[Drawn, Statistics]:
    """Find the row lengths on tiles of any shape, then read the rows drawn: the same as in one pass."""
    lengths = RowValues(Block.row_squares, matrix.shape[0], np.dtype(np.float64))
    reserved = count * matrix.shape[1] * matrix.working_dtype.itemsize
    statistics, squares = job.scan(matrix, Survey(matrix, Treatment()), lengths, held=reserved)
    times, indices = earliest_arrivals(job.key("rows"), np.arange(len(squares)), squares, count)
    indices = indices[np.argsort(times)]
    rows = job.gather(matrix.select(rows=indices)) if len(indices) else np.zeros((0, matrix.shape[1]))
    return Drawn(indices, squares[indices], rows), statistics

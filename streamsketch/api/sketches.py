"""``sketch``, ``sample_rows`` and ``kernel_matrix``."""

import math
from typing import Any, Unpack

import numpy as np

from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.engine.copying import keep_copy
from streamsketch.engine.options import Options, whole_number
from streamsketch.engine.row_totals import passes_for_totals, with_row_totals
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array
from streamsketch.methods.sampling import sample_in_one_pass, sample_in_two_passes
from streamsketch.results.sample import RowSample
from streamsketch.results.sketch import Sketch
from streamsketch.sources.kernel import Kernel, KernelName, KernelSource
from streamsketch.sources.stream import StreamSource


def sketch(
    source: Any,
    size: int,
    *,
    samples: int = 0,
    nonzeros: int | None = None,
    start: int = 0,
    **options: Unpack[Options],
) -> Sketch:
    """Build ``A S`` (m × size), a second sketch and ``samples`` length-squared rows. One pass.

    ``start`` is the global index of the first row, for a part that will be merged with others.
    An ``A S`` too large for ``memory`` stays in ``out``, or in a temporary folder that lasts as
    long as the sketch.
    """
    # Checked now, since asking an iterator for its columns consumes a block.
    size, samples = whole_number("size", size), whole_number("samples", samples, 0)
    nonzeros = None if nonzeros is None else whole_number("nonzeros", nonzeros)
    start = whole_number("start", start, 0)
    with Session(source, options) as session:
        columns = session.matrix.shape[1]
        result = Sketch(
            columns, size, samples=samples, nonzeros=nonzeros, seed=session.seed, memory=session.memory
        )
        result.fill(session, start)
        return result


def sample_rows(source: Any, count: int, *, passes: int = 1, **options: Unpack[Options]) -> RowSample:
    """Draw ``count`` rows with replacement, each in proportion to its squared length.

    One pass needs blocks of whole rows. Two passes work on any tiles, and draw the same rows.
    """
    count = whole_number("count", count)
    with Session(source, options, passes) as session:
        if session.single_pass and passes > 1:
            raise BudgetError(
                "An iterator gives one pass. Use passes=1, which draws the same rows. No data was read."
            )
        if (totals := passes_for_totals(session)) and passes < (least := 2 + totals):
            raise BudgetError(
                f"These rows are too long to normalise in memory. Pass passes={least}. No data was read."
            )
        session.resume({"count": count, "passes": passes})
        method = sample_in_one_pass if passes == 1 else sample_in_two_passes
        try:
            drawn, statistics = method(session, with_row_totals(session), count)
        except BudgetError as error:
            if passes > 1 or isinstance(session.source, StreamSource):
                raise
            raise BudgetError(f"{error} With passes=2, it needs no blocks of whole rows.") from None
        report = session.report("sample", int(statistics.masked.sum()))
        result = RowSample.of(drawn, statistics.total, statistics.masked, report)
        session.commit(result.record())
        return result


def kernel_matrix(
    source: Any,
    kernel: KernelName = "rbf",
    gamma: float | None = None,
    *,
    degree: int = 3,
    coef0: float = 1.0,
    **options: Unpack[Options],
) -> Matrix:
    """Return the kernel matrix of the rows of ``source``. The rows are loaded; the kernel never is.

    ``"rbf"`` is exp(−γ‖x − y‖²), ``"laplacian"`` exp(−γ‖x − y‖₁), ``"polynomial"``
    (γ x·y + coef0)^degree and ``"linear"`` x·y. γ defaults to 1 / the number of columns.
    """
    function = Kernel(kernel, gamma, whole_number("degree", degree), coef0)
    if options.get("out") is not None:
        raise InputError("A kernel matrix is never stored. Pass out= to the function that decomposes it.")
    with Session(source, options) as session:
        return Matrix(KernelSource(_points(session), function))


def _points(session: Session) -> Array:
    matrix = with_row_totals(session)
    if matrix.dtype.kind == "c":
        raise InputError("Kernels need real points. Put the real and imaginary parts in separate columns.")
    if matrix.shape[0] == UNKNOWN:
        if (copy := keep_copy(session, matrix, session.memory // 5, spool=False)) is None:
            raise BudgetError(
                "A kernel needs all its points in memory, and the iterator gave too many. Raise memory."
            )
        matrix = copy
    # A kernel keeps its own copy of the points, in double precision at most.
    points = session.gather(matrix, held=8 * math.prod(matrix.shape))
    if not np.isfinite(points).all():
        row, column = np.argwhere(~np.isfinite(points))[0]
        raise InputError(
            f"The points have a NaN or infinity at row {row}, column {column}. Leave it out with select."
        )
    return points

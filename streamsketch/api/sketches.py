"""``sketch``, ``sample_rows`` and ``kernel_matrix``."""

from typing import Any, Unpack

import numpy as np

from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.engine.options import Options, whole_number
from streamsketch.engine.session import Session
from streamsketch.methods.sampling import sample_in_one_pass, sample_in_two_passes
from streamsketch.results.sample import RowSample
from streamsketch.results.sketch import Sketch
from streamsketch.sources.kernel import Kernel, KernelSource


def sketch(
    source: Any, size: int, *, samples: int = 0, nonzeros: int | None = None, **options: Unpack[Options]
) -> Sketch:
    """Build ``A S`` (m × size), a second sketch and ``samples`` length-squared rows. One pass.

    An ``A S`` too large for ``memory`` goes to a temporary folder that lasts as long as the sketch.
    """
    with Session(source, options) as session:
        result = Sketch(session.matrix.shape[1], size, samples=samples, nonzeros=nonzeros, seed=session.seed)
        session.resume({"size": result.size, "samples": result.samples, "nonzeros": result.nonzeros})
        result.read(session)
        if session.destination:
            session.commit(result.record())
        return result


def sample_rows(source: Any, count: int, *, passes: int = 1, **options: Unpack[Options]) -> RowSample:
    """Draw ``count`` rows with replacement, each in proportion to its squared length.

    One pass needs blocks of whole rows. Two passes work on any tiles, and draw the same rows.
    """
    count, passes = whole_number("count", count), whole_number("passes", passes)
    with Session(source, options) as session:
        if session.single_pass and passes > 1:
            raise BudgetError("An iterator gives one pass. Use passes=1. No data was read.")
        session.resume({"count": count, "passes": passes})
        matrix = session.without_normalization(read=True)
        method = sample_in_one_pass if passes == 1 else sample_in_two_passes
        drawn, statistics = method(session, matrix, count)
        report = session.report("sample", int(statistics.masked.sum()))
        result = RowSample.of(drawn, statistics.total, statistics.masked, matrix.dtype, report)
        session.commit(result.record())
        return result


def kernel_matrix(
    source: Any,
    kernel: Kernel = "rbf",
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
    with Session(source, options) as session:
        if session.matrix.shape[0] == UNKNOWN:
            raise InputError(
                "A kernel needs all its points at once. Pass an array or a file, not an iterator."
            )
        points = session.gather(session.without_normalization(read=True))
    if not np.isfinite(points).all():
        row, column = np.argwhere(~np.isfinite(points))[0]
        raise InputError(f"The points have a NaN or infinity at row {row}, column {column}.")
    return Matrix(KernelSource(points, kernel, gamma, degree, coef0))

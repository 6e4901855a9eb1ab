"""The spectral norm and the cut norm."""

import math
from typing import Any, Unpack

import numpy as np

from streamsketch.api.decompositions import svd
from streamsketch.engine.options import OPENING, Options
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.submatrices import halving
from streamsketch.submatrices.heaviest_block import heaviest_block, local_cut_norm
from streamsketch.submatrices.reading import in_double, load
from streamsketch.submatrices.results import CutNormResult, NormResult


def spectral_norm(
    source: Any, *, sample: int | None = None, tol: float = 1e-3, **options: Unpack[Options]
) -> NormResult:
    """Return ‖A‖₂, the largest singular value, by ``svd`` to the relative error ``tol``.

    With ``sample=q``, estimate it from q random rows, in one pass over only the chunks that hold them.
    """
    with Session(source, options) as session:
        if sample is None:
            rest: Any = {name: value for name, value in options.items() if name not in (*OPENING, "out")}
            top = svd(session.matrix, 1, tol=tol, compute_u=False, **rest)
            result = NormResult(float(top.s[0]), top.report)
        else:
            session.resume({"norm": "spectral", "sample": halving.checked(sample)})
            matrix, rng = in_double(session.matrix, real=False), session.rng("submatrix")
            m = matrix.shape[0]
            rows = halving.draw(m, sample, rng)
            A = load(session, matrix, rows, None, copies=5)
            value, error = halving.estimate(lambda part: _rescaled_norm(A[part], m), len(rows), m, rng)
            result = NormResult(value, session.report("sampled rows"), error)
        session.commit(result.record())
    return result


def cut_norm(source: Any, *, sample: int | None = None, **options: Unpack[Options]) -> CutNormResult:
    """Return the largest absolute sum over a set of rows and a set of columns, in one pass.

    The matrix must fit in memory. The true norm lies between ``.value`` and ``.upper``, which are
    equal when one side is short enough to enumerate. With ``sample=q``, estimate it from q random
    rows and q random columns, reading only the chunks where they cross.
    """
    with Session(source, options) as session:
        session.resume({"norm": "cut", "sample": halving.checked(sample)})
        matrix, rng = in_double(session.matrix), session.rng("submatrix")
        if sample is None:
            A = load(session, matrix, None, None, copies=6)
            rows, columns, upper = heaviest_block(A, rng)
            value = abs(float(rows @ (A @ columns)))
            result = CutNormResult(
                value,
                session.report("cut norm"),
                rows=np.flatnonzero(rows),
                columns=np.flatnonzero(columns),
                upper=max(upper, value),
            )
        else:
            rows, columns = (halving.draw(side, sample, rng) for side in matrix.shape)
            A = load(session, matrix, rows, columns, copies=3)
            value, error = _sampled_cut_norm(A, matrix.shape, rng)
            result = CutNormResult(value, session.report("sampled cut norm"), error)
        session.commit(result.record())
    return result


def _rescaled_norm(A: Array | Sparse, rows: int) -> float:
    """Return the spectral norm of a sample, scaled to stand for that many ``rows``."""
    unit = float(abs(A).max()) or 1.0  # so that squares neither overflow nor vanish
    B = (A if A.shape[0] >= A.shape[1] else A.T) / unit
    gram = B.conj().T @ B
    top = np.linalg.eigvalsh(gram if isinstance(gram, np.ndarray) else gram.toarray())[-1]
    return unit * math.sqrt(top * rows / A.shape[0])


def _sampled_cut_norm(
    A: Array | Sparse, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[float, float]:
    def rescaled(part: Array) -> float:
        # A side that was read whole has no sampling error, so it is never halved.
        B = A if A.shape[0] == shape[0] else A[part]
        B = B if A.shape[1] == shape[1] else B[:, part]
        return local_cut_norm(B, rng) * math.prod(shape) / int(math.prod(B.shape))

    return halving.estimate(rescaled, max(A.shape), max(shape), rng)

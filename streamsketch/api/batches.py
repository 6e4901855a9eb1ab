"""Keeps what a decomposition needs of rows that come in batches, and decomposes them on request."""

import math
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsketch.accumulators.gram import Triangle
from streamsketch.accumulators.survey import Survey
from streamsketch.api.decompositions import pca, svd
from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.job import Treatment
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.steps import Standardize
from streamsketch.engine.options import Options, memory_of
from streamsketch.engine.row_totals import with_row_totals
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, DType, Sparse, adjoint, double, working_dtype
from streamsketch.results.pca import PCAResult
from streamsketch.results.svd import SVDResult
from streamsketch.sources.opening import open_matrix

WIDEST_TRIANGLE = 2048  # a row costs 2n² operations, which beyond this is slower than the disk
TRIANGLE_COPIES = 12  # alive while it is decomposed


class Batches(ABC):
    """The rows so far. Neither their order nor the cuts between them change the answer beyond ``tol``."""

    def __init__(self, columns: int) -> None:
        self.rows, self.columns = 0, columns
        self.dtype: DType = np.dtype(np.float32)

    @staticmethod
    def suited_to(columns: int, memory: float | str | None) -> "Batches":
        room = memory_of(memory)
        fits = columns <= WIDEST_TRIANGLE and TRIANGLE_COPIES * 8 * columns**2 <= room
        return Folded(columns) if fits else Spooled(columns)

    def add(self, values: Array | Sparse) -> None:
        """Add finite, real rows."""
        self.dtype = np.result_type(self.dtype, working_dtype(values.dtype))
        self._keep(values)
        self.rows += values.shape[0]

    def read(self, matrix: Matrix, options: Options) -> None:
        """Add the rows of a matrix, in one pass: all of them, or none if it fails."""
        before = {name: deepcopy(x) if isinstance(x, State) else x for name, x in vars(self).items()}
        try:
            with Session(matrix, {**options, "threads": 1}) as session:  # `add` takes one batch at a time
                session.scan(with_row_totals(session), _Forward(self))
        except BaseException:
            vars(self).update(before)
            raise

    @abstractmethod
    def svd(self, **arguments: Any) -> SVDResult:
        """Return ``ss.svd`` of the rows, without U."""

    @abstractmethod
    def pca(self, whiten: bool, **arguments: Any) -> PCAResult:
        """Return ``ss.pca`` of the rows, without scores."""

    @abstractmethod
    def variances(self, result: SVDResult, options: Options) -> tuple[Array, float]:
        """Return the rows' variance along each of the result's directions, and in all."""

    @abstractmethod
    def _keep(self, values: Array | Sparse) -> None: ...


class Folded(Batches):
    """The triangle of the QR factorization of ``[1 A]``: exact, in O(n²) memory for any number of rows.

    Its first row is √m (1, mean), and the rest is the triangle of the centred rows.
    """

    def __init__(self, columns: int) -> None:
        super().__init__(columns)
        self._triangle = Triangle(columns, np.dtype(np.float64), group_count=1)
        self._state = State(self._triangle.start())

    def svd(self, **arguments: Any) -> SVDResult:
        return self._svd_of(self._state["R"][:, 1:], arguments)

    def pca(self, whiten: bool, **arguments: Any) -> PCAResult:
        R, centred = self._state["R"], self._triangle.finish(self._state)
        found, mean = self._svd_of(centred, arguments), R[0, 1:] / R[0, 0]
        # The QR leaves rounding of the size of the mean, which whitening must not blow up.
        resolution = 16 * np.finfo(R.dtype).eps * np.linalg.norm(R[0, 1:])
        return PCAResult(
            scores=None,
            singular_values=np.where(found.s > resolution, found.s, 0).astype(self.dtype),
            components=found.Vt,
            mean=mean,
            scale=None,
            groups=None,
            whiten=whiten,
            total_variance=float(np.vdot(centred, centred)) / (self.rows - 1),
            error=found.error,
            report=found.report,
            recipe=replace(
                found.recipe, treatment=Standardize(mean[None], np.ones(self.columns), fill=np.nan)
            ),
        )

    def variances(self, result: SVDResult, options: Options) -> tuple[Array, float]:
        centred = self._triangle.finish(self._state) / math.sqrt(self.rows)
        return ((centred @ result.Vt.T) ** 2).sum(axis=0), float(np.vdot(centred, centred))

    def _keep(self, values: Array | Sparse) -> None:
        rows, columns = (slice(0, length) for length in values.shape)
        self._triangle.add(self._state, Block.of(values, rows, columns, self.dtype, Buffer()))

    def _svd_of(self, R: Array, arguments: dict[str, Any]) -> SVDResult:
        found = svd(R, compute_u=False, **arguments)
        recipe = replace(found.recipe, rows=Side((self.rows,)))
        return replace(found, s=found.s.astype(self.dtype), Vt=found.Vt.astype(self.dtype), recipe=recipe)


class Spooled(Batches):
    """Rows too long for a triangle, in a temporary file that the usual passes then read."""

    def __init__(self, columns: int) -> None:
        super().__init__(columns)
        self._file = tempfile.TemporaryFile(prefix="streamsketch-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0

    def svd(self, **arguments: Any) -> SVDResult:
        return svd(self._replay, compute_u=False, **self._within_rows(arguments))

    def pca(self, whiten: bool, **arguments: Any) -> PCAResult:
        return pca(self._replay, whiten=whiten, compute_u=False, **self._within_rows(arguments))

    def variances(self, result: SVDResult, options: Options) -> tuple[Array, float]:
        return variances(open_matrix(self._replay), result, options)

    def _within_rows(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments | {"rank": arguments["rank"] and min(arguments["rank"], self.rows)}

    def _keep(self, values: Array | Sparse) -> None:
        csr = None if isinstance(values, np.ndarray) else values.tocsr()
        self._file.seek(self._end)
        for array in [values] if csr is None else [csr.data, csr.indices, csr.indptr]:
            np.save(self._file, array, allow_pickle=False)
        self._end = self._file.tell()

    def _replay(self) -> Iterator[Array | Sparse]:
        from scipy.sparse import csr_array

        position = 0
        while position < self._end:
            self._file.seek(position)
            values = np.load(self._file).astype(self.dtype, copy=False)
            if values.ndim == 1:
                indices, pointers = np.load(self._file), np.load(self._file)
                values = csr_array((values, indices, pointers), (len(pointers) - 1, self.columns))
            position = self._file.tell()
            yield values


@dataclass(eq=False)
class _Forward(Accumulator):
    batches: Batches
    whole_rows = True

    def add(self, state: State, block: Block) -> None:
        if block.dtype.kind == "c":
            raise InputError("partial_fit takes real numbers only. For complex data, use fit.")
        if place := block.first_where(lambda entries: ~np.isfinite(entries)):
            raise InputError(f"The batch has a NaN or infinity at row {place[0]}, column {place[1]}.")
        self.batches.add(block.data)

    def finish(self, state: State) -> None:
        pass

    def state_bytes(self) -> int:
        return 0

    def block_bytes(self, rows: int, columns: int) -> int:
        return Triangle(columns, np.dtype(np.float64)).block_bytes(rows, columns)


def variances(matrix: Matrix, result: SVDResult, options: Options) -> tuple[Array, float]:
    """Return the variance of the rows along each of the result's directions, and in all. One pass."""
    if result.rows.size == 1:
        return np.zeros(len(result.s)), 0.0
    with Session(matrix, options) as session:
        matrix = with_row_totals(session)
        moments = _Moments(np.nan_to_num(adjoint(np.asarray(result.Vt))).astype(matrix.working_dtype))
        statistics, (sums, squares) = session.scan(matrix, Survey(matrix, Treatment(centre=True)), moments)
    m = statistics.rows
    return np.maximum(squares / m - np.abs(sums / m) ** 2, 0), statistics.total / m


@dataclass(eq=False)
class _Moments(Accumulator):
    """The column sums of ``A V`` and of its squares. The survey's pilot mean keeps them from cancelling."""

    V: Array
    whole_rows = True

    def start(self) -> dict[str, Array]:
        return {"sums": np.zeros(self.V.shape[1], double(self.V.dtype)), "squares": np.zeros(self.V.shape[1])}

    def add(self, state: State, block: Block) -> None:
        Y = block.times(self.V).astype(double(self.V.dtype), copy=False)
        with state.lock():
            state["sums"] += Y.sum(axis=0)
            state["squares"] += np.vecdot(Y.T, Y.T).real

    def finish(self, state: State) -> tuple[Array, Array]:
        return state["sums"], state["squares"]

    def state_bytes(self) -> int:
        return self.V.nbytes

    def block_bytes(self, rows: int, columns: int) -> int:
        return 2 * rows * int(self.V.shape[1]) * double(self.V.dtype).itemsize

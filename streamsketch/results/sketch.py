"""A sketch that grows block by block, merges, and answers without more reading."""

import copy
import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np

from streamsketch.accumulators.samples import Reservoirs
from streamsketch.accumulators.sketches import LeftSketch, RightSketch, sketch_columns
from streamsketch.accumulators.survey import Statistics, Survey
from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.job import Request, Settings, Treatment
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Panel, Piece
from streamsketch.core.steps import Standardize
from streamsketch.engine.meter import Report
from streamsketch.engine.options import Options, seed_of, whole_number
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, DType, working_dtype
from streamsketch.linalg.bases import orthonormalize
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.kernels import sum_of_squares
from streamsketch.linalg.randomness import stream_key
from streamsketch.methods.first_pass import Problem
from streamsketch.methods.one_pass import generalized_nystrom, powered_range
from streamsketch.planning.widths import NONZEROS, Choices, basis_widths, power_steps
from streamsketch.results.base import Stored
from streamsketch.results.building import svd_result
from streamsketch.results.recipe import Recipe
from streamsketch.results.sample import RowSample
from streamsketch.results.svd import SVDResult
from streamsketch.sources.stream import as_block
from streamsketch.storage.record import Record


class Sketch(Stored):
    """``A S`` (m × size), ``S₂ᵀA`` (size × n) and ``samples`` length-squared rows of a matrix A.

    The random matrices depend only on the seed and on global indices, so blocks may come in any
    order and on any machine. Rows that were never added count as zero.
    """

    kind = "sketch"

    def __init__(
        self,
        columns: int,
        size: int,
        *,
        samples: int = 0,
        nonzeros: int | None = None,
        seed: int | np.random.Generator = 0,
    ) -> None:
        self.columns, self.size = whole_number("columns", columns), whole_number("size", size)
        self.samples, self.seed = whole_number("samples", samples, 0), seed_of(seed)
        self.nonzeros = min(whole_number("nonzeros", NONZEROS if nonzeros is None else nonzeros), self.size)
        self.report = Report("sketch", 1, 0, 0.0, 0, 0)
        self._right = Embedding.of(self.columns, self.size, self.nonzeros, stream_key(self.seed, "right"))
        self._left = Embedding(self.size, self.nonzeros, stream_key(self.seed, "left"))
        self._dtype: DType = np.dtype(np.float32)
        self._pieces: list[Piece] = []
        self._spans: list[tuple[int, int]] = []  # the rows added, latest last
        self._states = [State(accumulator.start()) for accumulator in self._accumulators()]
        self._total, self._masked = 0.0, np.zeros(self.columns, bool)
        self._recipe: Recipe | None = None
        self._options: Options = {}

    def update(self, block: Any, start: int | None = None) -> Self:
        """Add rows. ``start`` is the global index of the first; by default they follow the last added."""
        values = as_block(block)
        if math.prod(values.shape[1:]) != self.columns:
            raise InputError(
                f"This sketch has {self.columns} columns, but the block has shape {values.shape}."
            )
        start = (
            (self._spans[-1][1] if self._spans else 0) if start is None else whole_number("start", start, 0)
        )
        if not (count := values.shape[0]):
            return self
        self._refuse_overlap([(start, start + count)])
        dtype, rows = np.result_type(self._dtype, working_dtype(values.dtype)), slice(start, start + count)
        added = Block.of(values.reshape(count, self.columns), rows, slice(0, self.columns), dtype, Buffer())
        if not np.isfinite(total := sum_of_squares(added.stored)):
            place = added.first_where(lambda entries: ~np.isfinite(entries))
            raise InputError(
                f"The block has a NaN or infinity at row {place[0]}, column {place[1]}."
                if place
                else "The block's entries are too large to square."
            )
        self._widen(dtype)
        for accumulator, state in zip(self._accumulators(), self._states, strict=True):
            accumulator.add(state, added)
        self._add_rows(
            [Piece(rows, slice(0, self._right.size), sketch_columns(added, self._right))],
            [(start, start + count)],
            total,
        )
        return self

    def merge(self, other: "Sketch") -> "Sketch":
        """Return the sketch of the rows of both, leaving each as it was."""
        for name, value in self._settings().items():
            if (theirs := other._settings()[name]) != value:
                raise InputError(f"Cannot merge sketches with different {name}: {value} and {theirs}.")
        if self._spans and other._spans and (self._masked != other._masked).any():
            raise InputError("Cannot merge sketches whose all-NaN columns differ.")
        self._refuse_overlap(other._spans)
        merged = copy.copy(self)
        merged._states, merged._masked = copy.deepcopy(self._states), self._masked | other._masked
        merged._widen(np.result_type(self._dtype, other._dtype))
        for accumulator, state, theirs in zip(
            merged._accumulators(), merged._states, other._states, strict=True
        ):
            accumulator.merge(state, theirs)
        merged._add_rows(other._pieces, other._spans, other._total)
        merged._spans.sort()
        return merged

    def range(
        self, rank: int, *, oversample: int | None = None, power_iterations: int | None = None
    ) -> Array:
        """Return Q, orthonormal with ``rank + oversample`` columns, that spans ``(Y Yᵀ)^q Y Ω`` for ``Y = A S``."""
        with self._session({}) as session:
            problem = self._problem(session, rank, oversample, power_iterations, 1.0)
            basis, _ = powered_range(session, session.matrix, problem.settings, problem.unit, 0)
            return orthonormalize(basis[slice(0, basis.shape[0])])

    def svd(
        self,
        rank: int,
        *,
        oversample: int | None = None,
        power_iterations: int | None = None,
        tol: float = 1e-2,
        **options: Unpack[Options],
    ) -> SVDResult:
        """Return the generalized Nyström SVD. ``error.converged`` says whether it is within ``tol``."""
        with self._session(options) as session:
            problem = self._problem(session, rank, oversample, power_iterations, tol)
            Z = self._states[0]["Z"] if problem.unit == 1 else self._states[0]["Z"] / problem.unit
            result = svd_result(
                session, generalized_nystrom(session, problem, session.matrix, self._right, Z, self._left)
            )
            report = replace(self.report, seconds=self.report.seconds + result.report.seconds)
            recipe = replace(self._described(), treatment=result.recipe.treatment)
            result = replace(result, report=report, recipe=recipe)
            session.commit(result.record())
            return result

    @property
    def numerical_rank(self) -> float:
        """An estimate of ‖A‖_F² / ‖A‖₂²."""
        return self._total and max(self._total / float(self.svd(1).s[0]) ** 2, 1.0)

    @property
    def sample(self) -> RowSample:
        if not self.samples:
            raise InputError("This sketch keeps no rows. Build it with samples=, such as samples=1000.")
        drawn = self._accumulators()[1].finish(self._states[1])
        return RowSample.of(drawn, self._total, self._masked, self._dtype, self.report)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix so far."""
        return max((stop for _, stop in self._spans), default=0), self.columns

    def read(self, session: Session) -> None:
        """Fill this empty sketch in one pass over the session's matrix."""
        matrix = session.without_normalization(read=True)
        self._widen(matrix.working_dtype)
        self._states = []
        room = (session.memory - sum(accumulator.state_bytes() for accumulator in self._accumulators())) / 2
        shelf = session.shelf(
            matrix.shape[0] * self._right.size * self._dtype.itemsize, max(room, 0), lasting=True
        )
        accumulators = [
            Survey(matrix, Treatment()),
            RightSketch(self._right, self._dtype, shelf),
            *self._accumulators(),
        ]
        states = session.fold(matrix, *accumulators)
        statistics, panel = (a.finish(state) for a, state in zip(accumulators[:2], states[:2], strict=True))
        self._states, self._masked = states[2:], statistics.masked
        self._add_rows(panel.pieces, [(0, statistics.rows)], statistics.total)
        self.report = session.report("sketch", int(statistics.masked.sum()))
        self._recipe = Recipe.of(session.matrix, None, "")
        self._options = {"memory": session.memory, "threads": session.threads}

    def record(self) -> Record:
        facts = {"total": self._total, "spans": self._spans, "report": asdict(self.report)}
        record = Record(self.kind, {"settings": self._settings(), **facts})
        record.add("AS", self._panel() if self._spans else None, "row", "sketch")
        record.add("masked", self._masked, "column")
        for name, state in zip(("second", "sample"), self._states, strict=False):
            record.add_part(name, state)
        self._described().store(record)
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        facts, AS = record.metadata, record.arrays.get("AS")
        sketch = cls(**facts["settings"])
        sketch._states = [State(record.part(name)) for name in ("second", "sample")[: len(sketch._states)]]
        sketch._dtype, sketch._masked = sketch._states[0]["Z"].dtype, record.arrays["masked"]
        pieces = [] if AS is None else [Piece(slice(0, AS.shape[0]), slice(0, AS.shape[1]), AS)]
        sketch._add_rows(pieces, [(start, stop) for start, stop in facts["spans"]], facts["total"])
        sketch.report, sketch._recipe = Report(**facts["report"]), Recipe.load(record)
        return sketch

    def summary(self) -> tuple[str, dict[str, str]]:
        settings = ", ".join(
            f"{name}={value}" for name, value in self._settings().items() if name != "columns"
        )
        return f"Sketch of a {self.shape[0]} x {self.columns} matrix", {"settings": settings}

    def _settings(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("columns", "size", "samples", "nonzeros", "seed")}

    def _accumulators(self) -> list[Accumulator]:
        reservoirs = partial(
            Reservoirs, self.samples, self.columns, self._dtype, stream_key(self.seed, "rows")
        )
        return [LeftSketch(self._left, self.columns, self._dtype), *([reservoirs()] if self.samples else [])]

    def _widen(self, dtype: DType) -> None:
        self._dtype = dtype
        for state, name in zip(self._states, ("Z", "rows"), strict=False):
            state[name] = state[name].astype(dtype, copy=False)

    def _add_rows(self, pieces: list[Piece], spans: list[tuple[int, int]], total: float) -> None:
        joined = list(self._spans)
        for start, stop in spans:
            joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, stop))
        self._pieces, self._spans, self._total = self._pieces + pieces, joined, self._total + float(total)

    def _refuse_overlap(self, spans: list[tuple[int, int]]) -> None:
        for start, stop in spans:
            for low, high in self._spans:
                if start < high and low < stop:
                    raise InputError(
                        f"The rows overlap: row {max(start, low)} is in the sketch already. "
                        "Give each block its global position with update(block, start=...)."
                    )

    def _panel(self) -> Panel:
        return Panel(self._pieces, self._right.size, self._dtype)

    def _described(self) -> Recipe:
        recipe = self._recipe or Recipe(Side((0,)), Side((self.columns,)), ())
        return recipe if recipe.rows.size == self.shape[0] else replace(recipe, rows=Side(self.shape[:1]))

    def _session(self, options: Options) -> Session:
        if not self._spans:
            raise InputError("This sketch is empty. Add rows with update(block) first.")
        return Session(
            Matrix(self._panel()), {"progress": False, "seed": self.seed, **self._options, **options}
        )

    def _problem(
        self, session: Session, rank: int, oversample: int | None, steps: int | None, tol: float
    ) -> Problem:
        if whole_number("rank", rank) > (most := min(*self.shape, self.size)):
            raise InputError(
                f"rank {rank} is above {most}, the least of the sketch's size, rows and columns."
            )
        choices = Choices.checked("sketch", None, None, oversample, steps)
        # By default the fit keeps at least two equations for each unknown.
        width = basis_widths(
            rank, most if oversample is not None else min(most, max(self.size // 2, rank)), choices
        )[0]
        settings = Settings(
            "one-pass",
            width=width,
            power_iterations=power_steps("one-pass", choices),
            room=session.memory / 4,
        )
        step = Standardize(None, ~self._masked) if self._masked.any() else None
        statistics = Statistics(self.shape[0], self._total, self._masked, step)
        return Problem(Request(session.matrix, rank, tol=tol), settings, statistics, corrected=True)

"""What a sketch holds, and how that is filled, merged and stored."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

import numpy as np

from streamsketch.accumulators.samples import Drawn, Reservoirs
from streamsketch.accumulators.sketches import LeftSketch, RightSketch, sketch_columns
from streamsketch.accumulators.survey import Statistics, Survey
from streamsketch.core.accumulator import State, Stateless
from streamsketch.core.block import Block
from streamsketch.core.errors import InputError
from streamsketch.core.job import Treatment
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Piece
from streamsketch.engine.row_totals import with_row_totals
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, DType, working_dtype
from streamsketch.linalg.embedding import Embedding
from streamsketch.linalg.randomness import stream_key
from streamsketch.methods.sampling import with_exact_rows
from streamsketch.results.sketch_rows import SketchRows, shifted
from streamsketch.storage.record import Record


@dataclass(frozen=True)
class Design:
    """The settings that fix the random matrices. Only sketches of one design can merge."""

    columns: int
    size: int
    samples: int
    nonzeros: int
    seed: int

    @cached_property
    def right(self) -> Embedding:
        return Embedding.of(self.columns, self.size, self.nonzeros, stream_key(self.seed, "right"))

    @cached_property
    def left(self) -> Embedding:
        return Embedding(self.size, self.nonzeros, stream_key(self.seed, "left"))

    def second_sketch(self, stored: DType) -> LeftSketch:
        return LeftSketch(self.left, self.columns, working_dtype(stored))

    def reservoirs(self, stored: DType) -> Reservoirs:
        return Reservoirs(self.samples, self.columns, stored, stream_key(self.seed, "rows"))

    def fixed_bytes(self, stored: DType) -> int:
        """Return the memory that does not grow with the rows."""
        return self.second_sketch(stored).state_bytes() + self.reservoirs(stored).state_bytes()


@dataclass(eq=False)
class Contents:
    design: Design
    AS: SketchRows
    Z: Array  # S₂ᵀA
    sampled: State  # that of the reservoirs
    total: float  # ‖A‖_F²
    masked: Array  # the columns that are NaN in every row

    @staticmethod
    def empty(design: Design) -> "Contents":
        narrowest = np.dtype(bool)
        Z, sampled = design.second_sketch(narrowest).start()["Z"], design.reservoirs(narrowest).start()
        masked = np.zeros(design.columns, bool)
        return Contents(design, SketchRows(design.right.size), Z, State(sampled), 0.0, masked)

    @staticmethod
    def read(session: Session, design: Design, start: int) -> "Contents":
        """Sketch the session's matrix in one pass, with its first row at ``start``."""
        matrix = with_row_totals(session)
        scanned = with_exact_rows(matrix) if design.samples else matrix
        stored, dtype = matrix.dtype, matrix.working_dtype
        room = max(session.memory - design.fixed_bytes(stored), 0) / 2
        size = matrix.shape[0] * design.right.size * dtype.itemsize
        survey = Survey(matrix, Treatment())
        right = RightSketch(design.right, dtype, session.shelf(size, room))
        surveyed, _, sampled, _, pieces, second = session.fold(
            scanned,
            survey,
            _Change(partial(_moved, start=start)),
            design.reservoirs(stored),
            _Change(partial(_converted, dtype=dtype)),
            right,
            design.second_sketch(stored),
        )
        statistics, AS = survey.finish(surveyed), SketchRows(design.right.size)
        for piece in right.finish(pieces).pieces:
            AS.add(piece)
        return Contents(design, AS, second["Z"], sampled, float(statistics.total), statistics.masked)

    @property
    def is_empty(self) -> bool:
        return not self.AS.runs.end

    @property
    def stored(self) -> DType:
        """The type that holds every value added so far."""
        return self.sampled["rows"].dtype

    @property
    def nbytes(self) -> int:
        return self.design.fixed_bytes(self.stored) + self.AS.held_bytes

    @property
    def drawn(self) -> Drawn:
        return self.design.reservoirs(self.stored).finish(self.sampled)

    def add(self, matrix: Matrix, block: Block, start: int, memory: int) -> None:
        """Add ``block``, the whole of ``matrix``. Whatever can fail comes before the first change."""
        design, stored = self.design, np.result_type(self.stored, matrix.dtype)
        self.AS.runs.require_absent(start, start + block.shape[0])
        block, statistics = _surveyed(matrix, block)
        self._require_masked(statistics.masked)
        self.make_room(memory)
        block = _moved(block, start)
        floating = _converted(block, working_dtype(stored))
        piece = Piece(block.rows, slice(0, design.right.size), sketch_columns(floating, design.right))

        self._widen(stored)
        design.reservoirs(stored).add(self.sampled, block)
        design.second_sketch(stored).add(State({"Z": self.Z}), floating)
        self.AS.add(piece)
        self.total, self.masked = self.total + float(statistics.total), statistics.masked

    def make_room(self, memory: int) -> None:
        """Move ``A S`` to disk once it takes half of what the rest leaves of ``memory``."""
        if self.AS.held_bytes > max(memory - self.design.fixed_bytes(self.stored), memory / 8) / 2:
            self.AS.spill(self.Z.dtype)

    def union(self, other: "Contents") -> "Contents":
        for name, value in asdict(self.design).items():
            if (theirs := getattr(other.design, name)) != value:
                raise InputError(f"Cannot merge sketches with different {name}: {value} and {theirs}.")
        if not other.is_empty:
            self._require_masked(other.masked)
        AS, sampled = self.AS.union(other.AS), State({name: a.copy() for name, a in self.sampled.items()})
        both = Contents(
            self.design, AS, self.Z + other.Z, sampled, self.total + other.total, self.masked | other.masked
        )
        both._widen(np.result_type(self.stored, other.stored))
        self.design.reservoirs(both.stored).merge(sampled, other.sampled)
        return both

    def store(self, record: Record) -> None:
        record.metadata |= {"settings": asdict(self.design), "total": self.total, "spans": self.AS.runs.spans}
        record.add("AS", None if self.is_empty else self.AS.packed(self.Z.dtype), "row", "sketch")
        record.add("masked", self.masked, "column")
        record.add_part("second", {"Z": self.Z})
        record.add_part("sample", self.sampled)

    @staticmethod
    def load(record: Record) -> "Contents":
        facts, arrays = record.metadata, record.arrays
        design = Design(**facts["settings"])
        AS = SketchRows.unpacked(arrays.get("AS", np.zeros((0, design.right.size))), facts["spans"])
        Z, sampled = record.part("second")["Z"], State(record.part("sample"))
        return Contents(design, AS, Z, sampled, facts["total"], arrays["masked"])

    def _widen(self, stored: DType) -> None:
        self.Z = self.Z.astype(working_dtype(stored), copy=False)
        self.sampled["rows"] = self.sampled["rows"].astype(stored, copy=False)

    def _require_masked(self, masked: Array) -> None:
        if not self.is_empty and (differs := masked != self.masked).any():
            raise InputError(
                f"Column {differs.argmax()} is NaN in some rows but has values in others. "
                "A sketch leaves out only columns that are NaN in every row: fill the gaps first."
            )


@dataclass(eq=False)
class _Change(Stateless):
    """Hands the later accumulators of a pass a changed block."""

    change: Callable[[Block], Block]

    def add(self, state: State, block: Block) -> Block:
        return self.change(block)

    def block_bytes(self, rows: int, columns: int) -> int:
        return 0


def _moved(block: Block, start: int) -> Block:
    return replace(block, rows=shifted(block.rows, start))


def _converted(block: Block, dtype: DType) -> Block:
    return block if block.dtype == dtype else replace(block, data=block.data.astype(dtype))


def _surveyed(matrix: Matrix, block: Block) -> tuple[Block, Statistics]:
    survey = Survey(matrix, Treatment())
    state = State(survey.start())
    try:
        return survey.add(state, block), survey.finish(state)
    except InputError as error:
        raise InputError(f"The block was not added. {error}") from None

"""A sketch that grows block by block, merges, and answers without more reading."""

import math
import time
from dataclasses import asdict, replace
from typing import Any, Self, Unpack

import numpy as np

from streamsketch.accumulators.survey import Statistics
from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.job import Request, Settings
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.sizes import MiB, format_size, quoted_size
from streamsketch.core.steps import Standardize
from streamsketch.engine.meter import Report
from streamsketch.engine.options import Options, memory_of, seed_of, whole_number
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array
from streamsketch.linalg.bases import orthonormalize
from streamsketch.methods.first_pass import Problem
from streamsketch.methods.one_pass import generalized_nystrom, powered_range
from streamsketch.methods.sampling import with_exact_rows
from streamsketch.planning.widths import NONZEROS, Choices, basis_widths, power_steps
from streamsketch.results.applying import factor_session
from streamsketch.results.base import Stored
from streamsketch.results.building import svd_result
from streamsketch.results.recipe import Recipe
from streamsketch.results.sample import RowSample
from streamsketch.results.sketch_contents import Contents, Design
from streamsketch.results.sketch_rows import SketchRows
from streamsketch.results.svd import SVDResult
from streamsketch.sources.opening import open_matrix
from streamsketch.sources.stream import as_block
from streamsketch.storage.location import StoragePath
from streamsketch.storage.record import Record, StoredArray

BLOCK_ROOM = 48 * MiB  # for one block of A S, so that a sketch that fitted its budget can always answer


class Sketch(Stored):
    """``A S`` (m × size), ``S₂ᵀA`` (size × n) and ``samples`` length-squared rows of a matrix A.

    The random matrices depend only on the seed and on global indices, so blocks may come in any
    order and on any machine. Rows that were never added count as zero. What ``memory`` cannot
    hold of ``A S`` goes to a temporary folder that lasts as long as the sketch.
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
        memory: float | str | None = None,
    ) -> None:
        design = Design(
            whole_number("columns", columns),
            whole_number("size", size),
            whole_number("samples", samples, 0),
            min(whole_number("nonzeros", NONZEROS if nonzeros is None else nonzeros), int(size)),
            seed_of(seed),
        )
        self.memory = memory_of(memory)
        if (least := design.fixed_bytes(np.dtype(np.float32))) > self.memory:
            raise BudgetError(
                f"A sketch of size {size} of {columns} columns needs {format_size(least)}, but memory is "
                f"{format_size(self.memory)}. Lower size or samples, or pass memory={quoted_size(2 * least)}."
            )
        self.report = Report("sketch", 1, 0, 0.0, 0, 0)
        self._contents = Contents.empty(design)
        self._recipe = Recipe(Side((0,)), Side((design.columns,)), ())
        self._threads: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix so far."""
        return self._contents.AS.runs.end, self._design.columns

    @property
    def size(self) -> int:
        return self._design.size

    def update(self, block: Any, start: int | None = None) -> Self:
        """Add rows. ``start`` is the global index of the first; by default they go at the end.

        A block gets the preprocessing that the sketched source had. One that is refused changes nothing.
        """
        began, values = time.perf_counter(), as_block(block)
        start = self.shape[0] if start is None else whole_number("start", start, 0)
        if not values.shape[0]:
            return self
        if isinstance(values, np.ndarray):
            values = values.view()
            values.flags.writeable = False  # so that any step works on a copy
        if hasattr(block, "coords") and hasattr(block, "dims") and block.ndim > 1:
            self._recipe.prepare(open_matrix(block))  # which compares its labels with ours
        matrix = self._recipe.prepare(open_matrix(values))
        box = tuple(slice(0, length) for length in values.shape)
        self._contents.add(matrix, with_exact_rows(matrix).block(box, values, Buffer()), start, self.memory)
        size = (values if isinstance(values, np.ndarray) else values.data).nbytes
        self._count(Report("sketch", 1, size, time.perf_counter() - began, self._contents.nbytes, 0))
        return self

    def merge(self, other: "Sketch") -> "Sketch":
        """Return the sketch of the rows of both, leaving each as it was."""
        if not isinstance(other, Sketch):
            raise InputError(f"merge takes a Sketch, not {type(other).__name__}. Add rows with update.")
        contents = self._contents.union(other._contents)
        if not (self._contents.is_empty or other._contents.is_empty):
            self._recipe.require_same_columns(other._recipe)
        contents.make_room(self.memory)
        merged = self._holding(contents, (other if self._contents.is_empty else self)._recipe, self.report)
        merged.memory, merged._threads = self.memory, self._threads
        merged._count(other.report)
        return merged

    def range(
        self, rank: int, *, oversample: int | None = None, power_iterations: int | None = None
    ) -> Array:
        """Return an orthonormal basis Q of ``(Y Yᴴ)^q Y Ω``, where ``Y = A S``: m × (rank + oversample)."""
        settings = self._settings(rank, oversample, power_iterations)
        with self._session({}) as session:
            problem, held = self._problem(session, rank, settings, 1.0), self._contents.nbytes
            basis, _ = powered_range(session, session.matrix, problem.settings, problem.unit, held)
            return np.array(orthonormalize(basis[slice(0, basis.shape[0])]))

    def svd(
        self,
        rank: int,
        *,
        oversample: int | None = None,
        power_iterations: int | None = None,
        tol: float = 1e-2,
        **options: Unpack[Options],
    ) -> SVDResult:
        """Return the generalized Nyström SVD. Its ``error.converged`` says whether it is within ``tol``."""
        settings, design = self._settings(rank, oversample, power_iterations), self._design
        with self._session(options) as session:
            problem = self._problem(session, rank, settings, tol)
            Z = self._contents.Z if problem.unit == 1 else self._contents.Z / problem.unit
            solution = generalized_nystrom(session, problem, session.matrix, design.right, Z, design.left)
            result = svd_result(session, solution)
            result = replace(
                result,
                report=replace(self.report, seconds=self.report.seconds + result.report.seconds),
                recipe=replace(self._described, treatment=result.recipe.treatment),
            )
            session.commit(result.record())
            return result

    @property
    def numerical_rank(self) -> float:
        """An estimate of ‖A‖_F² / ‖A‖₂², which is 0 for a matrix of zeros."""
        total = self._contents.total
        return total and max(math.sqrt(total) / float(self.svd(1).s[0]), 1.0) ** 2

    @property
    def sample(self) -> RowSample:
        """The rows that ``sample_rows`` would draw with the same seed."""
        if not self._design.samples:
            raise InputError("This sketch keeps no rows. Build it with samples=, such as samples=1000.")
        self._require_rows()
        return RowSample.of(self._contents.drawn, self._contents.total, self._contents.masked, self.report)

    def summary(self) -> tuple[str, dict[str, str]]:
        (m, n), AS = self.shape, self._contents.AS
        settings = (f"{name}={value}" for name, value in asdict(self._design).items() if name != "columns")
        facts = {"settings": ", ".join(settings)}
        if len(AS.runs) < m:
            facts["rows added"] = f"{len(AS.runs)}; the others count as zero"
        if AS.on_disk:
            facts["A S"] = "partly on disk" if AS.held else "on disk"
        return f"Sketch of a {m} x {n} matrix", facts

    # The rest serves the package, not users.

    def fill(self, session: Session, start: int) -> None:
        """Fill this empty sketch in one pass over the session's matrix, and write it to ``out``."""
        session.resume({**asdict(self._design), "start": start})
        self._contents = Contents.read(session, self._design, start)
        self._recipe, self._threads = Recipe.of(session.matrix, None, ""), session.threads
        self.report = session.report("sketch", int(self._contents.masked.sum()))
        if session.destination:
            session.commit(self.record())
            if self._contents.AS.on_disk:
                self._read_rows_from(session.destination.target)
        elif session.checkpoint and self._contents.AS.on_disk:
            self._contents.AS.detach(self._contents.Z.dtype)  # the user may now delete the checkpoint

    def record(self) -> Record:
        record = Record(self.kind, {"report": asdict(self.report)})
        self._contents.store(record)
        self._described.store(record)
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls._holding(Contents.load(record), Recipe.load(record), Report(**record.metadata["report"]))

    @classmethod
    def _holding(cls, contents: Contents, recipe: Recipe, report: Report) -> Self:
        sketch = cls(1, 1)
        sketch._contents, sketch._recipe, sketch.report = contents, recipe, report
        return sketch

    @property
    def _design(self) -> Design:
        return self._contents.design

    @property
    def _described(self) -> Recipe:
        """The recipe, without the source's row labels once there are other rows too."""
        recipe, m = self._recipe, self.shape[0]
        return recipe if recipe.rows.size == m else replace(recipe, rows=Side((m,)))

    def _saved_to(self, location: StoragePath) -> None:
        if str(location) in self._contents.AS.paths:
            self._read_rows_from(location)

    def _read_rows_from(self, location: StoragePath) -> None:
        self._contents.AS = SketchRows.unpacked(StoredArray(location, "AS"), self._contents.AS.runs.spans)

    def _count(self, more: Report) -> None:
        self.report = replace(
            self.report,
            bytes_read=self.report.bytes_read + more.bytes_read,
            seconds=self.report.seconds + more.seconds,
            peak_memory=max(self.report.peak_memory, more.peak_memory),
            missing_chunks=self.report.missing_chunks + more.missing_chunks,
            masked_columns=int(self._contents.masked.sum()),
        )

    def _require_rows(self) -> None:
        if self._contents.is_empty:
            raise InputError("This sketch is empty. Add rows with update(block) first.")

    def _settings(self, rank: int, oversample: int | None, steps: int | None) -> Settings:
        self._require_rows()
        most, choices = min(*self.shape, self.size), Choices.checked("sketch", None, None, oversample, steps)
        if whole_number("rank", rank) > most:
            raise InputError(
                f"rank {rank} is above {most}, the least of the sketch's size, rows and columns."
            )
        # By default the fit keeps at least two equations for each unknown.
        widest = min(most, max(self.size // 2, rank)) if oversample is None else most
        width, added = basis_widths(rank, widest, choices)[0], len(self._contents.AS.runs)
        if (self.shape[0] - added) * width * self._contents.Z.itemsize > self.memory:
            raise BudgetError(
                f"This sketch has only {added} of {self.shape[0]} rows, and zeros for the others would not "
                "fit in memory. Merge it with the other parts first."
            )
        return Settings("one-pass", width=width, power_iterations=power_steps("one-pass", choices))

    def _session(self, options: Options) -> Session:
        AS = self._contents.AS
        memory = max(self.memory, self._contents.nbytes + BLOCK_ROOM)
        ours: Options = {"memory": memory, "threads": self._threads, "seed": self._design.seed}
        return factor_session(Matrix(AS.panel(self._contents.Z.dtype)), AS.paths, ours | options)

    def _problem(self, session: Session, rank: int, settings: Settings, tol: float) -> Problem:
        """Pose the problem as if a first pass had just built this sketch."""
        masked = self._contents.masked
        step = Standardize(None, ~masked) if masked.any() else None
        statistics = Statistics(self.shape[0], self._contents.total, masked, step)
        settings = replace(settings, room=min(session.memory, self.memory) / 4)
        return Problem(Request(session.matrix, rank, tol=tol), settings, statistics, corrected=True)

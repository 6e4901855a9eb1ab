"""What a method is given: the request, the planner's settings, and a way to make passes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Shelf
from streamsketch.linalg.arrays import Array

Missing: TypeAlias = Literal["error", "mean", "drop"]


@dataclass(frozen=True, eq=False)
class Treatment:
    """What is done to each column, from statistics that the first pass finds."""

    centre: bool = False
    scale: bool = False
    groups: Array | None = None  # each row's group, numbered from 0
    missing: Missing = "error"

    @property
    def group_count(self) -> int:
        return 1 if self.groups is None else int(self.groups.max()) + 1

    @property
    def reweights(self) -> bool:
        """Whether columns get weights, which cannot be applied once a sketch has mixed them."""
        return self.scale or self.missing == "drop"


@dataclass(frozen=True, eq=False)
class Request:
    matrix: Matrix
    rank: int  # with `energy`, the most that this attempt may return
    energy: float | None = None
    tol: float = 1e-2
    compute_u: bool = True
    treatment: Treatment = Treatment()

    @property
    def wants_scores(self) -> bool:
        """Whether the left factor must equal ``A V`` to rounding, as the scores of PCA do."""
        return self.treatment.centre and self.compute_u


@dataclass(frozen=True)
class Settings:
    """Everything that the answer depends on. None of it depends on threads or workers."""

    method: str
    transposed: bool = False  # the method runs on Aᵀ
    fused: bool = True  # blocks hold whole rows of what it runs on
    width: int = 0  # b, the rank plus the oversampling
    sketch_size: int = 0  # l
    nonzeros: int = 0
    power_iterations: int | None = None
    narrows: bool = False  # b and the power steps may shrink once the sketch has shown the spectrum
    depth: int = 1  # blocks of b vectors that refinement may keep
    precise: bool = False  # the exact method resolves small values at the first attempt
    room: float = math.inf  # bytes for factors along the long side; more goes to disk

    @property
    def public_method(self) -> str:
        return "sketch" if self.method in ("glance", "one-pass", "psd") else self.method


@dataclass(frozen=True)
class Phase:
    """A pass or a step in memory, as the planner budgets for it."""

    accumulators: tuple[Accumulator, ...] = ()
    held: float = 0  # bytes alive beside the accumulators'


@dataclass(frozen=True)
class Part:
    """Some of a pass: the spans ``rows``, which are whole chunks, added to the ``states`` of an earlier part."""

    rows: tuple[slice, ...] = ()  # none stands for all
    states: list[State] | None = None


WHOLE_PASS = Part()


class Job(Protocol):
    @property
    def passes_left(self) -> float: ...

    def scan(self, matrix: Matrix, *accumulators: Accumulator, held: float = 0) -> list[Any]:
        """Make one pass and return each accumulator's result. ``held`` bytes are not the pass's to use."""

    def fold(
        self, matrix: Matrix, *accumulators: Accumulator, held: float = 0, part: Part = WHOLE_PASS
    ) -> list[State]:
        """Make a pass or a part of one, and return the states unfinished."""

    def key(self, name: str) -> int:
        """Return the key of a named stream of random numbers."""

    def pinned(self, operand: Array) -> Array:
        """Return ``operand``, or on resuming the very array that the stored passes used."""

    def shelf(self, size: int, room: float) -> Shelf:
        """Return ``Shelf.sized(size, room)``, with a folder if it may need one."""

    def gather(self, matrix: Matrix, held: float = 0) -> Array:
        """Return the values of ``matrix`` in memory, reading only the chunks that hold them."""

    def materialize(
        self, matrix: Matrix, name: str, dims: tuple[str, str], *, on_disk: bool, held: float = 0
    ) -> Any:
        """Return the values of ``matrix``: an array, or one of the output's arrays on disk."""

"""The rows of ``A S`` that a sketch has so far: any runs of them, in memory or on disk."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.panel import Panel, Piece
from streamsketch.core.positions import Positions, bounds
from streamsketch.linalg.arrays import DType
from streamsketch.results.picked import PickedRows, paths_of
from streamsketch.storage.destination import save
from streamsketch.storage.location import TemporaryFolder
from streamsketch.storage.record import ARRAY_KIND, Record, StoredArray

PIECE_BYTES = 600  # the Python objects around a piece's values, which dominate for single rows


@dataclass
class Runs:
    """A set of row indices, as the sorted starts and stops of its runs."""

    edges: list[int] = field(default_factory=list)

    @staticmethod
    def of(spans: Iterable[tuple[int, int]]) -> "Runs":
        runs = Runs()
        for start, stop in sorted(spans):
            runs.add(start, stop)
        return runs

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(zip(self.edges[::2], self.edges[1::2], strict=True))

    @property
    def end(self) -> int:
        return self.edges[-1] if self.edges else 0

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def require_absent(self, start: int, stop: int) -> None:
        after = bisect_right(self.edges, start)
        if after % 2 or (after < len(self.edges) and self.edges[after] < stop):
            raise InputError(
                f"The rows overlap: row {start if after % 2 else self.edges[after]} is in the sketch already. "
                "Give each part the global index of its first row, with start=."
            )

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        # An odd position lies in a run or at its edge, and that run absorbs this end.
        self.edges[low:high] = [edge for edge, at in ((start, low), (stop, high)) if at % 2 == 0]


@dataclass(eq=False)
class SketchRows:
    """Pieces are never changed once added, so that merged sketches can share them."""

    width: int
    runs: Runs = field(default_factory=Runs)
    held: list[Piece] = field(default_factory=list)
    on_disk: list[Piece] = field(default_factory=list)
    held_bytes: int = 0

    @staticmethod
    def unpacked(packed: Any, spans: Iterable[tuple[int, int]]) -> "SketchRows":
        """Undo ``packed``, given the spans of the runs."""
        rows, at = SketchRows(packed.shape[1]), 0
        for start, stop in spans:
            low, at = at, at + stop - start
            values = packed[low:at] if isinstance(packed, np.ndarray) else PickedRows(packed, range(low, at))
            rows.add(Piece(slice(start, stop), slice(0, rows.width), values))
        return rows

    @property
    def paths(self) -> tuple[str, ...]:
        """The saved sketches that it reads from."""
        return paths_of(*(piece.values for piece in self.on_disk))

    def add(self, piece: Piece) -> None:
        self.runs.add(*bounds(piece.rows))
        if isinstance(piece.values, np.ndarray):
            self.held.append(piece)
            self.held_bytes += piece.values.nbytes + PIECE_BYTES
        else:
            self.on_disk.append(piece)

    def union(self, other: "SketchRows") -> "SketchRows":
        for span in other.runs.spans:
            self.runs.require_absent(*span)
        return SketchRows(
            self.width,
            Runs.of(self.runs.spans + other.runs.spans),
            self.held + other.held,
            self.on_disk + other.on_disk,
            self.held_bytes + other.held_bytes,
        )

    def panel(self, dtype: DType) -> Panel:
        """Return ``A S``, with zeros for the rows that were never added."""
        return Panel(self.held + self.on_disk, self.width, dtype)

    def packed(self, dtype: DType) -> Panel:
        """Return the rows that were added, in order and without the gaps between them."""
        return _packed(self.held + self.on_disk, self.runs, self.width, dtype)

    def spill(self, dtype: DType) -> None:
        """Move the pieces in memory to disk."""
        self.on_disk += _in_temporary_folder(self.held, self.width, dtype)
        self.held, self.held_bytes = [], 0

    def detach(self, dtype: DType) -> None:
        """Copy the pieces on disk, so that their files may be deleted."""
        self.on_disk = _in_temporary_folder(self.on_disk, self.width, dtype)


def shifted(positions: Positions, by: int) -> Positions:
    if isinstance(positions, slice):
        return slice(positions.start + by, positions.stop + by)
    return positions + by


def _in_temporary_folder(pieces: list[Piece], width: int, dtype: DType) -> list[Piece]:
    """Return copies in a folder that lasts as long as they do."""
    runs, folder = Runs.of(bounds(piece.rows) for piece in pieces), TemporaryFolder()
    record = Record(ARRAY_KIND, {}, {"AS": _packed(pieces, runs, width, dtype)})
    stored = StoredArray(save(record, f"{folder.path}/rows.zarr"), "AS", owner=folder)
    return SketchRows.unpacked(stored, runs.spans).on_disk


def _packed(pieces: list[Piece], runs: Runs, width: int, dtype: DType) -> Panel:
    starts = runs.edges[::2]
    gaps = [start - stop for start, stop in zip(starts, [0, *runs.edges[1::2]], strict=False)]
    shifts = list(itertools.accumulate(gaps))

    def moved(piece: Piece) -> Piece:
        run = bisect_right(starts, bounds(piece.rows)[0]) - 1
        return replace(piece, rows=shifted(piece.rows, -shifts[run]))

    return Panel(list(map(moved, pieces)), width, dtype)

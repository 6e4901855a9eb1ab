"""A tall, thin matrix that a pass produced piece by piece, in memory or on disk."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamsketch.core.accumulator import State
from streamsketch.core.block import Block
from streamsketch.core.checksum import checksum
from streamsketch.core.positions import Positions, bounds, count, overlap
from streamsketch.core.source import Box, Reader, Source
from streamsketch.linalg.arrays import Array, DType, spans


@dataclass(frozen=True)
class Shelf:
    """Where the pieces of one panel go: into the state while ``room`` lasts, then into files.

    A file is named after its block and its checksum, so a task that runs twice leaves each file valid.
    """

    room: int
    overflows: bool = False
    folder: str = ""
    filesystem: Any = field(default=None, repr=False)
    owner: Any = None  # keeps a temporary folder alive

    @staticmethod
    def sized(size: int, room: float) -> "Shelf":
        """Place a panel of ``size`` bytes, negative if unknown, given ``room`` bytes of memory."""
        if 0 <= size <= room:
            return Shelf(size)
        return Shelf(int(room) if size < 0 else 0, overflows=True)

    def put(self, state: State, block: Block, values: Array) -> None:
        """Add ``values``, which belong to the rows of ``block``, to the panel in ``state``."""
        name = _name(block.rows)
        with state.lock():
            if name in state:  # other columns of the same rows
                state[name] += values
                return
            if not isinstance(block.rows, slice):
                state[f"rows_{name}"] = block.rows
            free = self.room - values.nbytes
            if not self.overflows or (free >= 0 and sum(array.nbytes for array in state.values()) <= free):
                state[name] = values
                return
        values = np.ascontiguousarray(values)
        name = f"{name}_{_name(block.columns)}_{checksum(values)}"
        with state.lock():
            state[name] = np.empty(0, values.dtype)  # stands for the file
        self.filesystem.makedirs(self.folder, exist_ok=True)
        self.filesystem.pipe_file(f"{self.folder}/{name}", values.tobytes())

    def files(self, state: Mapping[str, Array]) -> list[str]:
        return [f"{self.folder}/{name}" for name, values in state.items() if not values.size]

    def panel(self, state: Mapping[str, Array], width: int, dtype: DType) -> "Panel":
        pieces = []
        for name, values in state.items():
            if name[0].isdigit():
                low, high, digest = name.split("_")[:3]
                rows = state.get(f"rows_{low}_{high}_{digest}", slice(int(low), int(high)))
                stored = values if values.size else _File(self, name, dtype, width)
                pieces.append(Piece(rows, slice(0, width), stored))
        return Panel(pieces, width, dtype)


def is_intact(file: Path) -> bool:
    """Say whether one of a shelf's files still holds what was put there."""
    return file.is_file() and file.name.endswith(f"_{checksum(np.fromfile(file, np.uint8))}")


def _name(positions: Positions) -> str:
    low, high = bounds(positions)
    return f"{low}_{high}_{0 if isinstance(positions, slice) else checksum(positions)}"


@dataclass(frozen=True)
class _File:
    shelf: Shelf
    name: str
    dtype: DType
    width: int

    def __getitem__(self, rows: Positions) -> Array:
        low, high = bounds(rows)
        stride = self.width * self.dtype.itemsize
        raw = self.shelf.filesystem.cat_file(
            f"{self.shelf.folder}/{self.name}", start=low * stride, end=high * stride
        )
        values = np.frombuffer(raw, self.dtype).reshape(high - low, self.width)
        return values if isinstance(rows, slice) else values[rows - low]


@dataclass(frozen=True, eq=False)
class Piece:
    rows: Positions
    columns: slice
    values: Any  # an array, or anything on disk whose rows can be sliced


class Panel(Source, Reader):
    """The sum of its pieces. It is a source too, so the engine does the arithmetic on it."""

    name = "a factor"
    is_costly_to_join = True

    def __init__(self, pieces: list[Piece], width: int, dtype: DType) -> None:
        self.pieces = sorted(pieces, key=lambda piece: bounds(piece.rows))
        self._spans = np.array([bounds(piece.rows) for piece in self.pieces], np.int64).reshape(-1, 2)
        self.shape = (int(self._spans.max(initial=0)), width)
        self.dtype = dtype
        self.in_memory = all(isinstance(piece.values, np.ndarray) for piece in pieces)

    @cached_property
    def chunks(self) -> tuple[tuple[int, ...], int]:  # type: ignore[override]
        """Follow the pieces, so that most boxes are read without a copy."""
        edges = np.unique(np.append(self._spans, 0))
        most = max(2**22 // self.shape[1], 1)
        lengths = (
            span.stop - span.start for length in np.diff(edges).tolist() for span in spans(length, most)
        )
        return tuple(lengths), self.shape[1]

    @property
    def nbytes(self) -> int:
        return sum(piece.values.nbytes for piece in self.pieces if isinstance(piece.values, np.ndarray))

    def beside(self, other: "Panel") -> "Panel":
        """Return the columns of both panels."""
        width = self.shape[1]
        moved = [
            replace(p, columns=slice(p.columns.start + width, p.columns.stop + width)) for p in other.pieces
        ]
        return Panel(self.pieces + moved, width + other.shape[1], self.dtype)

    def less(self, row: Array) -> "Panel":
        """Subtract ``row`` from every row of a panel whose pieces are in memory and do not overlap."""
        return Panel([replace(p, values=p.values - row) for p in self.pieces], self.shape[1], self.dtype)

    def __getitem__(self, index: Positions | Box) -> Array:
        if isinstance(index, tuple):
            return self[slice(*index[0].indices(self.shape[0])[:2])][(slice(None), *index[1:])]
        rows = index
        low, high = bounds(rows)
        shape = (count(rows), self.shape[1])
        near = np.flatnonzero((self._spans[:, 0] < high) & (self._spans[:, 1] > low))
        total = np.zeros(shape, self.dtype)
        for piece in (self.pieces[index] for index in near):
            here, there = overlap(rows, piece.rows)
            if count(here):
                values: Array = piece.values[there]
                if len(near) == 1 and values.shape == shape:
                    values.flags.writeable = False
                    return values
                total[here, piece.columns] += values
        return total

    def read(self, box: Box) -> Array:
        return self[box]

    def open(self) -> Reader:
        return self

    def fingerprint(self) -> str:
        return str(self.shape)

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return (1 if self.in_memory else 2) * super().reader_bytes(extents)

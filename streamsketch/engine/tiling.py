"""Cuts a matrix into boxes of whole chunks that fit the memory left for a pass."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsketch.core.accumulator import Accumulator
from streamsketch.core.matrix import UNKNOWN, Matrix
from streamsketch.core.positions import count
from streamsketch.core.sizes import MiB
from streamsketch.core.source import Box
from streamsketch.core.steps import NormalizeRows, Select
from streamsketch.linalg.arrays import Array

LARGEST_TILE = 256 * MiB
LONG_RUN = 2**17  # bytes; shorter ones cost more in requests than in reading
EFFICIENT_SIDE = 1000  # products with a block this thick run at full speed
TILES_PER_THREAD = 4  # so that no thread idles long at the end of a pass


@dataclass(frozen=True)
class Tiling:
    extents: tuple[int, ...]  # the longest side of a box on each axis of the source
    concurrency: int
    block_bytes: int  # what one thread needs


def is_mirrored(matrix: Matrix, accumulators: Sequence[Accumulator]) -> bool:
    """Say whether a pass reads only square boxes up to the diagonal, and uses each for its transpose too."""
    on_tiles = not any(a.whole_rows or a.first_band for a in accumulators)
    return matrix.source.symmetric and not matrix.steps and on_tiles


class Tiler:
    def __init__(self, matrix: Matrix, accumulators: Sequence[Accumulator], whole_rows: bool = False) -> None:
        self.matrix, self.accumulators, self.source = matrix, accumulators, matrix.source
        self.mirrored = is_mirrored(matrix, accumulators)
        self.lengths = tuple(2**40 if length == UNKNOWN else length for length in self.source.shape)
        # The axes that a box must span, and how much of each.
        needs_rows = whole_rows or any(accumulator.whole_rows for accumulator in accumulators)
        self.whole = {axis: self._selected_span(axis) for axis in matrix.column_axes if needs_rows}
        for step, flipped in matrix.steps:
            if isinstance(step, NormalizeRows):
                axes = matrix.row_axes if flipped else matrix.column_axes
                self.whole |= {axis: slice(0, self.lengths[axis]) for axis in axes}
        self.lengths = tuple(
            count(self.whole[axis]) if axis in self.whole else n for axis, n in enumerate(self.lengths)
        )
        self.smallest = tuple(
            length if axis in self.whole else min(length, chunk if isinstance(chunk, int) else max(chunk))
            for axis, (length, chunk) in enumerate(zip(self.lengths, self.source.chunks, strict=True))
        )

    def least_bytes(self) -> int:
        """Return the least memory in which the pass can run."""
        return sum(a.state_bytes() for a in self.accumulators) + self._block_bytes(self.smallest)

    def fit(self, room: float, threads: int) -> Tiling:
        """Double the smallest box while that pays, and while every thread still has room for one."""
        room -= sum(accumulator.state_bytes() for accumulator in self.accumulators)
        extents = self.smallest
        concurrency = int(max(1, min(threads, room // self._block_bytes(extents))))
        while larger := [e for e in self._doublings(extents) if self._block_bytes(e) * concurrency <= room]:
            is_short = self._run_bytes(extents) < LONG_RUN
            best = larger[0] if is_short else min(larger, key=self._temporary_bytes)
            if not self._pays(extents, best, threads):
                break
            extents = best
        return Tiling(extents, min(concurrency, self._count(extents)), self._block_bytes(extents))

    def boxes(self, extents: tuple[int, ...], rows: Sequence[slice] = ()) -> list[Box]:
        """Return the boxes that hold selected entries, in the order of storage: all, or those of ``rows``."""
        order = self._fastest_first()[::-1]
        grid = itertools.product(*(self._sides(axis, extents[axis], rows) for axis in order))
        boxes = [box[::-1] if self.source.column_major else box for box in grid]
        if self.mirrored:
            return [box for box in boxes if box[0].start >= box[1].start]
        selects = any(isinstance(step, Select) for step, _ in self.matrix.steps)
        return [box for box in boxes if self.matrix.needs(box)] if selects else boxes

    def _fastest_first(self) -> list[int]:
        axes = list(range(len(self.lengths)))
        return axes if self.source.column_major else axes[::-1]

    def _doublings(self, extents: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Return the box with twice the rows and the one with twice the columns, faster axis first."""
        short = [axis for axis in self._fastest_first() if extents[axis] < self.lengths[axis]]
        if self.mirrored and short:
            return [(min(extents[0] + self.smallest[0], self.lengths[0]),) * 2]
        first_of_side = {axis in self.matrix.row_axes: axis for axis in reversed(short)}
        return [
            (*extents[:axis], min(2 * extents[axis], self.lengths[axis]), *extents[axis + 1 :])
            for axis in short
            if axis in first_of_side.values()
        ]

    def _pays(self, extents: tuple[int, ...], larger: tuple[int, ...], threads: int) -> bool:
        size = self._data_bytes(extents)
        if self.source.is_costly_to_join:
            return size < MiB // 4
        if size < 2 * MiB:
            return True
        if size >= LARGEST_TILE or (threads > 1 and self._count(larger) < TILES_PER_THREAD * threads):
            return False
        target = 32 * MiB if self.source.remote else 0 if self.source.in_memory else 8 * MiB
        is_thin = min(self._block_shape(extents)) < EFFICIENT_SIDE
        # A block that has outgrown the cache must save much more.
        least_saving = 0.04 if size < 48 * MiB else 0.4
        return size < target or (is_thin and self._overhead(extents) - self._overhead(larger) > least_saving)

    def _count(self, extents: tuple[int, ...]) -> int:
        return math.prod(-(-length // extent) for length, extent in zip(self.lengths, extents, strict=True))

    def _overhead(self, extents: tuple[int, ...]) -> float:
        return self._temporary_bytes(extents) / max(self._data_bytes(extents), 1)

    def _data_bytes(self, extents: tuple[int, ...]) -> int:
        index = 0 if self.source.entries is None else 4
        return self.source.entries_in(extents) * (self.matrix.working_dtype.itemsize + index)

    def _block_shape(self, extents: tuple[int, ...]) -> tuple[int, int]:
        sides = zip((self.matrix.row_axes, self.matrix.column_axes), self.matrix.shape, strict=True)
        spans = ((math.prod(extents[axis] for axis in axes), length) for axes, length in sides)
        rows, columns = (span if length == UNKNOWN else min(span, length) for span, length in spans)
        return rows, columns

    def _run_bytes(self, extents: tuple[int, ...]) -> int:
        """Return the length of a block along the direction in which values are stored."""
        along_columns = self._fastest_first()[0] in self.matrix.column_axes
        return self._block_shape(extents)[along_columns] * self.source.dtype.itemsize

    def _temporary_bytes(self, extents: tuple[int, ...]) -> int:
        rows, columns = self._block_shape(extents)
        # Accumulators take turns, so their temporaries never coexist.
        return max((accumulator.block_bytes(rows, columns) for accumulator in self.accumulators), default=0)

    def _block_bytes(self, extents: tuple[int, ...]) -> int:
        source, steps = self.source, [step for step, _ in self.matrix.steps]
        if source.entries is not None:
            copies = 1 + min(len(steps), 2)
        else:
            converted = source.dtype != self.matrix.working_dtype or source.in_memory
            reordered = source.column_major or any(isinstance(step, Select) for step in steps)
            copies = converted + reordered
        data = source.reader_bytes(extents) + copies * self._data_bytes(extents)
        return max(data + self._temporary_bytes(extents), 1)

    def _sides(self, axis: int, extent: int, rows: Sequence[slice]) -> list[slice]:
        if axis in self.whole:
            return [self.whole[axis]]
        edges = self.source.edges(axis)
        if rows and axis in self.matrix.row_axes:
            runs = np.searchsorted(edges, [(span.start, span.stop) for span in rows])
            return [side for first, last in runs for side in _group(edges, extent, first, last)]
        sides = _group(edges, extent, 0, len(edges) - 1)
        needed = self._needed_chunks(axis, edges)
        if needed is not None:
            runs = np.flatnonzero(np.diff(needed, prepend=False, append=False)).reshape(-1, 2)
            # Skipping many short gaps would cost more in small blocks than it saves in reading.
            if len(runs) <= len(sides) + (1024 if needed.mean() < 0.5 else 1):
                return [side for first, last in runs for side in _group(edges, extent, first, last)]
        return sides

    def _selected_span(self, axis: int) -> slice:
        """Return the chunks from the first to the last that hold selected columns."""
        if self.matrix.kept_columns is None:
            return slice(0, self.lengths[axis])
        edges = self.source.edges(axis)
        needed = np.flatnonzero(np.asarray(self._needed_chunks(axis, edges)))
        return slice(int(edges[needed[0]]), int(edges[needed[-1] + 1]))

    def _needed_chunks(self, axis: int, edges: Array) -> Array | None:
        view = self.matrix if axis in self.matrix.column_axes else self.matrix.T
        if (kept := view.kept_columns) is None:
            return None
        shape = [self.source.shape[each] for each in view.column_axes]
        needed = np.zeros(len(edges) - 1, bool)
        along = np.unravel_index(kept, shape)[view.column_axes.index(axis)]
        needed[np.searchsorted(edges, along, "right") - 1] = True
        return needed


def _group(edges: Array, extent: int, first: int, last: int) -> list[slice]:
    """Join chunks ``first`` to ``last`` into sides of at most ``extent``."""
    sides = []
    while first < last:
        stop = min(max(int(np.searchsorted(edges, edges[first] + extent, "right")) - 1, first + 1), last)
        sides.append(slice(int(edges[first]), int(edges[stop])))
        first = stop
    return sides

"""Cuts a box into what has to be fetched: groups of chunks, and parts of those that are raw.

Small chunks are handled many at a time, since the interpreter would otherwise cost more than they do.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsketch.core.source import Box, box_shape
from streamsketch.linalg.arrays import Array, spans
from streamsketch.sources.codecs import Decoder
from streamsketch.sources.stores.base import Extent

SLAB_BYTES = 2**20  # the most that is read at once only to keep a part of it
_RUN_BYTES = 2**23  # longer ranges are split, so that a remote store serves them concurrently
_GAP_BYTES = 2**14  # reading over a gap this small is cheaper than another call

Index = tuple[int, ...]


class Group(NamedTuple):
    """A grid of neighbouring chunks, the part ``within`` of each of which goes to ``place`` in a box."""

    numbers: tuple[range, ...]
    within: Box
    place: Box

    def cells(self, values: Array) -> Array:
        """Return a view of the place, indexed by a chunk of the grid and then by a position in it."""
        sides = zip(map(len, self.numbers), box_shape(self.within), strict=True)
        split = values[self.place].reshape(tuple(itertools.chain(*sides)))
        return split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))


class Run(NamedTuple):
    """Chunks that follow one another both in a file and, from number ``first``, in their group."""

    first: int
    extent: Extent
    decoder: Decoder
    sizes: list[int]  # as stored; of no use for a single chunk


class Piece(NamedTuple):
    """Stored bytes that decode to arrays of ``shape``, whose parts ``within`` go to ``cells``."""

    chunks: Sequence[Index]
    runs: list[Run]  # without the chunks that are known to be absent
    shape: tuple[int, ...]
    within: Box
    cells: Array
    leading: bool  # holds its chunks' first values, so that an absent chunk is counted once

    @property
    def grid(self) -> tuple[int, ...]:
        return self.cells.shape[: -len(self.shape)]

    def wanted(self, decoded: Array) -> Array:
        return decoded[(slice(None),) * len(self.grid) + self.within]


def groups(box: Box, chunk_shape: tuple[int, ...], most: int) -> Iterator[Group]:
    """Cover ``box`` with groups of at most ``most`` chunks."""
    sides = []
    for side, length in zip(box[::-1], chunk_shape[::-1], strict=True):
        sides.append(list(_stretches(side, length, most)))
        most //= max((len(numbers) for numbers, _, _ in sides[-1]), default=1)
    return (Group(*zip(*stretches, strict=True)) for stretches in itertools.product(*sides[::-1]))


def _stretches(side: slice, length: int, most: int) -> Iterator[tuple[range, slice, slice]]:
    """Cut a side into stretches of whole chunks, and the partial chunks at its ends."""
    start = side.start
    while start < side.stop:
        number, offset = divmod(start, length)
        count = 1 if offset else min(max((side.stop - start) // length, 1), most)
        stop = min((number + count) * length, side.stop)
        within = slice(offset, offset + (stop - start) // count)
        yield range(number, number + count), within, slice(start - side.start, stop - side.start)
        start = stop


def runs(found: Sequence[tuple[Extent, Decoder] | None]) -> list[Run]:
    """Join the chunks that one read can fetch."""
    joined: list[Run] = []
    following = None
    for number, chunk in enumerate(found):
        if chunk:
            (key, start, size), decoder = chunk
            if (number, key, start) == following and decoder is joined[-1].decoder:
                joined[-1].sizes.append(size or 0)
            else:
                joined.append(Run(number, *chunk, [size or 0]))
            following = size and (number + 1, key, start + size)
    return [
        run._replace(extent=run.extent._replace(size=sum(run.sizes))) if len(run.sizes) > 1 else run
        for run in joined
    ]


def raw_parts(piece: Piece) -> Iterator[Piece]:
    """Split one raw chunk into ranges of bytes that hold little besides the wanted values."""
    (run,), shape, within = piece.runs, piece.shape, piece.within
    target = piece.cells[(0,) * len(shape)]
    wanted = box_shape(within)
    strides = [math.prod(shape[axis + 1 :]) * target.itemsize for axis in range(len(shape))]
    # A part is a range of `axis` with all of the later axes.
    axis, exact = len(shape) - 1, True
    while axis:
        gap = (shape[axis] - wanted[axis]) * strides[axis]
        still_exact = exact and not gap and target[(0,) * (axis - 1)].flags.c_contiguous
        if not still_exact and (gap > _GAP_BYTES or strides[axis - 1] > SLAB_BYTES):
            break
        axis, exact = axis - 1, still_exact
    parts = spans(wanted[axis], (_RUN_BYTES if exact else SLAB_BYTES) // strides[axis])
    origin = run.extent.start + sum(within[a].start * strides[a] for a in range(axis + 1))
    leading = piece.leading
    for index in np.ndindex(wanted[:axis]):
        line = origin + sum(i * stride for i, stride in zip(index, strides, strict=False))
        for part in parts:
            length = part.stop - part.start
            extent = Extent(run.extent.key, line + part.start * strides[axis], length * strides[axis])
            part_shape, kept = (length, *shape[axis + 1 :]), (slice(0, length), *within[axis + 1 :])
            one = [Run(0, extent, run.decoder, [0])]
            yield Piece(piece.chunks, one, part_shape, kept, target[(*index, part)], leading)
            leading = False

"""Cuts a box into what has to be fetched: parts of chunks, and parts of those that are raw."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsketch.core.source import Box, box_shape
from streamsketch.linalg.arrays import Array, spans
from streamsketch.sources.codecs import Decoder
from streamsketch.sources.stores.base import Extent

SLAB_BYTES = 2**20  # the most that is read at once only to keep a part of it
_RUN_BYTES = 2**23  # longer runs are split, so that a remote store serves them concurrently
_GAP_BYTES = 2**14  # reading over a gap this small is cheaper than another call

Index = tuple[int, ...]


class Piece(NamedTuple):
    """Stored bytes that decode to an array of ``shape``, whose part ``within`` goes to ``target``."""

    chunk: Index
    extent: Extent
    decoder: Decoder
    shape: tuple[int, ...]
    within: Box
    target: Array
    leading: bool  # holds its chunk's first value, so that an absent chunk is counted once


def overlaps(box: Box, chunk_shape: tuple[int, ...]) -> Iterator[tuple[Index, Box, Box]]:
    """Yield each chunk that ``box`` meets, with their common part in the chunk and in the box."""
    indices, in_chunk, in_box = [], [], []
    for side, length in zip(box, chunk_shape, strict=True):
        numbers = range(side.start // length, -(-side.stop // length) if side.stop > side.start else 0)
        bounds = [(max(side.start, n * length), min(side.stop, (n + 1) * length)) for n in numbers]
        indices.append(numbers)
        in_chunk.append([slice(low % length, low % length + high - low) for low, high in bounds])
        in_box.append([slice(low - side.start, high - side.start) for low, high in bounds])
    return zip(
        itertools.product(*indices), itertools.product(*in_chunk), itertools.product(*in_box), strict=True
    )


def runs(piece: Piece) -> Iterator[Piece]:
    """Split a raw piece into runs of bytes that hold little besides the wanted values."""
    shape, within, target = piece.shape, piece.within, piece.target
    wanted = box_shape(within)
    strides = [math.prod(shape[axis + 1 :]) * target.itemsize for axis in range(len(shape))]
    # A run is a range of `axis` with all of the later axes.
    axis, exact = len(shape) - 1, True
    while axis:
        gap = (shape[axis] - wanted[axis]) * strides[axis]
        still_exact = exact and not gap and target[(0,) * (axis - 1)].flags.c_contiguous
        if not still_exact and (gap > _GAP_BYTES or strides[axis - 1] > SLAB_BYTES):
            break
        axis, exact = axis - 1, still_exact
    parts = spans(wanted[axis], (_RUN_BYTES if exact else SLAB_BYTES) // strides[axis])
    origin = piece.extent.start + sum(within[a].start * strides[a] for a in range(axis + 1))
    leading = piece.leading
    for index in np.ndindex(wanted[:axis]):
        line = origin + sum(i * stride for i, stride in zip(index, strides, strict=False))
        for part in parts:
            length = part.stop - part.start
            extent = Extent(piece.extent.key, line + part.start * strides[axis], length * strides[axis])
            run_shape, kept = (length, *shape[axis + 1 :]), (slice(0, length), *within[axis + 1 :])
            yield Piece(piece.chunk, extent, piece.decoder, run_shape, kept, target[(*index, part)], leading)
            leading = False

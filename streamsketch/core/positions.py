"""Global positions of a block's rows or columns."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from streamsketch.linalg.arrays import Array

# Strictly increasing, and a slice with explicit bounds whenever there are no gaps.
Positions: TypeAlias = slice | Array


def as_array(positions: Positions) -> Array:
    return np.arange(positions.start, positions.stop) if isinstance(positions, slice) else positions


def compact(increasing: Array) -> Positions:
    if not len(increasing):
        return slice(0, 0)
    first, last = int(increasing[0]), int(increasing[-1])
    return slice(first, last + 1) if last - first + 1 == len(increasing) else increasing


def bounds(positions: Positions) -> tuple[int, int]:
    """Return the first position, and the one after the last."""
    if isinstance(positions, slice):
        return positions.start, positions.stop
    return int(positions[0]), int(positions[-1]) + 1


def count(positions: Positions) -> int:
    return int(positions.stop - positions.start) if isinstance(positions, slice) else len(positions)


def part(positions: Positions, local: slice) -> Positions:
    if isinstance(positions, slice):
        return slice(positions.start + local.start, positions.start + local.stop)
    return compact(positions[local])


def gaps(spans: Sequence[slice], length: int) -> tuple[slice, ...]:
    """Return the parts of ``range(length)`` that the ordered ``spans`` leave out."""
    ends = zip([0, *(span.stop for span in spans)], [*(span.start for span in spans), length], strict=True)
    return tuple(slice(start, stop) for start, stop in ends if start < stop)


def flatten(sides: list[slice], shape: list[int]) -> Positions:
    """Return the C-order positions of a box in an array of ``shape``."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first = sum(side.start * stride for side, stride in zip(sides, strides, strict=True))
    last = sum((side.stop - 1) * stride for side, stride in zip(sides, strides, strict=True))
    if last - first + 1 == math.prod(side.stop - side.start for side in sides):
        return slice(first, last + 1)
    grid = np.ix_(*(as_array(side) * stride for side, stride in zip(sides, strides, strict=True)))
    return np.ravel(sum(grid))


def overlap(first: Positions, second: Positions) -> tuple[Positions, Positions]:
    """Return where the positions common to both lie within each."""
    if isinstance(first, slice) and isinstance(second, slice):
        low = max(first.start, second.start)
        high = max(low, min(first.stop, second.stop))
        return slice(low - first.start, high - first.start), slice(low - second.start, high - second.start)
    _, left, right = np.intersect1d(as_array(first), as_array(second), True, return_indices=True)
    return compact(left), compact(right)

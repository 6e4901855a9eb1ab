"""Names and coordinates, as plain arrays that any result can store."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array


@dataclass(frozen=True)
class Coordinate:
    dims: tuple[str, ...]
    values: Array  # numbers or NumPy strings; times are CF-encoded, with their units in `attrs`
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON values


@dataclass(frozen=True)
class Labels:
    """What a source knows about its axes. ``dims`` is empty, or names every axis."""

    dims: tuple[str, ...] = ()
    coords: Mapping[str, Coordinate] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    """The rows or the columns of a matrix: the axes flattened into them, and those selected."""

    shape: tuple[int, ...]
    dims: tuple[str, ...] = ()
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    kept: Array | None = None  # flat positions in `shape`; None for all

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.kept is None else len(self.kept)

    def spread(self, values: Array, dims: tuple[str, ...] = ()) -> Array:
        """Broadcast ``values`` to every position, flat. With ``dims`` they line up by name."""
        if dims:
            values = values.transpose([dims.index(dim) for dim in self.dims if dim in dims])
            values = np.expand_dims(values, [axis for axis, dim in enumerate(self.dims) if dim not in dims])
        return np.broadcast_to(values, self.shape).ravel()

    def unflatten(self, values: Array, fill: float = np.nan) -> Array:
        """Give the last axis of ``values`` this side's shape, with ``fill`` where not selected."""
        leading = values.shape[:-1]
        if self.kept is not None:
            whole = np.full((*leading, math.prod(self.shape)), fill, values.dtype)
            whole[..., self.kept] = values
            values = whole
        return values.reshape(*leading, *self.shape)

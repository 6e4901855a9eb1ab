"""Lazy preprocessing: each step turns a block into a block."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from streamsketch.core.block import Block
from streamsketch.core.errors import InputError
from streamsketch.core.positions import Positions, bounds, compact, count
from streamsketch.linalg.arrays import Array


@dataclass(frozen=True, eq=False)
class Step(ABC):
    @abstractmethod
    def apply(self, block: Block) -> Block: ...


@dataclass(frozen=True, eq=False)
class Select(Step):
    """Keep these columns, in this order, repeats included."""

    kept: Array

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.kept, kind="stable")
        return order, self.kept[order]

    def locate(self, columns: Positions) -> tuple[Positions, Array]:
        """Return the new positions of the kept ``columns``, and where each is among ``columns``."""
        order, ascending = self._sorted
        within = slice(*np.searchsorted(ascending, bounds(columns)))
        targets, wanted = order[within], ascending[within]
        if isinstance(columns, slice):
            local = wanted - columns.start
        else:
            local = np.searchsorted(columns, wanted)
            found = columns[local] == wanted
            targets, local = targets[found], local[found]
        by_target = np.argsort(targets, kind="stable")
        return compact(targets[by_target]), local[by_target]

    def apply(self, block: Block) -> Block:
        columns, local = self.locate(block.columns)
        return block.take_columns(local, columns)


@dataclass(frozen=True, eq=False)
class Weight(Step):
    """Multiply each column by its weight."""

    weights: Array

    def apply(self, block: Block) -> Block:
        return block.scale_columns(self.weights[block.columns])


@dataclass(frozen=True, eq=False)
class NormalizeRows(Step):
    """Scale each row to sum to ``total``. Needs blocks of whole rows."""

    total: float

    def factors(self, sums: Array) -> Array:
        factors: Array = np.divide(self.total, sums, out=np.ones_like(sums), where=sums != 0)
        return factors

    def apply(self, block: Block) -> Block:
        return block.T.scale_columns(self.factors(block.row_sums())).T


@dataclass(frozen=True, eq=False)
class Log1p(Step):
    def apply(self, block: Block) -> Block:
        return block.log1p()


@dataclass(frozen=True, eq=False)
class Standardize(Step):
    """``(A − mean[groups]) * weights``. A column of weight zero becomes zero, whatever it holds."""

    mean: Array | None  # (groups, n)
    weights: Array  # (n,)
    groups: Array | None = None  # (m,), each row's index into `mean`
    fill: Array | float = 0.0  # what a NaN becomes: one value, or one per column

    def apply(self, block: Block) -> Block:
        mean = None if self.mean is None else self.mean[:, block.columns]
        fill = np.broadcast_to(self.fill, self.weights.shape)[block.columns]
        return block.standardize(mean, self.weights[block.columns], groups_of(block, self.groups), fill)


def groups_of(block: Block, groups: Array | None) -> Array:
    if groups is None:
        return np.zeros(count(block.rows), np.intp)
    if bounds(block.rows)[1] > len(groups):
        raise InputError(f"groups has {len(groups)} labels, but there are more rows. Give one label per row.")
    return groups[block.rows]


def parameters(step: Step) -> dict[str, Array]:
    """Return what defines a step, as arrays that can be stored."""
    values = {field.name: getattr(step, field.name) for field in fields(step)}
    return {name: np.atleast_1d(value) for name, value in values.items() if value is not None}


def digest(step: Step) -> str:
    values = b"".join(array.tobytes() for array in parameters(step).values())
    return f"{type(step).__name__} {hashlib.sha256(values).hexdigest()[:16]}"

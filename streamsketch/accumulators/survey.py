"""The first look at the data: its norm, its missing values, and its column statistics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import LEVEL_ROWS, Block, ColumnSums
from streamsketch.core.errors import InputError
from streamsketch.core.job import Treatment
from streamsketch.core.matrix import Matrix
from streamsketch.core.positions import Positions, as_array, bounds
from streamsketch.core.steps import Standardize, groups_of
from streamsketch.linalg import kernels
from streamsketch.linalg.arrays import Array, double, slabs

PILOT_ROWS = 64
SMALLEST_TOTAL = 1e-280  # squares below this have lost digits to underflow
CONSTANT_COLUMN = 1e-11  # a spread below this share of the squares is rounding


@dataclass(frozen=True, eq=False)
class Statistics:
    rows: int
    total: float  # the squared Frobenius norm, once treated
    masked: Array  # (n,), the columns that are left out
    step: Standardize | None  # the whole treatment, if it changes anything
    scale: Array | None = None  # (n,)
    drift: Array | None = None  # (groups, n): the means, less the shift that this pass subtracted
    surveyed: float = 0  # the squared norm of the blocks that later accumulators were handed
    filled: bool = False  # whether scattered NaN were read as that shift, not as the mean
    misfilled: float = 0  # the squared norm of the difference, once treated


class Survey(Accumulator):
    """Checks every entry, and hands later accumulators the block with NaN zeroed.

    For PCA it also subtracts a pilot mean, taken from the first rows of each group that it sees.
    The small remainder can be removed from any result afterwards, without cancellation.
    """

    def __init__(
        self, matrix: Matrix, treatment: Treatment, transposed: bool = False, in_place: bool = False
    ) -> None:
        """``transposed``: the pass runs on Aᵀ. ``in_place``: and treats each block of whole columns fully."""
        self.treatment, self.transposed, self.in_place = treatment, transposed, in_place
        self.whole_rows = in_place
        rows, self.columns = matrix.shape
        self.dtype = matrix.working_dtype
        self.counter = np.min_scalar_type(rows if rows >= 0 else 2**63)
        self.group_count = treatment.group_count
        self.by_column = treatment.centre or treatment.missing != "error"
        if treatment.centre:
            self.first_band = "columns" if transposed else "rows"

    def start(self) -> dict[str, Array]:
        n = self.columns
        state = {
            "rows": np.zeros(1, np.int64),
            "total": np.zeros(2),  # the sum of squares, and the blocks whose squares vanished
            "holes": np.zeros((self.group_count, n), self.counter),
            "last_hole": np.zeros(n, self.counter),
        }
        if self.by_column:
            state |= {"sums": np.zeros((self.group_count, n), double(self.dtype)), "squares": np.zeros(n)}
            state |= {"shift": np.zeros((self.group_count, n), self.dtype), "seen": np.zeros(n, bool)}
            state |= {"fixed": np.zeros((self.group_count, n), bool)}  # a shift that has been used stays
        return state

    def add(self, state: State, block: Block) -> Block:
        block = block.T if self.transposed else block
        total = np.nan if self.by_column else kernels.sum_of_squares(block.stored)
        if np.isfinite(total):
            self._refuse_scattered(state, block.columns, block.shape[0], 0)
        else:
            groups = groups_of(block, self.treatment.groups)
            block, found = block.survey(self._shift(state, block, groups), groups)
            total = found.squares.sum()
            self._record(state, block, found)
            if self.in_place and (step := self._summarize(*found[:3], block.shape[0], 0).step):
                block = block.standardize(step.mean, step.weights, groups, np.zeros(block.shape[1]))
        vanished = total < SMALLEST_TOTAL and block.stored.any()
        with state.lock():
            state["rows"][0] = max(state["rows"][0], bounds(block.rows)[1])
            state["total"] += total, vanished
        return block.T if self.transposed else block

    def inheritance(self, state: State) -> dict[str, Array]:
        if not self.by_column:
            return {}
        # Workers could not agree on pilots of their own, so they keep what the first band left.
        return {"shift": state["shift"], "seen": state["seen"], "fixed": state["fixed"] | state["seen"]}

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        for name, array in other.items():
            if name == "shift":
                np.copyto(state[name], array, where=other["seen"])
            elif name in ("rows", "last_hole", "seen", "fixed"):
                np.maximum(state[name], array, out=state[name])
            else:
                state[name] += array

    def finish(self, state: State) -> Statistics:
        rows, (total, vanished) = int(state["rows"][0]), state["total"]
        if not np.sqrt(total) < np.finfo(self.dtype).max / 4 or (vanished and total < SMALLEST_TOTAL):
            raise InputError(
                f"The entries are too {'large' if total > 1 else 'small'} to square and sum in {self.dtype}. "
                "Rescale them first, with open_matrix(source).weight(columns=factor)."
            )
        holes, groups = state["holes"], self.treatment.groups
        if self.treatment.centre and rows < 2:
            raise InputError(f"PCA needs at least two rows, but the matrix has {rows}.")
        if groups is not None and len(groups) != rows:
            raise InputError(f"groups has {len(groups)} labels for {rows} rows. Give one label per row.")
        self._refuse_scattered(state, slice(0, self.columns), rows, holes)
        if self.by_column:
            statistics = self._summarize(state["sums"], state["squares"], holes, rows, state["shift"])
            return replace(statistics, surveyed=statistics.total if self.in_place else total)
        masked = holes[0] > 0
        return Statistics(
            rows, total, masked, Standardize(None, ~masked) if masked.any() else None, surveyed=total
        )

    def state_bytes(self) -> int:
        per_column = (self.group_count + 1) * (self.counter.itemsize + 1)
        if self.by_column:  # the state, and the statistics made from it
            per_column += (5 * self.group_count + 4) * double(self.dtype).itemsize
        return self.columns * per_column

    def block_bytes(self, rows: int, columns: int) -> int:
        return 8 * rows + columns * (24 * self.group_count + 32)

    def _shift(self, state: State, block: Block, groups: Array) -> Array:
        """Return the pilot means of the block's columns, having fixed those that it is the first to need."""
        if not self.treatment.centre:
            return np.zeros((1, block.shape[1]), self.dtype)
        columns, present = block.columns, np.bincount(groups, minlength=self.group_count) > 0
        if (wanted := ~state["fixed"][:, columns] & present[:, None]).any():
            means, found = self._pilot(block, groups, wanted)
            with state.lock():
                shift, fixed = state["shift"][:, columns], state["fixed"][:, columns]
                if not block.sparse:  # for groups to come, another's mean is a better guess than zero
                    np.copyto(shift, means[groups[0]], where=~state["seen"][columns])
                np.copyto(shift, means, where=found & ~fixed)
                state["shift"][:, columns], state["fixed"][:, columns] = shift, fixed | found
                state["seen"][columns] = True
        current: Array = state["shift"][:, columns].copy()
        return current

    def _pilot(self, block: Block, groups: Array, wanted: Array) -> tuple[Array, Array]:
        """Return the ``wanted`` means of each group's first rows, and which of them are final."""
        means, found = np.zeros(wanted.shape, self.dtype), wanted.copy()
        for group in np.flatnonzero(wanted.any(axis=1)):
            rows = np.flatnonzero(groups == group)
            head = rows[: max(PILOT_ROWS // self.group_count, LEVEL_ROWS)]
            stored = block.dense(head[:1])[0] != 0 if block.sparse else True
            columns = np.flatnonzero(wanted[group] & stored)
            means[group, columns], counts = _finite_means(block, head, columns)
            if self.treatment.missing == "mean":  # a column that begins with a gap has its values later
                columns = columns[counts == 0]
                means[group, columns], counts = _finite_means(block, rows, columns)
                found[group, columns] = counts > 0
        if block.sparse:  # shifting any other column would fill it, and gain no digits
            enough = np.bincount(groups, minlength=self.group_count) >= LEVEL_ROWS
            means *= block.level_with(means, groups) & enough[:, None]
        return means, found

    def _record(self, state: State, block: Block, found: ColumnSums) -> None:
        if not np.isfinite(found.squares).all() and (place := block.first_where(np.isinf)):
            raise InputError(
                f"The matrix has an infinity at row {place[0]}, column {place[1]}. "
                "Mend the data, or leave that row or column out with open_matrix(source).select(...)."
            )
        with state.lock():
            if self.by_column:
                state["sums"][:, block.columns] += found.sums
                state["squares"][block.columns] += found.squares
            if len(holed := np.flatnonzero(found.holes.any(axis=0))):
                state["holes"][:, block.columns] += found.holes.astype(self.counter)
                state["last_hole"][as_array(block.columns)[holed]] = as_array(block.rows)[
                    found.last_hole[holed]
                ]
        self._refuse_scattered(state, block.columns, block.shape[0], found.holes)

    def _refuse_scattered(self, state: State, columns: Positions, rows: int, holes: Array | int) -> None:
        """Refuse a column with a NaN anywhere so far, and fewer ``holes`` than ``rows`` here."""
        if self.treatment.missing != "error":
            return
        with state.lock():
            so_far = state["holes"][:, columns]
            if not so_far.any():
                return
            mixed = so_far.any(axis=0) & (
                np.broadcast_to(holes, so_far.shape).sum(axis=0, dtype=self.counter) < rows
            )
            if mixed.any():
                column = as_array(columns)[mixed.argmax()]
                raise InputError(
                    f"The matrix has a NaN or fill value at row {state['last_hole'][column]}, column {column}, "
                    "but values elsewhere in that column. svd and pca can fill such gaps with the column mean "
                    '(missing="mean"), or leave those columns out (missing="drop").'
                )

    def _summarize(
        self, sums: Array, squares: Array, holes: Array, rows: int, shift: Array | int
    ) -> Statistics:
        treatment = self.treatment
        sizes = np.array([rows]) if treatment.groups is None else np.bincount(treatment.groups)
        valid = sizes[:, None] - holes.astype(np.int64)
        drift = sums / np.maximum(valid, 1)
        masked = holes.sum(axis=0) > 0 if treatment.missing == "drop" else valid.sum(axis=0) == 0
        filled = bool(holes[:, ~masked].any())
        gaps = (holes * np.abs(drift) ** 2).sum(axis=0)
        if not treatment.centre:
            total, step = (squares + gaps)[~masked].sum(), Standardize(None, ~masked, fill=drift[0])
            return Statistics(rows, total, masked, step, filled=filled, misfilled=gaps[~masked].sum())
        spread = squares - (valid * np.abs(drift) ** 2).sum(axis=0)
        varies = ~masked & (spread > CONSTANT_COLUMN * squares)
        scale = np.sqrt(np.where(varies, spread / max(rows - 1, 1), 1)) if treatment.scale else None
        weights = varies / (1 if scale is None else scale)
        step = Standardize(drift + shift, weights, treatment.groups)
        total, misfilled = float(spread @ weights**2), float(gaps @ weights**2)
        return Statistics(rows, total, masked, step, scale, drift, filled=filled, misfilled=misfilled)


def _finite_means(block: Block, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return the mean and the number of the finite entries of each of these columns, in these rows."""
    sums, counts = np.zeros(len(columns), double(block.dtype)), np.zeros(len(columns), np.int64)
    for slab in slabs(len(columns), len(rows)):
        values = block.entries(rows, columns[slab])
        valid = np.isfinite(values)
        sums[slab], counts[slab] = values.sum(axis=0, where=valid, dtype=sums.dtype), valid.sum(axis=0)
    return sums / np.maximum(counts, 1), counts

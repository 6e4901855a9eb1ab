"""Makes CSR and CSC arrays that compiled kernels can trust."""

from typing import Any

import numpy as np
import scipy.sparse

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.source import Box
from streamsketch.linalg.arrays import Array, DType, Sparse
from streamsketch.linalg.kernels import compiled


def corrupt(name: str, fact: str) -> InputError:
    return InputError(f"{name} is a corrupt sparse matrix: {fact}. Write it again from its origin.")


def index_dtype(*sizes: int) -> DType:
    return np.dtype(np.int32 if max(sizes) < 2**31 else np.int64)


def check_pointers(pointers: Array, entries: int, name: str) -> None:
    if pointers[0] < 0 or pointers[-1] > entries or (pointers[1:] < pointers[:-1]).any():
        raise corrupt(
            name, f"its indptr does not rise from 0 to at most its {entries} entries (32-bit overflow?)"
        )


def check_indices(indices: Array, width: int, name: str) -> None:
    # Seen as unsigned, a negative index is a huge one, so that one sweep finds both faults.
    if indices.size and indices.view(indices.dtype.str.replace("i", "u")).max() >= width:
        outside = indices[(indices < 0) | (indices >= width)][0]
        raise corrupt(name, f"it has the index {outside} on an axis of length {width}")


def rows_array(data: Array, indices: Array, pointers: Array, width: int, marks: Buffer) -> Sparse:
    """Return a CSR array without duplicates, sharing the checked arrays if it can."""
    # SciPy copies a view of a much larger array, so these are made to look like whole arrays.
    data, indices = (np.frombuffer(np.ascontiguousarray(a).data, a.dtype) for a in (data, indices))
    rows = scipy.sparse.csr_array((data, indices, pointers), shape=(len(pointers) - 1, width))
    frozen = rows.indices.view()
    frozen.flags.writeable = False  # one compiled version serves files and users' arrays
    if _has_duplicates(rows.indptr, frozen, marks.array((width,), np.int32)):
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def checked(block: Any, name: str) -> Sparse:
    """Return any SciPy sparse matrix as a CSR or CSC array that is safe to compute with."""
    if getattr(block, "format", "") == "csc":
        return checked(block.T, name).T
    block = block.tocsr() if scipy.sparse.issparse(block) else scipy.sparse.csr_array(block)
    check_pointers(block.indptr, len(block.data), name)
    check_indices(block.indices, block.shape[1], name)
    return rows_array(block.data, block.indices, block.indptr, block.shape[1], Buffer())


def join_blocks(grid: list[list[Sparse]], dtype: DType, within: Box | None = None) -> Sparse:
    """Join a grid of checked blocks, and keep the part ``within``."""
    if len(grid) == len(grid[0]) == 1:
        joined = grid[0][0]
    else:
        layout = grid[0][0].format
        joined = scipy.sparse.block_array(
            [[block.asformat(layout) for block in row] for row in grid], format=layout
        )
    if within is not None and within != tuple(slice(0, length) for length in joined.shape):
        joined = joined[within]
    return joined.astype(dtype, copy=False)


def most_entries(lengths: Array, counts: Array, extent: int) -> int:
    """Return the most entries in a run of chunks that is no longer than ``extent``, or in one chunk."""
    bounds, totals = (np.concatenate([[0], np.cumsum(values)]) for values in (lengths, counts))
    ends = np.searchsorted(bounds, bounds + extent, "right") - 1
    return int(max((totals[ends] - totals).max(), counts.max()))


@compiled
def _has_duplicates(pointers: Array, indices: Array, last_seen: Array) -> bool:
    cleared = False
    for line in range(len(pointers) - 1):
        run = indices[pointers[line] : pointers[line + 1]]
        descents = 0
        for i in range(len(run) - 1):
            descents += run[i + 1] <= run[i]
        if descents:
            if not cleared:
                last_seen[:] = -1
                cleared = True
            for index in run:
                if last_seen[np.uint64(index)] == line:
                    return True
                last_seen[np.uint64(index)] = line
    return False

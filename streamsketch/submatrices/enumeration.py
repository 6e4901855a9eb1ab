"""Every subset of a few indices, for the instances that are small enough to solve exactly."""

from collections.abc import Iterator

import numpy as np

from streamsketch.linalg.arrays import Array, slabs

_WORK = 2**25  # entries that an exact solution may compute


def affordable(count: int, width: int) -> bool:
    """Say whether ``width`` numbers can be computed for each subset of ``count`` indices."""
    return count < 64 and 2**count * width <= _WORK


def subsets(count: int, width: int) -> Iterator[Array]:
    """Yield all indicator vectors of length ``count`` as rows, in slabs that suit that ``width``."""
    for slab in slabs(2**count, width):
        codes = np.arange(slab.start, slab.stop)
        yield (codes[:, None] >> np.arange(count) & 1).astype(np.float64)

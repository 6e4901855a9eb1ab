"""Weighted sampling with replacement that does not depend on the order of the items."""

import numpy as np

from streamsketch.linalg.arrays import Array, slabs
from streamsketch.linalg.randomness import random_exponentials


def earliest_arrivals(
    key: int, indices: Array, weights: Array, count: int, deadline: float = np.inf
) -> tuple[Array, Array]:
    """Return the times of the first ``count`` arrivals before ``deadline``, and who made each.

    Item i arrives as a Poisson process of rate ``weights[i]``. The owners of the first arrivals
    are independent draws in proportion to weight, and two samples merge by keeping the earliest.
    """
    times, owners = np.zeros(0), np.zeros(0, np.int64)
    active = np.flatnonzero(weights > 0)
    clocks, drawn = np.zeros(len(active)), 0
    while len(active):
        draws = np.arange(drawn, 2 * drawn + 1)
        waits = clocks[:, None] + random_exponentials(key, indices[active], draws).cumsum(axis=1)
        with np.errstate(over="ignore"):
            arrivals = np.minimum(waits / weights[active, None], np.finfo(np.float64).max)
        early = arrivals < deadline
        times, owners = np.append(times, arrivals[early]), np.append(owners, active[early.nonzero()[0]])
        if len(times) >= count:
            first = np.argpartition(times, count - 1)[:count]
            times, owners, deadline = times[first], owners[first], times[first[-1]]
        racing = arrivals[:, -1] < deadline
        active, clocks, drawn = active[racing], waits[racing, -1], 2 * drawn + 1
    return times, owners


def draw_indices(key: int, weights: Array, count: int) -> Array:
    """Return the owners of the first ``count`` arrivals in order, with temporaries of a bounded size."""
    times, owners = np.zeros(0), np.zeros(0, np.int64)
    for slab in slabs(len(weights), 1):
        deadline = times[-1] if len(times) == count else np.inf
        new_times, local = earliest_arrivals(
            key, np.arange(slab.start, slab.stop), weights[slab], count, deadline
        )
        times, owners = np.append(times, new_times), np.append(owners, slab.start + local)
        first = np.argsort(times)[:count]
        times, owners = times[first], owners[first]
    return owners

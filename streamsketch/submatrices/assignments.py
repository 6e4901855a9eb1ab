"""MAX-2CSP in memory, dense or sparse: exact when small, by simulated annealing otherwise."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.linalg.kernels import compiled
from streamsketch.submatrices import enumeration

# Entry (i, j) of the matrix under (a, b) is earned when variable i is a and variable j is b.
Weights: TypeAlias = Mapping[tuple[int, int], Array | Sparse]

_RESTARTS = 4, 32  # the fewest, and the most that a small instance gets
_RESTART_UPDATES = 2 * 10**6  # what the starts of a small instance may spend together


def earned(weights: Weights, assignment: Array) -> float:
    return float(sum((assignment == a) @ (W @ (assignment == b)) for (a, b), W in weights.items()))


def best_assignment(weights: Weights, rng: np.random.Generator, sweeps: int = 1000) -> Array:
    """Return the best truth values found, in at most ``sweeps`` sweeps from each start."""
    J, h = _spin_form(weights)
    n = len(h)
    if enumeration.affordable(n, n):
        dense = J.toarray()
        slabs = (2 * X - 1 for X in enumeration.subsets(n, n))
        candidates = [S[((S @ dense / 2 + h) * S).sum(axis=1).argmax()] > 0 for S in slabs]
    else:
        # Spins freeze at about the typical field that random neighbours exert.
        scale = np.sqrt((J.data @ J.data) / n)
        temperatures = scale * np.linspace(1, 0.02, int(np.clip(4e8 / (J.nnz + n), 20, sweeps)))
        candidates = []
        for _ in range(np.clip(_RESTART_UPDATES // (len(temperatures) * (n + J.nnz // 10)), *_RESTARTS)):
            spins = rng.choice([-1.0, 1.0], n)
            _anneal(J.indptr, J.indices, J.data, J @ spins + h, spins, temperatures, rng)
            candidates.append(spins > 0)
    best: Array = max(candidates, key=lambda assignment: earned(weights, assignment))
    return best


def _spin_form(weights: Weights) -> tuple[Sparse, Array]:
    """Return J, symmetric with no diagonal, and h: spins s = ±1 earn (sᵀJs/2 + hᵀs)/4 and a constant."""
    from scipy import sparse

    couplings = sum((2 * a - 1) * (2 * b - 1) * W for (a, b), W in weights.items())
    h = sum((2 * a - 1) * W.sum(axis=1) + (2 * b - 1) * W.sum(axis=0) for (a, b), W in weights.items())
    J = sparse.csr_array(couplings)
    J = J - sparse.diags_array(J.diagonal())
    return (J + J.T).tocsr(), np.asarray(h)


@compiled
def _anneal(
    indptr: Array,
    indices: Array,
    data: Array,
    field: Array,
    spins: Array,
    temperatures: Array,
    rng: np.random.Generator,
) -> None:
    """Run one heat-bath sweep at each temperature, then flip spins until no flip gains.

    Metropolis would take every flip that costs nothing. On a chain or a grid, the sweep would then
    carry the faults along in step, and they would never meet and cancel.
    """
    # The limit on the last sweeps only guards against a cycle of rounding errors.
    for sweep in range(len(temperatures) + 100):
        temperature = temperatures[sweep] if sweep < len(temperatures) else 0.0
        flipped = False
        for i in range(len(spins)):
            if 2 * spins[i] * field[i] < temperature * rng.logistic():
                spins[i], flipped = -spins[i], True
                for entry in range(indptr[i], indptr[i + 1]):
                    field[indices[entry]] += 2 * spins[i] * data[entry]
        if temperature == 0 and not flipped:
            return

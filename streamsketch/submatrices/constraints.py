"""MAX-2CSP, and MAX-CUT as its special case."""

from collections.abc import Mapping
from typing import Any, TypeAlias, Unpack

import numpy as np

from streamsketch.accumulators.rows import BackProduct, Product
from streamsketch.core.errors import InputError
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Shelf
from streamsketch.engine.options import Options, opening_options
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.sources.opening import open_matrix
from streamsketch.submatrices import halving
from streamsketch.submatrices.assignments import Weights, best_assignment, earned
from streamsketch.submatrices.reading import Finite, in_double, load
from streamsketch.submatrices.results import CSPResult

Matrices: TypeAlias = Mapping[tuple[int, int], Matrix]

_PAIRS = {(0, 0), (0, 1), (1, 0), (1, 1)}
_SOLVER_COPIES = 8
_SAMPLE_SWEEPS = 100  # a dense sample has few deep optima, and is solved many times
_THRESHOLDS = 17


def max_2csp(
    constraints: Mapping[tuple[int, int], Any], *, sample: int | None = None, **options: Unpack[Options]
) -> CSPResult:
    """Choose truth values x to maximise the sum of ``constraints[x[i], x[j]][i, j]`` over all i and j.

    Takes one pass, and the weights must fit in memory. The answer is optimal for up to 20
    variables, and the best that annealing finds beyond. With ``sample=q``, only q random variables
    are solved in memory; two more passes extend their values to the rest, and add up what they earn.
    """
    if not (isinstance(constraints, Mapping) and constraints and set(constraints) <= _PAIRS):
        raise InputError(
            "constraints must map pairs of truth values to n x n weights, such as {(0, 1): W, (1, 1): V}."
        )
    return _solve(
        {(int(a), int(b)): W for (a, b), W in constraints.items()}, sample, options, symmetric=False
    )


def max_cut(weights: Any, *, sample: int | None = None, **options: Unpack[Options]) -> CSPResult:
    """Split a graph's vertices to maximise the weight between the two sides, as ``max_2csp`` does.

    ``weights`` is the symmetric adjacency matrix. Each edge counts once.
    """
    return _solve({(0, 1): weights}, sample, options, symmetric=True)


def _solve(
    constraints: Mapping[tuple[int, int], Any], sample: int | None, options: Options, symmetric: bool
) -> CSPResult:
    with Session(next(iter(constraints.values())), options) as session:
        matrices, rng = _open(session, constraints), session.rng("submatrix")
        fingerprints = [[*pair, matrix.source.fingerprint()] for pair, matrix in matrices.items()]
        session.resume({"sample": halving.checked(sample), "constraints": fingerprints})
        n = session.matrix.shape[0]
        chosen = None if sample is None or sample >= n else halving.draw(n, sample, rng)
        copies = _SOLVER_COPIES + len(matrices)
        weights = {pair: load(session, W, chosen, chosen, copies=copies) for pair, W in matrices.items()}
        if symmetric:
            _require_symmetry(weights[0, 1])
        if chosen is None:
            assignment = best_assignment(weights, rng)
            value = earned(weights, assignment)
            estimate, error = (None, None) if sample is None else (value, 0.0)
        else:
            estimate, error = _sampled_optimum(weights, len(chosen), n, rng)
            assignment, value = _extend(session, matrices, chosen, best_assignment(weights, rng), rng)
            estimate = max(estimate, value)
        result = CSPResult(value, session.report("max-2csp"), error, assignment=assignment, estimate=estimate)
        session.commit(result.record())
    return result


def _open(session: Session, constraints: Mapping[tuple[int, int], Any]) -> Matrices:
    given = opening_options(session.options)
    others = (open_matrix(source, **given) for source in list(constraints.values())[1:])
    matrices = dict(zip(constraints, map(in_double, [session.matrix, *others]), strict=True))
    n = session.matrix.shape[0]
    for pair, matrix in matrices.items():
        if matrix.shape != (n, n):
            raise InputError(
                f"The weights for {pair} are {matrix.shape[0]} x {matrix.shape[1]}. All must be square, "
                "with one row and one column for each variable."
            )
    return matrices


def _require_symmetry(W: Array | Sparse) -> None:
    if abs(W - W.T).max() > 1e-6 * abs(W).max():
        raise InputError(
            "max_cut needs symmetric weights. If each edge is stored once, pass W + W.T. "
            "For a directed cut, call max_2csp({(0, 1): W})."
        )


def _sampled_optimum(weights: Weights, q: int, n: int, rng: np.random.Generator) -> tuple[float, float]:
    from scipy.sparse import diags_array

    def rescaled(part: Array) -> float:
        # A variable is in the sample with one probability, and a pair with about its square.
        single, pair = n / len(part), n * (n - 1) / (len(part) * (len(part) - 1))
        parts = {key: W[part][:, part] for key, W in weights.items()}
        scaled = {key: pair * W + diags_array((single - pair) * W.diagonal()) for key, W in parts.items()}
        return earned(scaled, best_assignment(scaled, rng, _SAMPLE_SWEEPS))

    return halving.estimate(rescaled, q, n, rng)


def _extend(
    session: Session, matrices: Matrices, chosen: Array, truth: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return an assignment of all variables, and its value, from the ``truth`` of the ``chosen`` ones."""
    n = session.matrix.shape[0]
    sides = np.zeros((n, 2))
    sides[chosen, truth.astype(int)] = 1
    gain = np.zeros(n)  # of being true, against the sample alone
    for (a, b), W in matrices.items():
        as_row, as_column = Product(sides[:, [b]], Shelf(0)), BackProduct(sides[:, [a]], n)
        _, products, H = session.scan(W, Finite(), as_row, as_column)
        gain += (2 * a - 1) * products.Y[slice(0, n)][:, 0] + (2 * b - 1) * H[:, 0]
    # All variables share the sample's imbalance, so other thresholds than zero get their chance.
    places = np.argsort(np.lexsort((rng.random(n), -gain)))
    candidates = places[:, None] < np.append(np.linspace(0, n, _THRESHOLDS), np.sum(gain > 0))
    values = np.zeros(candidates.shape[1])
    for (a, b), W in matrices.items():
        (H,) = session.scan(W, BackProduct((candidates == a).astype(np.float64), n))
        values += H.sum(axis=0, where=candidates == b)
    return candidates[:, values.argmax()], float(values.max())

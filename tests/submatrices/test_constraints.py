import itertools

import numpy as np
import pytest
import scipy.io
from scipy import sparse

import streamsketch as ss

PAIRS = list(itertools.product((0, 1), repeat=2))


def value_of(constraints, x):
    x = np.asarray(x)
    return sum(W[np.ix_(x == a, x == b)].sum() for (a, b), W in constraints.items())


def brute_force(constraints, n):
    return max(value_of(constraints, x) for x in itertools.product((0, 1), repeat=n))


def planted_graph(rng, n, across, within):
    sides = np.arange(n) < n // 2
    edges = np.triu(rng.random((n, n)) < np.where(sides[:, None] == sides, within, across), 1)
    return (edges | edges.T).astype(np.uint8)


@pytest.mark.parametrize("n", [1, 2, 9])
@pytest.mark.parametrize("seed", range(4))
def test_small_instances_equal_brute_force(n, seed):
    rng = np.random.default_rng(seed)
    constraints = {pair: rng.standard_normal((n, n)) for pair in PAIRS[seed:]}
    result = ss.max_2csp(constraints)
    assert [result.value, value_of(constraints, result.assignment)] == pytest.approx(
        [brute_force(constraints, n)] * 2
    )


@pytest.mark.parametrize("seed", range(4))
def test_annealing_solves_independent_small_instances_together(seed):
    rng = np.random.default_rng(seed)
    pieces = [{pair: rng.standard_normal((6, 6)) for pair in PAIRS} for _ in range(6)]
    whole = {pair: sparse.block_diag([piece[pair] for piece in pieces], "csr") for pair in PAIRS}
    whole[0, 0] = whole[0, 0].toarray()
    assert ss.max_2csp(whole).value == pytest.approx(sum(brute_force(piece, 6) for piece in pieces))


@pytest.mark.parametrize("n", [3, 10, 31])
def test_each_edge_of_a_complete_graph_counts_once(n):
    assert ss.max_cut(np.ones((n, n))).value == (n // 2) * (n - n // 2)


def test_a_large_sparse_graph_is_never_dense(tmp_path):
    n = 20000
    path = sparse.diags_array([np.ones(n - 1)] * 2, offsets=(-1, 1))
    scipy.io.mmwrite(tmp_path / "path.mtx", path, symmetry="symmetric")
    result = ss.max_cut(tmp_path / "path.mtx", memory="64MiB")
    assert result.value == np.count_nonzero(np.diff(result.assignment)) > 0.95 * n


@pytest.mark.parametrize(("name", "best_known"), [("G1", 11624), ("G14", 3064)])
def test_the_g_set(real_data, name, best_known):
    i, j, weight = np.loadtxt(real_data / "maxcut" / f"{name}.txt", int, skiprows=1).T
    W = sparse.csr_array((weight, (i - 1, j - 1)), (800, 800))
    for seed in range(3):
        result = ss.max_cut(W + W.T, seed=seed)
        assert result.value == weight[result.assignment[i - 1] != result.assignment[j - 1]].sum()
        assert result.value >= 0.99 * best_known


@pytest.mark.parametrize(("across", "within"), [(0.8, 0.2), (0.55, 0.45), (0.5, 0.5)])
def test_a_sampled_cut_lands_within_its_error(across, within):
    W = planted_graph(np.random.default_rng(0), 600, across, within)
    best = ss.max_cut(W).value
    for seed in range(4):
        result = ss.max_cut(W, sample=100, seed=seed)
        assert abs(result.estimate - best) <= 3 * result.standard_error <= 0.25 * best
        assert result.value == value_of({(0, 1): W}, result.assignment) >= 0.9 * best
        assert result.report.passes == 3


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(3))
def test_a_sample_recovers_a_planted_assignment(container, seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(500) < 0.4
    constraints = {
        (a, b): (rng.random((500, 500)) < 0.1 + 0.5 * np.outer(truth == a, truth == b)).astype(float)
        for a, b in PAIRS[:3]
    }
    constraints[1, 1] = 0.1 + 0.5 * np.outer(truth, truth)
    result = ss.max_2csp({pair: container(W) for pair, W in constraints.items()}, sample=80, seed=seed)
    np.testing.assert_array_equal(result.assignment, truth)
    assert result.value == pytest.approx(value_of(constraints, truth))
    assert abs(result.estimate - result.value) <= 3 * result.standard_error


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({}, "pairs of truth values"),
        ({(0, 2): np.eye(3)}, "pairs of truth values"),
        (np.eye(3), "pairs of truth values"),
        ({(0, 1): np.ones((3, 4))}, "square"),
        ({(0, 1): np.eye(3), (1, 1): np.eye(4)}, r"\(1, 1\) are 4 x 4"),
        ({(0, 1): np.diag([1, np.inf])}, "Row 1, column 1"),
    ],
)
def test_bad_constraints_are_refused(constraints, message):
    with pytest.raises(ss.InputError, match=message):
        ss.max_2csp(constraints)


def test_a_directed_graph_is_refused():
    with pytest.raises(ss.InputError, match=r"W \+ W.T"):
        ss.max_cut(np.tri(5))

"""Each bound holds for the public functions, on known spectra, with flat and with coherent vectors."""

import numpy as np
import pytest

import streamsketch as ss
from streamsketch import bounds

N, K, SEEDS = 240, 6, range(4)
INDEX = np.arange(1, N + 1)
SPECTRA = {
    "polynomial": 1 / INDEX,
    "exponential": 0.9**INDEX,
    "flat": np.ones(N),
    "spiked": np.where(INDEX <= K, 1, 0.02),
}


@pytest.fixture(params=SPECTRA)
def s(request):
    return SPECTRA[request.param]


@pytest.fixture(params=["incoherent", "coherent"])
def A(request, s):
    """A PSD matrix with the spectrum ``s``."""
    rng = np.random.default_rng(0)
    Q = (
        np.linalg.qr(rng.standard_normal((N, N))).Q
        if request.param == "incoherent"
        else rng.permutation(np.eye(N))
    )
    return (Q * s) @ Q.T


def norm(X):
    return np.sqrt(np.linalg.eigvalsh(X @ X.T)[-1])


@pytest.mark.parametrize("size", [6 * K, 25 * K])
def test_the_range_finder(A, s, size):
    bases = [ss.sketch(A, size, seed=seed).range(K, oversample=0, power_iterations=15) for seed in SEEDS]
    errors = [norm(A - Q @ (Q.T @ A)) for Q in bases]
    bound = bounds.range_finder_error(s, K, size)
    assert np.mean(errors) <= bound
    if s[-1] < s[0]:  # on a flat spectrum every basis is optimal, which the tail term cannot know
        assert np.mean(errors) > bound / 2


@pytest.mark.parametrize("rank", [10, 15])
def test_generalized_nystrom(A, s, rank):
    for seed in SEEDS:
        U, values, Vt = ss.sketch(A, bounds.generalized_nystrom_size(N, rank), seed=seed).svd(2 * rank)
        assert norm(A - (U * values) @ Vt) <= bounds.generalized_nystrom_error(s, rank)


@pytest.mark.filterwarnings("ignore::streamsketch.AccuracyWarning")
@pytest.mark.parametrize("size", [6 * K, 25 * K])
def test_psd_nystrom(A, s, size):
    results = [ss.nystrom(A, K, passes=1, sketch_size=size, seed=seed) for seed in SEEDS]
    errors = [norm(A - (r.eigenvectors * r.eigenvalues) @ r.eigenvectors.T) for r in results]
    assert np.mean(errors) <= bounds.nystrom_error(s, K, size)


@pytest.mark.parametrize("epsilon", [0.6, 0.9])
def test_length_squared_rows(A, s, epsilon):
    count = bounds.row_sample_size(np.sum(s**2), epsilon)
    for seed in SEEDS:
        rows = ss.sample_rows(A, count, seed=seed).scaled
        V = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -K:]
        assert norm(A - A @ V @ V.T) <= bounds.row_sample_error(s, K, epsilon)


def test_rows_are_enough_to_meet_every_orthogonal_direction():
    count = bounds.row_sample_size(20, 0.9, delta=0.1)
    complete = [len(set(ss.sample_rows(np.eye(20), count, seed=seed).indices)) == 20 for seed in range(40)]
    assert np.mean(complete) >= 0.8


@pytest.mark.parametrize("q", [1, 16, 120])
def test_the_spectral_norm_of_random_rows(A, s, q):
    rng = np.random.default_rng(0)
    mean = np.mean([norm(A[rng.choice(N, q, replace=False)]) for _ in range(30)])
    bound = bounds.submatrix_spectral_norm(s[0], np.linalg.norm(A, axis=1), q)
    assert bound / 30 < mean <= bound


def test_the_cut_norm_of_a_random_principal_submatrix(A):
    rng, lengths = np.random.default_rng(0), np.linalg.norm(A, axis=1)
    off_diagonal = ss.cut_norm(A - np.diag(np.diag(A))).value
    norms = [
        ss.cut_norm(A[np.ix_(Q, Q)]).value for Q in (rng.choice(N, 10, replace=False) for _ in range(10))
    ]
    error = np.std(norms) / np.sqrt(len(norms))
    assert np.mean(norms) - 2 * error <= bounds.submatrix_cut_norm(
        off_diagonal, np.diag(A), lengths, lengths, 10
    )


@pytest.mark.parametrize("epsilon", [0.15, 0.22])
def test_the_sample_size_for_constraints(epsilon):
    rng = np.random.default_rng(0)
    W = (rng.random((N, N)) < 0.5) * (rng.random((N, 1)) < 0.6)
    constraints = {(0, 1): W, (1, 1): ~W}
    best = ss.max_2csp(constraints).value
    for seed in SEEDS:
        result = ss.max_2csp(constraints, sample=bounds.csp_sample_size(epsilon), seed=seed)
        assert abs(result.estimate - best) <= epsilon * N**2


def test_a_matrix_of_low_rank_is_recovered_exactly():
    assert bounds.range_finder_error([3, 2, 1], 3, 40) == bounds.generalized_nystrom_error([3, 2, 1], 3) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.range_finder_error([1, -1], 1, 8), "none negative"),
        (lambda: bounds.range_finder_error(1 / INDEX, 10, 20), "Raise sketch_size to 40"),
        (lambda: bounds.row_sample_size(5, 0), "epsilon"),
        (lambda: bounds.generalized_nystrom_size(100, 0), "rank"),
        (lambda: bounds.submatrix_spectral_norm(1, [1, 1], 3), "sample"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ss.InputError, match=message):
        call()

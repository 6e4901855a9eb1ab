import itertools

import numpy as np
import pytest
import zarr
from scipy import sparse

import streamsketch as ss

SEEDS = range(4)


def brute_cut_norm(A):
    rows, columns = (np.array(list(itertools.product((0, 1), repeat=side))) for side in A.shape)
    return np.abs(rows @ A @ columns.T).max()


def planted_block(rng, shape, noise):
    A = noise * rng.standard_normal(shape)
    A[np.ix_(rng.random(shape[0]) < 0.5, rng.random(shape[1]) < 0.4)] += 1
    return A


def block_sum(A, result):
    return abs(A[result.rows][:, result.columns].sum())


@pytest.mark.parametrize("shape", [(7, 9), (10, 4), (1, 6), (1, 1)])
@pytest.mark.parametrize("seed", SEEDS)
def test_small_cut_norms_are_exact(shape, seed):
    A = np.random.default_rng(seed).standard_normal(shape)
    result = ss.cut_norm(A)
    assert [result.value, result.upper, block_sum(A, result)] == pytest.approx([brute_cut_norm(A)] * 3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_relaxation_finds_and_bounds_a_known_cut_norm(container, seed):
    # Repeating each row and column multiplies the cut norm, and puts it beyond enumeration.
    small = np.random.default_rng(seed).standard_normal((9, 10))
    A, truth = np.kron(small, np.ones((5, 4))), 20 * brute_cut_norm(small)
    result = ss.cut_norm(container(A), seed=seed)
    assert [result.value, block_sum(A, result)] == pytest.approx([truth] * 2)
    assert truth <= result.upper * (1 + 1e-12) <= 1.2 * truth


def test_a_large_sparse_matrix_is_never_dense():
    A = sparse.random_array((20000, 30000), density=5e-5, rng=0, format="csr")
    A.data -= 0.5
    result = ss.cut_norm(A, memory="64MiB")
    assert result.value == pytest.approx(block_sum(A, result))
    assert 0.8 * result.upper < result.value <= result.upper


@pytest.mark.parametrize("sample", [None, 10])
@pytest.mark.parametrize("norm", [ss.cut_norm, ss.spectral_norm])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_norms_of_zero(norm, sample, container):
    assert norm(container(np.zeros((40, 30))), sample=sample).value == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_the_spectral_norm_matches_lapack(seed):
    rng = np.random.default_rng(seed)
    A = planted_block(rng, (300, 200), 1) + 1j * rng.standard_normal((300, 200))
    assert ss.spectral_norm(A).value == pytest.approx(np.linalg.norm(A, 2), rel=1e-3)
    whole = ss.spectral_norm(A, sample=1000)
    assert (whole.value, whole.standard_error) == pytest.approx((np.linalg.norm(A, 2), 0))


@pytest.mark.parametrize("shape", [(900, 700), (1500, 60)])
@pytest.mark.parametrize("noise", [0.3, 3, 100])
def test_sampled_norms_land_within_their_error(shape, noise):
    A = planted_block(np.random.default_rng(0), shape, noise)
    for norm, truth in ((ss.spectral_norm, np.linalg.norm(A, 2)), (ss.cut_norm, ss.cut_norm(A).value)):
        results = [norm(A, sample=150, seed=seed) for seed in range(6)]
        scores = np.array([(result.value - truth) / result.standard_error for result in results])
        assert np.abs(scores).max() < 3.5
        assert np.abs(scores).mean() < 1.5
        if noise < 1:
            assert max(result.standard_error for result in results) < 0.25 * truth


@pytest.mark.parametrize(("norm", "most"), [(ss.spectral_norm, 5 * 20), (ss.cut_norm, 5 * 5)])
def test_a_sample_reads_only_its_chunks(tmp_path, norm, most):
    A, path = np.random.default_rng(0).random((200, 200)), tmp_path / "a.zarr"
    zarr.create_array(path, data=A, chunks=(10, 10), compressors=None)
    result = norm(path, sample=5)
    assert 0 < result.report.bytes_read <= most * A[:10, :10].nbytes
    assert result.value == pytest.approx(norm(A, sample=5).value)


def test_a_checkpoint_is_resumed(tmp_path):
    A = sparse.random_array((60, 50), density=0.3, rng=0, format="csr")
    first, second = (ss.cut_norm(A, sample=20, checkpoint=tmp_path / "state") for _ in range(2))
    assert second.value == first.value
    with pytest.raises(ss.InputError, match="sample"):
        ss.cut_norm(A, sample=21, checkpoint=tmp_path / "state")


def test_a_missing_value_is_named_by_its_place_in_the_whole_matrix():
    A = np.ones((5, 9))
    A[3, 7] = np.nan
    with pytest.raises(ss.InputError, match="Row 3, column 7"):
        ss.cut_norm(A, sample=9)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (np.ones((9, 9)), {"sample": 0.5}, ss.InputError, "sample must be"),
        (np.ones((9, 9), complex), {}, ss.InputError, "complex"),
        (lambda: iter([np.ones((9, 9))]), {}, ss.InputError, "iterator"),
        (np.broadcast_to(1.0, (3000, 3000)), {"memory": "64MiB"}, ss.BudgetError, "sample="),
    ],
)
def test_refusals(source, options, error, message):
    with pytest.raises(error, match=message):
        ss.cut_norm(source, **options)

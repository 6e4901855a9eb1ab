"""The first pass ends early only when it may, and what it did not see is still found."""

import numpy as np
import pytest
import zarr

import streamsketch as ss
from streamsketch.core.job import Request
from streamsketch.linalg.randomness import stream_key
from streamsketch.methods import glance
from tests.matrices import assert_orthonormal, lapack_values, prescribed, relative_error

pytestmark = pytest.mark.usefixtures("glancing")

M, N, RANK = 12000, 300, 8
POLYDECAY = 1 / np.arange(1, N + 1)


@pytest.fixture(scope="module")
def A():
    return prescribed(M, N, POLYDECAY, centred=True)


def reads(result, A):
    return result.report.bytes_read / A.nbytes


def saved(tmp_path, A):
    np.save(tmp_path / "a.npy", A)
    return tmp_path / "a.npy"


def unseen_rows(source, seed, rank=RANK):
    """Return the rows that the first pass of an SVD may never read."""
    request = Request(ss.open_matrix(source), rank)
    bands = glance._embedding(request.matrix, ss.plan(source, rank).settings, stream_key(seed, "left")).bands
    return np.setdiff1d(np.arange(M), np.r_[bands])


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_rows_that_are_alike_are_mostly_read_once(tmp_path, function, wide, dtype):
    values = prescribed(M, N, POLYDECAY, dtype=dtype)
    values = (values.T if wide else values) + (function is ss.pca) * values.dtype.type(0.05)
    true, path = lapack_values(values, centred=function is ss.pca), saved(tmp_path, values)
    for seed in range(3):
        result = function(path, RANK, seed=seed)
        left, s, Vt = result.factors
        assert (result.report.method, result.report.passes) == ("sketch", 2)
        assert 1 < reads(result, values) <= 1.5
        assert relative_error(s, true) <= result.error.singular_values.max() <= 1e-2
        assert_orthonormal(Vt.T, 1e-5)
        if function is ss.pca:
            np.testing.assert_allclose(result.mean, values.mean(axis=0, dtype="complex128"), atol=1e-7)
            np.testing.assert_allclose(left, result.transform(path), atol=1e-5)
        elif wide:
            np.testing.assert_allclose(values @ Vt.conj().T, left * s, atol=1e-5)
        else:
            np.testing.assert_allclose(left.conj().T @ values, s[:, None] * Vt, atol=1e-5)


def test_chunks_taller_than_a_share_of_the_sketch(tmp_path, A):
    zarr.create_array(tmp_path / "a.zarr", data=A, chunks=(1100, 100), compressors=None)
    result = ss.pca(tmp_path / "a.zarr", RANK, memory="24MiB")
    assert reads(result, A) < 1.5
    assert relative_error(result.singular_values, POLYDECAY) < 1e-2


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_sorted_rows_get_their_whole_first_pass(tmp_path, function):
    rng = np.random.default_rng(0)
    values = np.vstack(
        [prescribed(M // 40, N, POLYDECAY[:60] ** 2, seed=seed) / (1 + seed) for seed in range(40)]
    )
    values += 1e-5 * rng.standard_normal(values.shape)
    for seed in range(3):
        result = function(saved(tmp_path, values), RANK, seed=seed, compute_u=False)
        assert result.report.passes == reads(result, values) == 2
        assert relative_error(result.factors[1], lapack_values(values, function is ss.pca)) < 1e-2


@pytest.mark.parametrize("size", [1.03, 1.3, 30, 1e12])
@pytest.mark.parametrize(("directions", "rows"), [(1, 1), (1, 2), (1, 200), (6, 1)])
def test_directions_that_only_unread_rows_have_are_found(tmp_path, A, size, directions, rows):
    """They have columns of their own, so that no product with the bands' vectors shows a trace of them."""
    for seed in range(3):
        values = np.hstack([A, np.zeros((M, directions))])
        where = np.random.default_rng(seed).choice(
            unseen_rows(saved(tmp_path, values), seed), (directions, rows), False
        )
        values[where] = 0
        values[where, N + np.arange(directions)[:, None]] = size * POLYDECAY[RANK - 1] / rows**0.5
        result = ss.svd(saved(tmp_path, values), RANK, seed=seed)
        assert relative_error(result.s, lapack_values(values)) < 1e-2


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_extreme_scales(tmp_path, A, factor):
    values = (A * factor).astype("float32")
    result = ss.pca(saved(tmp_path, values), RANK)
    assert reads(result, values) < 1.5
    assert relative_error(result.singular_values, POLYDECAY * factor) < 1e-2


def test_unread_rows_whose_squares_overflow(tmp_path, A):
    values = A.astype("float32")
    values[unseen_rows(saved(tmp_path, values), 0)[::500]] *= 1e30
    assert relative_error(ss.svd(saved(tmp_path, values), RANK).s, lapack_values(values)) < 1e-2


def test_a_pilot_mean_that_is_far_off(tmp_path, A):
    values = (A + 3).astype("float32")
    values[:64] += 1
    result = ss.pca(saved(tmp_path, values), RANK)
    assert relative_error(result.singular_values, lapack_values(values, centred=True)) < 1e-2


def test_missing_values_are_masked_or_located(tmp_path, A):
    values = A.copy()
    values[:, 7] = np.nan
    result = ss.pca(saved(tmp_path, values), RANK)
    assert reads(result, values) < 1.5
    assert np.isnan(result.components).any(axis=0).nonzero()[0].tolist() == [7]
    assert relative_error(result.singular_values, lapack_values(np.delete(A, 7, axis=1))) < 1e-2
    row = unseen_rows(tmp_path / "a.npy", 0)[-1]
    values[row, 9] = np.nan
    with pytest.raises(ss.InputError, match=f"row {row}, column 9"):
        ss.svd(saved(tmp_path, values), RANK)


@pytest.mark.parametrize("options", [{"passes": 2}, {"method": "sketch"}, {"sketch_size": 1000}])
def test_a_cap_or_a_choice_by_hand_gets_whole_passes(tmp_path, A, options):
    assert reads(ss.svd(saved(tmp_path, A), RANK, **options), A) == 2


@pytest.mark.parametrize("rank", [1, 3, RANK])
@pytest.mark.parametrize("size", [0.5, 0.8, 1.2])
def test_an_unread_event_along_a_mode_is_in_the_estimate(tmp_path, A, rank, size):
    """What it has outside the basis is too small to start again for, but far above the basis's last value."""
    Vt = np.linalg.svd(A, full_matrices=False)[2]
    event = size * POLYDECAY[rank - 1] * (Vt[rank - 1] + Vt[200:].sum(axis=0) / 10) / 40**0.5
    for seed in range(3):
        values = A.copy()
        values[unseen_rows(saved(tmp_path, A), seed, rank)[500:520]] += event
        result = ss.svd(saved(tmp_path, values), rank, seed=seed)
        assert relative_error(result.s, lapack_values(values)) <= result.error.singular_values.max() <= 1e-2

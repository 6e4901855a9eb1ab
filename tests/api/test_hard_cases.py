"""Inputs on which a first pass sees little of what matters, against float64 LAPACK."""

import numpy as np
import pytest
import scipy.sparse
import zarr

import streamsketch as ss
from tests.matrices import assert_orthonormal, lapack_values, prescribed, relative_error

by_method = pytest.mark.parametrize("method", ["auto", "sketch"])
by_shape = pytest.mark.parametrize("shape", [(300, 60), (60, 300)])


def signal(shape):
    A = prescribed(*shape, 1 / np.arange(1, 60), centred=True)
    return A / A.std()


def in_chunks(A, chunks):
    return zarr.create_array({}, data=A, chunks=chunks, compressors=None)


@by_method
@by_shape
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, lambda A: iter(np.array_split(A, 3))])
def test_groups_far_apart_keep_their_variance(method, shape, form):
    groups = np.arange(shape[0]) * 3 // shape[0]
    A = signal(shape) + 1e7 * (1 + groups[:, None])
    centred = np.vstack([A[groups == g] - A[groups == g].mean(axis=0) for g in range(3)])
    result = ss.pca(form(A), 3, groups=groups, method=method)
    assert relative_error(result.singular_values, lapack_values(centred)) < 1e-2
    assert result.total_variance == pytest.approx((centred**2).sum() / (shape[0] - 1), rel=1e-6)


@by_method
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_sparse_columns_with_large_means_do_not_cancel(method, form):
    A = signal((300, 60)) * (np.random.default_rng(0).random((300, 60)) < 0.2)
    A[:, :2] = 10 * signal((300, 60))[:, :2] + 5e6
    A = A.astype("float32")
    result = ss.pca(form(A), 3, method=method)
    assert relative_error(result.singular_values, lapack_values(A, centred=True)) < 1e-3
    scores = (A - A.mean(axis=0, dtype="float64")) @ result.components.T
    np.testing.assert_allclose(result.scores, scores, atol=1e-3)
    np.testing.assert_allclose(result.transform(form(A)), scores, atol=1e-3)


@by_method
def test_a_column_that_begins_with_a_gap_keeps_its_variance(method):
    A = signal((300, 60)) + 1e7
    A[:150, 0] = np.nan
    result = ss.pca(in_chunks(A, (100, 60)), 3, missing="mean", scale=True, method=method)
    assert result.scale[0] == pytest.approx(np.nanstd(A[:, 0]) * (150 / 299) ** 0.5, rel=1e-6)


@by_method
def test_rounding_in_the_mean_is_not_a_component(method):
    result = ss.pca(signal((60, 300)) + 1e6, 60, whiten=True, method=method)
    assert result.singular_values[-1] == 0
    assert not result.scores[:, -1].any()


@pytest.mark.parametrize("method", ["sketch", "sample"])
@pytest.mark.parametrize("shape", [(300, 60), (60, 300), (300, 12)])
def test_gaps_in_data_with_a_large_mean_hide_no_values(method, shape):
    rng = np.random.default_rng(0)
    A = np.where(rng.random(shape) < 0.1, np.nan, rng.standard_normal(shape) + 3e3).astype("float32")
    filled = np.where(np.isnan(A), np.nanmean(A, axis=0, dtype="float64"), A)
    result = ss.svd(A, 10, missing="mean", method=method)
    assert relative_error(result.s, lapack_values(filled)) < 1e-2
    assert result.error.frobenius < 1e-3


@pytest.mark.parametrize("s", [1 / np.arange(1, 201), 0.7 ** np.arange(200)])
@pytest.mark.parametrize("seed", range(2))
def test_rows_that_a_sample_misses_are_found(s, seed):
    result = ss.svd(np.eye(400, 200) * s, 40, method="sample", seed=seed)
    assert relative_error(result.s, s) < 1e-2


@pytest.mark.parametrize("seed", range(8))
def test_all_the_energy_of_a_spectrum_that_fades_into_rounding(seed):
    A = prescribed(100, 40, 10 ** (-np.arange(40) / 2), seed=seed)
    result = ss.svd(A * np.random.default_rng(seed).lognormal(0, 2, (100, 1)), energy=1.0)
    assert result.error.converged
    assert result.error.frobenius < 1e-6
    assert_orthonormal(result.U, 1e-8)


def test_single_precision_values_do_not_claim_more_digits_than_they_have():
    A = signal((300, 60)).astype("float32")
    with pytest.warns(ss.AccuracyWarning):
        result = ss.svd(A, 5, tol=1e-9)
    assert relative_error(result.s, lapack_values(A)) <= result.error.singular_values.min()


@by_method
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(200, 2), (3, 40)])
def test_the_first_of_tied_entries_is_positive(method, dtype, shape):
    rng, signs = np.random.default_rng(0), (-1) ** np.arange(shape[1])
    for _ in range(5):
        jitter = 1 + 3 * np.finfo(dtype).eps * rng.standard_normal(shape[1])
        A = np.outer(rng.standard_normal(shape[0]), signs * jitter).astype(dtype)
        U, s, Vt = ss.svd(A, 1, method=method)
        assert np.abs(Vt[0]).argmax() == 0
        np.testing.assert_allclose(Vt[0], signs / shape[1] ** 0.5, atol=1e-5)
        np.testing.assert_allclose(U * s @ Vt, A, atol=1e-4)

"""Centring, scaling, groups and missing values, against the same done in float64."""

import numpy as np
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streamsketch as ss
from tests.matrices import lapack_values, prescribed, relative_error

by_method = pytest.mark.parametrize("method", ["auto", "sketch"])


@by_method
@pytest.mark.parametrize("shape", [(2000, 20), (20, 2000)])
def test_a_large_mean_does_not_cancel(method, shape):
    s = 1999**0.5 * np.linspace(2, 0.1, 20)[:19]
    A = (prescribed(*shape, s, centred=True) + 101325).astype("float32")
    result = ss.pca(A, 3, method=method)
    np.testing.assert_allclose(result.explained_variance * (shape[0] - 1) / 1999, [4, 3.61, 3.24], rtol=1e-3)
    assert relative_error(result.singular_values, lapack_values(A, centred=True)) < 1e-5


@by_method
def test_null_components_are_not_whitened(method):
    A = prescribed(1000, 10, 10.0 ** -np.arange(10), centred=True)
    A[:, 9] = A[:, 8]
    result = ss.pca(A, 10, whiten=True, method=method)
    assert result.singular_values[9] == 0
    np.testing.assert_allclose(result.scores.std(axis=0, ddof=1), [1] * 9 + [0], atol=1e-4)


@by_method
def test_energy_on_uneven_blocks(method):
    blocks = np.split(prescribed(500, 30, [4, 2, 1, 1], centred=True), [1, 40, 40, 333])
    result = ss.pca(iter(blocks), energy=0.9, method=method)
    np.testing.assert_allclose(result.explained_variance_ratio, [16 / 22, 4 / 22])


@by_method
def test_a_one_row_last_chunk(method):
    A = prescribed(1001, 60, np.arange(20, 0, -1), centred=True)
    for source in (zarr.array(A, chunks=(100, 60)), iter([A[:1], A[1:1], A[1:]])):
        result = ss.pca(source, 20, method=method)
        np.testing.assert_allclose(result.singular_values, np.arange(20, 0, -1))
        assert result.scores.shape == (1001, 20)


@by_method
def test_bytes_do_not_overflow(method):
    A = np.tile(np.array([[0, 0], [254, 0], [0, 100], [254, 100]], "uint8"), (25000, 1))
    result = ss.pca(A, 2, method=method)
    np.testing.assert_allclose(result.mean, [127, 50])
    np.testing.assert_allclose(result.singular_values, [40160.9, 15811.4], rtol=1e-5)


@by_method
@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_infinity_is_located(method, function):
    A = prescribed(1000, 20, [3, 2, 1], centred=True)
    A[150, 7] = np.inf
    with pytest.raises(ss.InputError, match="row 150, column 7"):
        function(zarr.array(A, chunks=(100, 20)), 3, method=method)


@by_method
def test_masked_cells_are_left_out(method):
    field = np.random.default_rng(0).standard_normal((120, 6, 8), np.float32)
    field[:, 0:2, 5:8] = np.nan
    flat = field.reshape(120, 48)
    result = ss.svd(zarr.array(field, chunks=(12, 3, 4)), 5, method=method)
    assert relative_error(result.s, lapack_values(flat[:, ~np.isnan(flat[0])])) < 1e-2
    np.testing.assert_array_equal(np.isnan(result.Vt), np.isnan(flat[:5]))
    assert result.report.masked_columns == 6


@by_method
def test_scattered_gaps(method):
    A, rng = prescribed(300, 40, [30, 20, 10], centred=True) + 288, np.random.default_rng(0)
    A[rng.choice(300, 10), rng.choice(40, 10)] = np.nan
    with pytest.raises(ss.InputError, match=r"row \d+, column \d+") as caught:
        ss.pca(A, 3, method=method)
    words = str(caught.value).replace(",", "").split()
    assert np.isnan(A[int(words[words.index("row") + 1]), int(words[words.index("column") + 1])])
    mended = {"mean": np.where(np.isnan(A), np.nanmean(A, axis=0), A), "drop": A[:, ~np.isnan(A).any(axis=0)]}
    for missing, expected in mended.items():
        found = ss.pca(A, 3, missing=missing, method=method).singular_values
        assert relative_error(found, lapack_values(expected, centred=True)) < 1e-8


@by_method
def test_constant_columns_are_not_scaled_up(method):
    A = np.random.default_rng(0).standard_normal((200, 10), np.float32)
    A[:, 2], A[:, 5] = 0, 273.15
    result = ss.pca(A, 8, scale=True, method=method)
    assert np.isfinite(result.scores).all()
    np.testing.assert_allclose(result.components[:, [2, 5]], 0, atol=1e-6)
    assert result.explained_variance.sum() == pytest.approx(8, rel=1e-5)


def test_a_nan_weight_is_named():
    with np.errstate(invalid="ignore"):
        weights = np.sqrt(np.cos(np.deg2rad(np.linspace(-90, 90, 7, dtype="float32"))))
    with pytest.raises(ss.InputError, match="weight of column 0 is nan"):
        ss.open_matrix(np.ones((10, 7, 4), "float32")).weight(columns=weights[:, None])


def treated(A, centre, groups, scale, missing):
    """Return what should be decomposed, with zeros in the columns that are left out."""
    A = A.astype(np.result_type(A.dtype, float))
    A[:, np.isnan(A).any(axis=0) if missing == "drop" else np.isnan(A).all(axis=0)] = 0
    for label in np.unique(groups):
        rows, mean = groups == label, np.nanmean(A[groups == label], axis=0)
        A[rows] = np.where(np.isnan(A[rows]), mean, A[rows]) - centre * mean
    deviations = A.std(axis=0, ddof=1)
    return A / np.where(deviations > 0, deviations, 1) if scale else A


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_every_combination_of_options_matches_lapack(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    (m, n), dtype = pick((900, 70), (70, 900), (400, 380)), pick("float32", "float64", "complex128")
    A = prescribed(m, n, 30 / np.arange(1, 61), dtype=dtype, seed=seed) + rng.uniform(0, 2, n).astype(dtype)
    centre, missing = pick(True, True, False), pick("error", "error", "mean", "drop")
    scale, grouped = centre and pick(True, False), centre and pick(True, False)
    groups = rng.permutation(m) % (3 if grouped else 1)
    A[:, rng.choice(n, pick(0, 3))] = np.nan
    if missing != "error":
        A[rng.choice(m, 5), rng.choice(n, 5)] = np.nan
    chunks = rng.integers([m // 6, n // 6], [m, n]).tolist()
    store = pick(np.array, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array, None)
    source = store(A) if store else zarr.array(A, chunks=chunks)
    options = {
        "missing": missing,
        "method": pick("exact", "sketch", "sketch", "sample", "classic"),
        "seed": seed,
    }
    B = treated(A, centre, groups, scale, missing)
    if centre:
        result = ss.pca(source, 6, scale=scale, groups=groups if grouped else None, **options)
        left, s, right = result.factors
        np.testing.assert_allclose(left, B @ np.nan_to_num(right).conj().T, atol=2e-5 * s[0])
        assert result.total_variance == pytest.approx(np.linalg.norm(B) ** 2 / (m - 1), rel=1e-5)
    else:
        U, s, right = result = ss.svd(source, 6, **options)
        left = U * s
    assert relative_error(s, lapack_values(B)) < 1e-2
    residual = np.linalg.norm(B - left @ np.nan_to_num(right)) / np.linalg.norm(B)
    assert result.error.frobenius == pytest.approx(residual, rel=0.02)

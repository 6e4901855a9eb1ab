"""``transform``, ``inverse_transform`` and ``reconstruct``."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import streamsketch as ss
from tests.matrices import prescribed

S = np.array([5.0, 4, 3, 2, 1])
KEPT = np.r_[29:9:-1, 2, 2]
WEIGHTS = np.linspace(0.5, 2, 30)
# What a user writes, and the same in NumPy.
PREPROCESSING = {
    "none": (lambda M: M, lambda A: A),
    "cells": (
        lambda M: M.normalize_rows(100).log1p().select(columns=KEPT),
        lambda A: np.log1p(100 * A / A.sum(axis=1, keepdims=True))[:, KEPT],
    ),
    "weights": (
        lambda M: M.weight(columns=WEIGHTS).select(columns=KEPT).normalize_rows(1),
        lambda A: (B := (A * WEIGHTS)[:, KEPT]) / B.sum(axis=1, keepdims=True),
    ),
    "reversed": (lambda M: M.select(columns=slice(None, None, -1)), lambda A: A[:, ::-1]),
}


def counts(rows, seed):
    return np.random.default_rng(seed).poisson(np.linspace(0.3, 3, 30), (rows, 30)).astype(float)


def reloaded(result, path, **options):
    result.save(path)
    return ss.load(path, **options)


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
@pytest.mark.parametrize("name", PREPROCESSING)
def test_a_loaded_pca_prepares_new_rows_as_it_did_its_own(tmp_path, name, suffix):
    (lazy, eager), A, new = PREPROCESSING[name], counts(80, 0), counts(9, 1)
    result = reloaded(ss.pca(lazy(ss.open_matrix(A)), 4, scale=True, whiten=True), tmp_path / f"pca{suffix}")
    mean, scale = eager(A).mean(axis=0), eager(A).std(axis=0, ddof=1)
    projected = (eager(new) - mean) / scale @ result.components.T
    expected = projected / np.sqrt(result.explained_variance)
    for source in (new, sp.csr_array(new), sp.csc_array(new), iter(new), lazy(ss.open_matrix(new))):
        np.testing.assert_allclose(result.transform(source), expected, atol=1e-10)
    np.testing.assert_allclose(result.transform(A), result.scores, atol=1e-10)
    np.testing.assert_allclose(result.scores.std(axis=0, ddof=1), 1)
    np.testing.assert_allclose(
        result.inverse_transform(expected), projected @ result.components * scale + mean
    )
    np.testing.assert_array_equal(new, counts(9, 1))


@pytest.mark.parametrize("name", PREPROCESSING)
def test_a_loaded_svd_does_too(tmp_path, name):
    (lazy, eager), new = PREPROCESSING[name], counts(9, 1)
    result = reloaded(ss.svd(lazy(ss.open_matrix(counts(80, 0))), 4), tmp_path / "svd.h5")
    np.testing.assert_allclose(result.transform(new), eager(new) @ result.Vt.T, atol=1e-10)


def test_steps_tied_to_the_fitted_rows_are_not_applied_to_others():
    A, weights = counts(80, 0), np.linspace(1, 2, 40)
    fitted = ss.open_matrix(A).select(rows=slice(40)).weight(rows=weights).log1p()
    result = ss.pca(fitted, 3)
    np.testing.assert_allclose(result.transform(fitted), result.scores, atol=1e-10)
    np.testing.assert_allclose(
        result.transform(A), (np.log1p(A) - result.mean) @ result.components.T, atol=1e-10
    )


def test_a_normalisation_over_the_fitted_rows_is_not_silently_left_out(tmp_path):
    fitted = ss.open_matrix(counts(80, 0)).normalize_rows(1).T
    result = reloaded(ss.pca(fitted, 3), tmp_path / "pca.h5")
    np.testing.assert_allclose(result.transform(fitted), result.scores, atol=1e-10)
    with pytest.raises(ss.InputError, match="same steps"):
        result.transform(counts(80, 0).T)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(90, 20), (20, 90)])
def test_a_low_rank_matrix_comes_back(dtype, shape):
    A, atol = prescribed(*shape, S, dtype=dtype), 100 * np.finfo(dtype).eps
    svd, pca = ss.svd(A, 5), ss.pca(A + 2, 7, whiten=True)
    np.testing.assert_allclose(svd.reconstruct(), A, atol=atol, strict=True)
    np.testing.assert_allclose(svd.transform(A), svd.U * svd.s, atol=atol, strict=True)
    np.testing.assert_allclose(pca.reconstruct(), A + 2, atol=atol, strict=True)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(A + 2)), A + 2, atol=atol, strict=True)


@pytest.mark.parametrize("memory", [None, "1KiB"])
@pytest.mark.parametrize("rows", [slice(3, 9), slice(None, None, -7), [8, 2, 2, -1], np.arange(90) % 4 == 0])
def test_some_rows_are_reconstructed(tmp_path, rows, memory):
    groups = np.arange(90) % 3
    A = prescribed(90, 20, S)
    svd = reloaded(ss.svd(A, 5), tmp_path / "svd.h5", memory=memory)
    pca = reloaded(ss.pca(A + groups[:, None], 5, groups=groups), tmp_path / "pca.h5", memory=memory)
    np.testing.assert_allclose(svd.reconstruct(rows), A[rows], atol=1e-12)
    np.testing.assert_allclose(pca.reconstruct(rows), (A + groups[:, None])[rows], atol=1e-12)


def test_new_rows_lose_the_mean_of_their_own_group(tmp_path):
    labels = np.array(["may", "april", "june"])[np.arange(90) % 3]
    A = prescribed(90, 20, S) + (np.arange(90) % 3)[:, None]
    result = reloaded(ss.pca(A, 5, groups=labels), tmp_path / "pca.zarr")
    for source in (A[::3], sp.csr_array(A[::3]), iter(A[::3])):
        np.testing.assert_allclose(
            result.transform(source, groups=labels[::3]), result.scores[::3], atol=1e-12
        )
    np.testing.assert_allclose(result.transform(A), result.scores, atol=1e-12)
    np.testing.assert_allclose(result.inverse_transform(result.scores), A, atol=1e-12)
    np.testing.assert_allclose(
        result.inverse_transform(result.scores[4:6], groups=labels[4:6]), A[4:6], atol=1e-12
    )
    for call, message in [
        (lambda: result.transform(A[::-1]), "Pass groups="),
        (lambda: result.transform(ss.open_matrix(A).select(rows=slice(None, None, -1))), "Pass groups="),
        (lambda: result.inverse_transform(result.scores[:3]), "Pass groups="),
        (lambda: result.transform(A[:1], groups=["july"]), "'july'"),
        (lambda: result.transform(A[:3], groups=labels[:2]), "one label per row"),
        (lambda: result.transform(iter(A[:3]), groups=labels[:2]), "one label per row"),
        (lambda: result.transform(iter(A[:3]), groups=labels[:4]), "one label per row"),
        (lambda: ss.pca(A, 2).transform(A, groups=labels), "without groups"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            call()


@pytest.mark.parametrize("decompose", [ss.svd, ss.pca])
def test_masked_columns_are_ignored_and_come_back_as_nan(tmp_path, decompose):
    A = prescribed(90, 20, S)
    holed = np.where(np.isin(np.arange(20), [0, 7]), np.nan, A)
    result = reloaded(decompose(holed, 5), tmp_path / "result.zarr")
    np.testing.assert_allclose(result.reconstruct(), holed, atol=1e-12)
    np.testing.assert_allclose(result.transform(holed), result.transform(A), atol=1e-12, equal_nan=False)
    for rows, message in [(3, "row 3, column 4"), (slice(None), "Column 4")]:
        holed[rows, 4] = np.nan
        with pytest.raises(ss.InputError, match=message):
            result.transform(holed)


@pytest.mark.parametrize("decompose", [ss.svd, ss.pca])
def test_gaps_are_filled_with_the_fitted_means(tmp_path, decompose):
    A, new = counts(80, 0), counts(4, 1)
    A[5, 5] = new[1, 5] = new[2, 9] = np.nan
    result = reloaded(decompose(A, 3, missing="mean"), tmp_path / "result.h5")
    expected = result.transform(np.where(np.isnan(new), np.nanmean(A, axis=0), new))
    for source in (new, sp.csr_array(new)):
        np.testing.assert_allclose(result.transform(source), expected, atol=1e-12)


def test_a_large_mean_does_not_cancel_in_single_precision():
    A = (prescribed(500, 20, 20 * S, centred=True) + 101325).astype(np.float32)
    result = ss.pca(A, 3)
    expected = (A - A.mean(axis=0, dtype=float)) @ result.components.T
    np.testing.assert_allclose(result.transform(A), expected, atol=1e-5)


def field(lat=(10.1, 20.2, 30.3), lon=(10_000_001, 10_000_002, 10_000_003, 10_000_004)):
    values = np.random.default_rng(0).standard_normal((15, len(lat), len(lon)))
    return xr.DataArray(values, {"lat": np.array(lat), "lon": np.array(lon)}, ("time", "lat", "lon"))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: np.ones((2, 11)), "11 columns"),
        (lambda: iter(np.ones((2, 13))), "13 columns"),
        (lambda: np.ones((2, 4, 3)), "grid"),
        (lambda: field().transpose("time", "lon", "lat"), "grid"),
        (lambda: field(lat=(30.3, 20.2, 10.1)), "column 0 has lat 30.3"),
        (lambda: field(lon=(10_000_001, 10_000_003, 10_000_002, 10_000_004)), "column 1 has lon"),
        (lambda: field(lon=("a", "b", "c", "d")), "column 0 has lon 'a'"),
        (lambda: ss.open_matrix(field()).select(columns=slice(None, None, -1)), "other columns"),
        (lambda: ss.open_matrix(field()).log1p(), "preprocessed differently"),
    ],
)
def test_other_columns_are_refused_and_nothing_is_written(tmp_path, other, message):
    result = reloaded(ss.pca(field(), 2), tmp_path / "pca.h5")
    with pytest.raises(ss.InputError, match=message):
        result.transform(other(), out=tmp_path / "scores.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["pca.h5"]


def test_the_same_columns_are_accepted_in_other_forms():
    result = ss.pca(field(), 2)
    lined_up = ss.open_matrix(field().isel(lat=[2, 1, 0])).select(columns=np.r_[8:12, 4:8, 0:4])
    values = field().values
    for source in (
        field(np.float32([10.1, 20.2, 30.3])),
        values.reshape(15, 12),
        iter(values[:, None]),
        lined_up,
    ):
        np.testing.assert_allclose(result.transform(source), result.scores, atol=1e-12)


@pytest.mark.parametrize(
    "scores", [np.ones(2), np.ones((3, 3)), np.ones((0, 2)), [["a", "b"]], "scores.zarr"]
)
def test_scores_of_another_shape_are_refused(scores):
    with pytest.raises(ss.InputError, match="rows of 2 numbers"):
        ss.pca(counts(9, 0), 2).inverse_transform(scores)


def test_reconstruct_needs_the_left_factor_and_rows_that_exist():
    with pytest.raises(ss.InputError, match="compute_u"):
        ss.svd(counts(9, 0), 2, compute_u=False).reconstruct()
    with pytest.raises(ss.InputError, match="out of range"):
        ss.svd(counts(9, 0), 2).reconstruct([9])


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_large_outputs_are_streamed_to_disk(tmp_path, suffix):
    left, right = prescribed(100_000, 20, np.ones(20), dtype="float32"), prescribed(20, 160, np.arange(1, 21))
    A = left @ right.astype(np.float32) + 1
    result = reloaded(ss.pca(A, 20), tmp_path / f"pca{suffix}", memory="16MiB")
    for call in (result.reconstruct, lambda **options: result.transform(A, **options)):
        with pytest.raises(ss.BudgetError, match="Pass out="):
            call(memory="16MiB")
    tracemalloc.start()
    scores = result.transform(A, memory="20MiB", out=tmp_path / f"scores{suffix}")
    back = result.inverse_transform(scores, memory="20MiB", out=tmp_path / f"back{suffix}")
    most = result.reconstruct(slice(5, None), memory="20MiB", out=tmp_path / f"most{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nbytes / 2
    assert not any(array.in_memory for array in (result.scores, scores, back))
    assert np.abs(np.asarray(back) - A).max() < 1e-5
    np.testing.assert_allclose(most[-50:], A[-50:], atol=1e-5)
    np.testing.assert_allclose(ss.load(tmp_path / f"scores{suffix}")[::999], result.scores[::999], atol=1e-5)


def test_small_outputs_are_both_written_and_returned(tmp_path):
    A = prescribed(90, 20, S)
    result = ss.svd(A, 5)
    scores, matrix = result.transform(A, out=tmp_path / "s.zarr"), result.reconstruct(out=tmp_path / "m.zarr")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "s.zarr" / "scores"), scores)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "m.zarr" / "matrix"), matrix)
    with pytest.raises(ss.InputError, match="exists"):
        result.reconstruct(out=tmp_path / "m.zarr")


def test_an_output_never_replaces_factors_in_use(tmp_path):
    A, path = prescribed(90, 80, S), tmp_path / "svd.zarr"
    result = reloaded(ss.svd(A, 5), path, memory="1KiB")
    for call in (result.reconstruct, lambda **options: result.transform(A, **options)):
        with pytest.raises(ss.InputError, match="overwrite or lie inside the input"):
            call(out=path, overwrite=True)
    np.testing.assert_allclose(result.transform(A) @ np.asarray(result.Vt), A, atol=1e-12)


def test_a_checkpoint_of_one_model_does_not_serve_another(tmp_path):
    A = counts(80, 0)
    first, second = ss.svd(A, 2), ss.svd(counts(80, 1), 2)
    for _ in range(2):
        np.testing.assert_allclose(first.transform(A, checkpoint=tmp_path / "steps"), A @ first.Vt.T)
    with pytest.raises(ss.InputError, match="model"):
        second.transform(A, checkpoint=tmp_path / "steps")


def test_rows_on_disk_never_read_those_that_replaced_them(tmp_path):
    options = {"memory": "2MiB", "out": tmp_path / "rows.zarr", "overwrite": True}
    result = ss.svd(prescribed(50, 30, S), 3)
    result.reconstruct(**options)
    rows = ss.load(options["out"], memory=1000)
    ss.svd(prescribed(50, 30, 2 * S), 3).reconstruct(**options)
    with pytest.raises(ss.InputError, match="another result"):
        rows[0]


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_out_is_the_second_argument(tmp_path, function):
    result = function(A := prescribed(50, 30, S), 3)
    for method, first in ((result.transform, A), (result.reconstruct, slice(3))):
        method(first, tmp_path / "out.h5", overwrite=True)
        np.testing.assert_allclose(ss.load(tmp_path / "out.h5"), method(first))


def test_an_option_of_pca_plans_a_pca():
    A = prescribed(50, 30, S)
    assert ss.plan(A, 3, scale=True) == ss.plan(A, 3, of="pca", scale=True)

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse

import streamsketch as ss
from tests.matrices import lapack_values
from tests.sources.fields import cells
from tests.workflows.checks import METHODS, assert_same_modes

GENES = np.isin(np.arange(500), [5, *np.random.default_rng(0).permutation(np.arange(6, 500))[:199]])


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    path = tmp_path_factory.mktemp("counts") / "cells.h5ad"
    cells(3000, 500).write_h5ad(path)
    return path


def prepared(source, key=None):
    return ss.open_matrix(source, key).normalize_rows(1e4).log1p().select(columns=GENES)


@pytest.fixture(scope="module")
def standardized(counts):
    values = anndata.read_h5ad(counts).layers["dense"].astype(float)
    values = np.log1p(1e4 * values / np.maximum(values.sum(axis=1, keepdims=True), 1))[:, GENES]
    deviations = values.std(axis=0, ddof=1)
    return (values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


@pytest.mark.parametrize("key", ["X", "layers/by_gene", "layers/dense"])
@pytest.mark.parametrize("method", METHODS)
def test_normalized_selected_and_scaled_counts(counts, standardized, key, method):
    result = ss.pca(prepared(counts, key), 3, scale=True, method=method, tol=1e-3)
    np.testing.assert_allclose(result.singular_values, lapack_values(standardized)[:3], rtol=1e-3)
    np.testing.assert_allclose(result.scores, standardized @ result.components.T, atol=1e-3)
    np.testing.assert_allclose(result.transform(counts, key=key), result.scores, atol=1e-3)
    assert not result.components[:, 0].any()  # the empty gene


@pytest.mark.parametrize(("layout", "method"), [("csr", "auto"), ("csc", "sample"), ("csc", "classic")])
def test_a_sparse_matrix_that_could_never_be_dense(layout, method):
    random, length = np.random.default_rng(0), 50_000
    places = random.permutation(length)[:2000], random.permutation(length)[:2000]
    values = np.append([9, 7, 5], np.full(1997, 0.01)).astype("f4")
    matrix = scipy.sparse.coo_array((values, places), (length, length)).asformat(layout)
    result = ss.pca(matrix, 3, method=method, memory="256MiB")
    np.testing.assert_allclose(result.singular_values, [9, 7, 5], rtol=1e-3)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_input_to_the_other_functions(layout):
    counts = cells(200, 60).X.asformat(layout).astype(float)
    values = lapack_values(counts.toarray())
    np.testing.assert_allclose(ss.sketch(counts, 60).svd(2).s, values[:2], rtol=0.05)
    np.testing.assert_allclose(
        ss.nystrom((counts.T @ counts).asformat(layout), 2).eigenvalues, values[:2] ** 2, rtol=1e-2
    )
    np.testing.assert_allclose(ss.spectral_norm(counts).value, values[0], rtol=1e-2)
    sample = ss.sample_rows(counts, 20)
    np.testing.assert_array_equal(
        scipy.sparse.csr_array(sample.rows).toarray(), counts.toarray()[sample.indices]
    )


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([0, 1, 2] * 4, [0, 5, -2147483640, 12]), ([0, 1, 2] * 3 + [0, 1, 7], [0, 3, 6, 12])],
)
def test_corrupt_files_are_refused(indices, indptr):
    with h5py.File("a.h5ad", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (3, 5)})
        group.update({"data": np.ones(12), "indices": np.int32(indices), "indptr": np.int32(indptr)})
    with pytest.raises(ss.InputError, match="corrupt"):
        ss.pca("a.h5ad", 1)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_agrees_with_scanpy_on_a_10x_sample(real_data):
    import scanpy as sc

    path = real_data / "singlecell/10x_v3.h5"
    ours = sc.read_10x_h5(path)
    ours.var_names_make_unique()
    genes = np.asarray((ours.X > 0).sum(axis=0) >= 3).ravel()
    theirs = ours.copy()
    # In NumPy, since scanpy's own normalising and scaling take many seconds to compile.
    values = theirs.X.toarray().astype(float)
    values = np.log1p(1e4 * values / np.maximum(values.sum(axis=1, keepdims=True), 1))
    theirs.X = values / np.where(genes, values.std(axis=0, ddof=1), 1)
    sc.pp.pca(theirs, 50, mask_var=genes)

    matrix = ss.open_matrix(path).normalize_rows(1e4).log1p().select(columns=genes)
    ss.pca(matrix, 50, scale=True).write_anndata(ours)
    for name in ("variance", "variance_ratio"):
        np.testing.assert_allclose(ours.uns["pca"][name], theirs.uns["pca"][name], rtol=1e-4)
    assert ours.obsm["X_pca"].dtype == theirs.obsm["X_pca"].dtype
    assert_same_modes(ours.obsm["X_pca"].T, theirs.obsm["X_pca"].T, 1e-3)
    assert_same_modes(ours.varm["PCs"].T, theirs.varm["PCs"].T, 1e-3)

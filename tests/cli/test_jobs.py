"""The single-cell, climate and simulation jobs, each as one command."""

import anndata
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import streamsketch as ss
from tests.matrices import lapack_values, prescribed
from tests.sources.fields import cells, field


def logged(counts):
    totals = counts.sum(axis=1, keepdims=True, dtype="f8")
    return np.log1p(1e4 * counts / np.where(totals, totals, 1))


def test_single_cell(shell):
    (adata := cells()).write_h5ad("c.h5ad")
    text = shell.text(
        "pca c.h5ad -k 3 --normalize 1e4 --log1p --columns var/variable --write-anndata c.h5ad --columns 1: --scale"
    )
    assert "added to" in text
    genes = adata.var["variable"].to_numpy() & (np.arange(12) > 0)
    X = logged(adata.X.toarray())[:, genes]
    X = (X - X.mean(axis=0)) / np.where(X.std(axis=0), X.std(axis=0, ddof=1), 1)
    written = anndata.read_h5ad("c.h5ad")
    assert_allclose(written.uns["pca"]["variance"], lapack_values(X)[:3] ** 2 / 39, rtol=1e-4)
    assert_allclose(written.obsm["X_pca"], X @ written.varm["PCs"][genes], atol=1e-4)


def test_cells_chosen_and_grouped_by_their_annotations(shell):
    (adata := cells()).write_h5ad("c.h5ad")
    X = adata.X.toarray().astype("f8")
    facts = shell.json("svd c.h5ad --key layers/by_gene -k 2 --rows obs/batch=ä")
    assert_allclose(facts["singular_values"], lapack_values(X[1::2])[:2], rtol=1e-4)
    facts = shell.json("pca c.h5ad -k 2 --rows 10: --groups obs/batch")
    centred = np.vstack([part - part.mean(axis=0) for part in (X[10::2], X[11::2])])
    assert_allclose(facts["singular_values"], lapack_values(centred)[:2], rtol=1e-4)


def test_climate(shell):
    sst = field()
    for year, part in sst.groupby("time.year"):
        part.to_netcdf(f"sst{year}.nc")
    facts = shell.json(
        "pca sst*.nc -k 3 --latitude-weights lat --groups time.month --columns lon=0:240 -o m.zarr"
    )
    region = sst.sel(lon=slice(0, 240)).astype("f8")
    anomalies = region.groupby("time.month") - region.groupby("time.month").mean()
    X = (anomalies * np.sqrt(np.cos(np.deg2rad(sst.lat)))).values.reshape(24, -1)
    assert_allclose(facts["singular_values"], lapack_values(X[:, ~np.isnan(X[0])])[:3], rtol=1e-4)
    shell.text("transform m.zarr sst*.nc --rows time.year=2001 --groups time.month -o t.zarr")
    assert_allclose(ss.load("t.zarr"), ss.load("m.zarr").scores[12:], rtol=1e-4, atol=1e-3)
    assert "--groups" in shell.refusal("transform m.zarr sst2001.nc -o u.zarr")
    assert shell.json("svd sst*.nc -k 1 --row-dims time,lon --columns lat=0:")["shape"] == [144, 3]


def test_snapshots(shell):
    A = prescribed(12, 30, np.array([4.0, 2, 1, 1]))
    for step, row in enumerate(A):
        np.save(f"step{step}.npy", row.reshape(5, 6))
    outcome = shell.run("svd step*.npy --row-dims 0 --energy 0.9 -o modes.zarr")
    U, s, Vt = ss.load("modes.zarr")
    assert (outcome.err, len(s)) == ("", 2)
    assert_allclose(U * s, A @ Vt.T, atol=1e-12)
    as_a_shell_would = sorted(f"step{step}.npy" for step in range(12))
    outcome = shell.run("svd --row-dims 0 -k 2 -o unquoted.zarr", *as_a_shell_would)
    assert "step2.npy before step10.npy" in outcome.err
    assert_allclose(ss.load("unquoted.zarr").U, U, atol=1e-12)
    shell.run("svd --row-dims 0 -k 2 -o kept.zarr --keep-order", *as_a_shell_would)
    assert_allclose(ss.load("kept.zarr").U, U[sorted(range(12), key=str)], atol=1e-12)
    shell.run("svd --row-dims 0 -k 2 -o backwards.zarr", *(f"step{11 - step}.npy" for step in range(12)))
    assert_allclose(ss.load("backwards.zarr").U, U[::-1], atol=1e-12)


def test_genes_by_cells(shell):
    counts = cells().X
    scipy.io.mmwrite("matrix.mtx", counts.T)
    shell.text("pca matrix.mtx --transpose --normalize 1e4 --log1p -k 2 -o m.zarr")
    result = ss.load("m.zarr")
    assert_allclose(
        result.singular_values, lapack_values(logged(counts.toarray()), centred=True)[:2], rtol=1e-4
    )
    shell.text("transform m.zarr matrix.mtx --transpose -o t.zarr")
    assert_allclose(ss.load("t.zarr"), result.scores, atol=1e-6)


def test_times_with_decimals_are_not_put_in_a_wrong_order(shell):
    for time in (0.25, 0.5, 0.75):
        np.save(f"t{time}.npy", np.full(3, time))
    assert "t0.25.npy comes first" in shell.refusal("svd t*.npy -k 1")
    for month in range(1, 13):
        np.save(f"m2000.{month}.npy", np.full(3, month))
    assert (np.diff(ss.svd("m*.npy", 1).U[:, 0]) > 0).all()


def test_missing_values(shell, A):
    A[7, 3] = np.nan
    np.save("a.npy", A)
    assert "--missing mean" in shell.refusal("pca a.npy -k 2")
    facts = shell.json("pca a.npy -k 2 --missing drop")
    assert_allclose(facts["singular_values"], lapack_values(np.delete(A, 3, axis=1), centred=True)[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("c.h5ad --rows var/variable", "runs along var"),
        ("c.h5ad --rows obs/batch", "--rows obs/batch=b"),
        ("c.h5ad --rows obs/batch=b,c", "It has: b, ä"),
        ("c.h5ad --groups obs/typo", "It has: batch"),
        ("c.h5ad --rows 5:5", "empty"),
        ("c.h5ad --normalize 0", "positive"),
        ("c.h5ad --write-anndata typo.h5ad", "does not exist"),
        ("c.h5ad --write-anndata c.h5ad --no-scores", "needs the scores"),
        ("c.h5ad --write-anndata f.nc --out r.zarr", "AnnData"),
        ("f.nc --latitude-weights lon", "not a latitude"),
        ("f.nc --latitude-weights latitude", "lat"),
        ("f.nc --groups lat", "runs along lat"),
        ("f.nc --rows time=2000-01:2001-01", "time.year"),
        ("f.nc --rows time=2000:2001", "time.year"),
    ],
)
def test_mistakes_in_preprocessing(shell, options, message, tmp_path):
    cells().write_h5ad("c.h5ad")
    field().to_netcdf("f.nc")
    assert message in shell.refusal(f"pca -k 2 {options}")
    assert not (tmp_path / "r.zarr").exists()

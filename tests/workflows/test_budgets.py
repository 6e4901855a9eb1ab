"""Each job on data several times its budget, in a process of its own."""

import sys

import anndata
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

import streamsketch as ss
from tests.matrices import orthonormal
from tests.workflows.checks import MiB, memory_used

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

BUDGET, LIBRARIES = 64 * MiB, 200 * MiB


def test_single_cell():
    """The same 1000 cells, 40 times over: 320 MB as stored, and 800 MB if it were dense."""
    counts = scipy.sparse.random_array((1000, 5000), density=0.2, format="csr", dtype="f4", rng=0)
    counts.data[counts.indices < 500] *= np.repeat(
        np.arange(1000) % 2 * 9 + 1, counts[:, :500].count_nonzero(1)
    )
    anndata.AnnData(scipy.sparse.vstack([counts] * 40)).write_h5ad("cells.h5ad")
    used = memory_used(f"""
        counts = ss.open_matrix("cells.h5ad").normalize_rows(1e4).log1p().select(columns=slice(1000))
        ss.pca(counts, 1, scale=True, memory={BUDGET}, out="pcs.zarr")
    """)
    assert used < BUDGET + LIBRARIES
    ss.load("pcs.zarr").write_anndata("cells.h5ad")
    scores = anndata.read_h5ad("cells.h5ad", backed="r").obsm["X_pca"][:, 0]
    assert abs(np.corrcoef(scores, np.arange(40_000) % 2)[0, 1]) > 0.9


def test_climate():
    """One year of packed values, 36 times over: 450 MB once it is decoded."""
    random = np.random.default_rng(0)
    values = (orthonormal(random, 12, 2, centred=True) * [900, 600]) @ orthonormal(random, 360 * 720, 2).T
    year = xr.DataArray(values.reshape(12, 360, 720), dims=("time", "lat", "lon"), name="sst")
    year[:, :50, :50] = np.nan
    packing = {"dtype": "i2", "scale_factor": np.float32(1e-3), "_FillValue": -32768}
    year.to_netcdf(
        "year.nc", encoding={"sst": {**packing, "zlib": True, "complevel": 1, "chunksizes": (1, 360, 720)}}
    )
    used = memory_used(f"""
        field = ss.open_matrix(["year.nc"] * 36).weight(columns=np.full((360, 1), 0.1))
        ss.pca(field, 2, memory={2 * BUDGET}, out="eofs.zarr")
    """)
    assert used < 2 * BUDGET + LIBRARIES
    np.testing.assert_allclose(ss.load("eofs.zarr").singular_values, [540, 360], rtol=1e-2)


def test_snapshots_whose_modes_do_not_fit():
    """Step i is a multiple of the indicator of every 40th cell, so the 36 modes take 275 MiB."""
    for step in range(40):
        snapshot = np.zeros((50_000, 40), "f4")
        snapshot[:, step] = 100 - step if step < 36 else 1e-3
        np.save(f"step{step}.npy", snapshot)
    with pytest.raises(ss.BudgetError, match="out="):
        ss.svd("step*.npy", 36, row_dims=0, memory=BUDGET)
    used = memory_used(f"""
        result = ss.svd("step*.npy", energy=0.999, row_dims=0, memory={BUDGET}, out="modes.zarr")
        assert not isinstance(result.Vt, np.ndarray)
    """)
    assert used < BUDGET + LIBRARIES
    result = ss.load("modes.zarr", memory=BUDGET)
    np.testing.assert_allclose(result.s, np.arange(100, 64, -1) * 50_000**0.5, rtol=1e-4)
    np.testing.assert_allclose(result.Vt[:, -40:] * 50_000**0.5, np.eye(36, 40), atol=1e-3)

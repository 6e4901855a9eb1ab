"""Small labelled inputs."""

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from tests.sources.reading import numbers


def field(calendar="standard"):
    """Two years of monthly values, with land in one corner."""
    values = numbers((24, 5, 6))
    values[:, :2, :2] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=24, freq="MS", calendar=calendar),
        "lat": ("lat", np.linspace(-60, 60, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst")


def cells(count=40, genes=12):
    """Counts with an empty cell and an empty gene."""
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(0.6, 1, (count, 3)) @ random.gamma(0.3, 1, (3, genes))).astype("f4")
    counts[3], counts[:, 5] = 0, 0
    obs = pd.DataFrame(
        {"batch": pd.Categorical(["b", "ä"] * (count // 2))}, [f"cell{i}" for i in range(count)]
    )
    var = pd.DataFrame({"variable": np.arange(genes) % 5 < 2}, [f"gene{i}" for i in range(genes)])
    layers = {"by_gene": scipy.sparse.csc_matrix(counts), "dense": counts}
    return anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, var, layers=layers)


def write_zarr(adata, path, zarr_format):
    # Before 0.14, anndata had a setting of its own.
    own = {"zarr_write_format": zarr_format} if hasattr(anndata.settings, "zarr_write_format") else {}
    with zarr.config.set({"default_zarr_format": zarr_format}), anndata.settings.override(**own):
        adata.write_zarr(path)
    assert zarr.open_group(path, mode="r").metadata.zarr_format == zarr_format

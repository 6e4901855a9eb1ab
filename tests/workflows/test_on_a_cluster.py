"""Worker processes open each kind of file themselves, and give the answer of the threads."""

import numpy as np
import scipy.io
from distributed import Client, LocalCluster

import streamsketch as ss
from tests.sources.fields import cells, field
from tests.sources.reading import numbers


def test_the_three_jobs():
    cells(400, 60).write_h5ad("cells.h5ad")
    for step in range(4):
        packing = {"dtype": "i2", "scale_factor": 0.01 * (step + 1), "_FillValue": -1, "zlib": True}
        field()[6 * step : 6 * step + 6].to_netcdf(f"sst{step}.nc", encoding={"sst": packing})
        scipy.io.savemat(f"step{step}.mat", {"u": numbers((30, 20), seed=step)})
    counts = ss.open_matrix("cells.h5ad").normalize_rows(1e4).log1p().select(slice(300), slice(40))
    climate = ss.open_matrix("sst*.nc").weight(columns=field()["lat"] + 90)
    jobs = [
        lambda **options: ss.pca(counts, 3, scale=True, **options),
        lambda **options: ss.pca(climate, 3, groups=field()["time.month"], **options),
        lambda **options: ss.svd("step*.mat", energy=0.9, row_dims=0, **options),
    ]
    settings = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        for job in jobs:
            for there, here in zip(job(client=client).factors, job().factors, strict=True):
                np.testing.assert_allclose(there, here, atol=1e-3 * np.nanmax(np.abs(here)))

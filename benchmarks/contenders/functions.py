"""The public functions that the other suites do not time."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.contenders.cluster import client_for
from benchmarks.contenders.ours import warm_up
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch

_SAMPLE = 300
_VERTICES = 2000


def each(job: Job) -> list[dict]:
    """Time each call once. Those that return singular values get their true error."""
    import streamsketch as ss

    source, k, rows = job.data.source(), job.rank, []
    edges = np.triu(np.random.default_rng(0).random((_VERTICES, _VERTICES)) < 0.5, 1)
    warm_up()
    ss.max_cut(np.ones((30, 30)))  # loads its kernel

    def time(label: str, function, *arguments, **options):
        with Stopwatch() as watch:
            result = function(*arguments, **options)
        row = watch.row(label=label)
        if hasattr(result, "s"):
            row["error"] = job.error(result.s)
        rows.append(row)
        return result

    with tempfile.TemporaryDirectory(dir=job.data.folder) as name, client_for(job) as client:
        folder, shared = Path(name), {"memory": f"{job.memory}MiB", "client": client, "progress": False}
        if client is not None:
            client.run(warm_up)
        time("plan", ss.plan, source, k, **shared)
        result = time("svd", ss.svd, source, k, **shared)
        time('svd, method="sample"', ss.svd, source, k, method="sample", **shared)
        time("transform", result.transform, source, **shared)
        time("reconstruct, to Zarr", result.reconstruct, out=folder / "product.zarr", **shared)
        time("save", result.save, folder / "result.zarr")
        time("load", ss.load, folder / "result.zarr")
        sketch = time(f"sketch, size {20 * k}", ss.sketch, source, 20 * k, **shared)
        time("Sketch.range", sketch.range, k)
        time("Sketch.svd", sketch.svd, k)
        time(f"sample_rows, {_SAMPLE} rows", ss.sample_rows, source, _SAMPLE, **shared)
        time("spectral_norm", ss.spectral_norm, source, **shared)
        for norm in (ss.spectral_norm, ss.cut_norm):
            time(f"{norm.__name__}, sample={_SAMPLE}", norm, source, sample=_SAMPLE, **shared)
        time(f"max_cut, {_VERTICES} vertices, dense", ss.max_cut, edges | edges.T, **shared)
    return rows

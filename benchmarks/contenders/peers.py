"""The other libraries. Each returns all its factors, and is given float32 where the input allows."""

import os
import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from benchmarks.contenders.cluster import client_for
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch

CORES = len(os.sched_getaffinity(0))
CHUNK_MIB = 64


@contextmanager
def _threads(threads: int):
    """Give dask this many threads, and BLAS the cores that are left for each."""
    import dask
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    with dask.config.set(num_workers=threads), threadpool_limits(max(1, CORES // threads)):
        yield


def _dask_array(job: Job, mebibytes: int, grow: str):
    import dask.array as da
    import hdf5plugin  # noqa: F401

    A = da.from_array(job.data.open(), job.data.tile(mebibytes, grow), name=False)
    return A.astype(np.result_type(A.dtype, np.float32))


def svd_compressed(
    job: Job, threads: int = CORES, mebibytes: int = CHUNK_MIB, grow: str = "rows", **settings
) -> dict:
    import dask.array as da

    A = _dask_array(job, mebibytes, grow)
    with client_for(job), _threads(threads), Stopwatch() as watch:
        _, s, _ = da.compute(*da.linalg.svd_compressed(A, job.rank, seed=0, **settings))
    return watch.row(job, s)


def dask_svd(job: Job, threads: int = CORES, mebibytes: int = 16) -> dict:
    import dask.array as da

    m, n = job.data.shape
    A = _dask_array(job, mebibytes, "rows" if m >= n else "columns")
    with client_for(job), _threads(threads), Stopwatch() as watch:
        U, s, Vt = da.linalg.svd(A)
        _, s, _ = da.compute(U[:, : job.rank], s, Vt[: job.rank])
    return watch.row(job, s)


def randomized_svd(job: Job, preloaded: bool = False) -> dict:
    from sklearn.utils.extmath import randomized_svd

    job.data.open()
    A = job.data.load() if preloaded else None
    with Stopwatch() as watch:
        _, s, _ = randomized_svd(job.data.load() if A is None else A, job.rank, random_state=0)
    return watch.row(job, s)


def lapack(job: Job) -> dict:
    A = job.data.load()
    with Stopwatch() as watch:
        s = np.linalg.svd(A, full_matrices=False).S
    return watch.row(job, s)


def incremental_pca(job: Job) -> dict:
    """Fit only, without the second read that scores would take. Its error is against the centred spectrum."""
    from sklearn.decomposition import IncrementalPCA

    array, model = job.data.open(), IncrementalPCA(job.rank, copy=False)
    step = job.data.tile(16, "rows")[0]
    with Stopwatch() as watch:
        for start in range(0, job.data.shape[0], step):
            model.partial_fit(array[start : start + step].astype(np.float32, copy=False))
    return watch.row(replace(job, centred=True), model.singular_values_)


def scanpy(job: Job, lazy: bool) -> dict:
    """PCA with scores: by ``covariance_eigh`` on dask, or by ARPACK on a matrix loaded beforehand."""
    import anndata
    import h5py
    import scanpy as sc

    def fit(cells) -> np.ndarray:
        sc.pp.pca(cells, job.rank, svd_solver="covariance_eigh" if lazy else "arpack")
        np.asarray(cells.obsm["X_pca"])
        return np.sqrt(cells.uns["pca"]["variance"] * (cells.n_obs - 1))

    if lazy:
        chunks = (5000, job.data.shape[1])
        cells = anndata.AnnData(anndata.experimental.read_elem_lazy(h5py.File(job.data.path)["X"], chunks))
    else:
        cells = anndata.read_h5ad(job.data.path)
    with _threads(CORES if lazy else 1):
        fit(cells[:200].copy())  # compiles its kernels
        with Stopwatch() as watch:
            s = fit(cells)
    return watch.row(job, s)


def xeofs(job: Job, threads: int = CORES, lazy: bool = False, **settings) -> dict:
    import xeofs as xe

    warnings.simplefilter("ignore")  # about the size of its own dask chunks
    field = job.data.open()
    model = xe.single.EOF(job.rank, use_coslat=True, compute=not lazy, random_state=0, solver_kwargs=settings)
    with _threads(threads), Stopwatch() as watch:
        model.fit(field, "time")
        if lazy:
            model.compute()
        s = model.singular_values().values
    return watch.row(job, s)

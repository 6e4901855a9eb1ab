"""The jobs that streamsketch is made for, beside the tools that people use for them today."""

from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.contenders import floor, object_store, on_paper, ours, peers
from benchmarks.inputs.catalogue import FASHION, POLYDECAY_HDF5, POLYDECAY_ZARR, XLMR
from benchmarks.inputs.dense import Synthetic
from benchmarks.inputs.fields import Climate, Counts
from benchmarks.job import Job
from benchmarks.results import OURS
from streamsketch.api.decompositions import TOL

ZARR = Job("polydecay, Zarr, rank 40, 1 GiB, error 1e-3", POLYDECAY_ZARR, 40, tol=1e-3, repeat_seconds=6)
HDF5 = Job("polydecay, HDF5, rank 40, 1 GiB, error 1e-3", POLYDECAY_HDF5, 40, tol=1e-3, repeat_seconds=6)
DEFAULTS = Job("polydecay, Zarr, rank 40, 1 GiB, defaults", POLYDECAY_ZARR, 40, repeat_seconds=6)


def headline(bench: Bench) -> None:
    for job in bench.jobs(ZARR, HDF5, Job("polydecay, Zarr, rank 200, 1 GiB", POLYDECAY_ZARR, 200)):
        bench.ours(job, ours.api, tol=TOL)  # the true error must still be within the job's
        bench.tuned_peer(job)
        if job.rank == 40:
            bench.ours(job, ours.api, f"{OURS}, tol=1e-3")
            bench.peer(job, peers.randomized_svd, "load, then scikit-learn")
    for job in bench.jobs(DEFAULTS):
        bench.ours(job, ours.api)
        bench.ours(job, ours.api, f"{OURS}, one thread", threads=1)
        bench.ours(replace(job, memory=256), ours.api, f"{OURS}, 256 MiB")
        bench.ours(job, ours.api, f"{OURS}, classic method", method="classic")
    for job in bench.jobs(
        replace(DEFAULTS, name="polydecay, Zarr, rank 40, 1 GiB, SVD and PCA", repeats=2, repeat_seconds=10)
    ):
        bench.ours(job, ours.api, compute_u=False)
        bench.ours(replace(job, centred=True), ours.api, f"{OURS}, PCA", compute_u=False)
        bench.ours(replace(job, centred=True, repeats=0), ours.api, f"{OURS}, PCA with scores")
    for job in bench.jobs(replace(DEFAULTS, name="polydecay, Zarr, rank 40, 1 GiB, one pass", tol=1)):
        bench.ours(job, ours.api, passes=1)
        bench.ours(job, floor.plain_read, "plain read")
        bench.peer(job, floor.plain_read, "plain read by zarr", {"library": True})
    double = replace(POLYDECAY_HDF5, name="polydecay-float64.h5", dtype="float64")
    for job in bench.jobs(
        Job("polydecay in float64, HDF5, rank 40, 1 GiB, error 1e-6", double, 40, tol=1e-6)
    ):
        bench.ours(job, ours.api)


def real_data(bench: Bench) -> None:
    for job in bench.jobs(
        Job("XLM-R embeddings, Zarr, rank 50, 512 MiB", XLMR, 50, 512),
        Job("Fashion-MNIST, Zarr, rank 50, 512 MiB", FASHION, 50, 512),
    ):
        bench.ours(job, ours.api)
        bench.ours(job, ours.api, f"{OURS}, without U", compute_u=False)
        bench.ours(replace(job, centred=True), ours.api, f"{OURS}, PCA with scores")
        bench.ours(job, ours.command_line, f"{OURS}, command line")
        bench.tuned_peer(job)
        bench.peer(job, peers.dask_svd, "dask svd")
        bench.peer(job, peers.incremental_pca, "IncrementalPCA")


def user_files(bench: Bench) -> None:
    few = Counts("counts-2000.h5ad", (100000, 2000), 0.24)
    for job in bench.jobs(Job("100000 cells x 2000 genes, h5ad, rank 50, 1 GiB", few, 50, centred=True)):
        bench.ours(job, ours.api)
        bench.peer(job, peers.scanpy, "scanpy on dask", {"lazy": True})
    many = Counts("counts-20000.h5ad", (100000, 20000), 0.04)
    for job in bench.jobs(
        Job("100000 cells x 20000 genes, h5ad, rank 50, 512 MiB", many, 50, 512, centred=True)
    ):
        bench.ours(job, ours.api)
        bench.peer(job, peers.scanpy, "scanpy ARPACK, already loaded", {"lazy": False})
    field = Climate("climate", (2000, 360 * 720))
    for job in bench.jobs(Job("2 GB field in 50 NetCDF files, 20 modes, 1 GiB", field, 20, centred=True)):
        bench.ours(job, ours.api)
        bench.tuned_peer(job)


def in_memory(bench: Bench) -> None:
    for job in bench.jobs(
        Job("5000 x 5000 float32, rank 20", Synthetic("memory-square.h5", (5000, 5000)), 20),
        Job("200000 x 200 float64, rank 10", Synthetic("memory-tall.h5", (200000, 200), "float64"), 10),
        Job("30000 x 15000 float32, rank 40", POLYDECAY_HDF5, 40),
    ):
        peer = bench.peer(job, peers.randomized_svd, "scikit-learn randomized_svd", {"preloaded": True})
        # Below 1e-6, an error is float32 rounding, which no setting removes.
        bench.ours(replace(job, tol=max(peer.get("error", 1e-4), 1e-6)), ours.api, preloaded=True)
    small = Synthetic("small.h5", (1000, 50), "float64")
    for job in bench.jobs(Job("1000 x 50 float64, rank 5", small, 5, repeats=10)):
        bench.ours(job, ours.api, preloaded=True)
        bench.peer(job, peers.lapack, "numpy.linalg.svd")


def cluster(bench: Bench) -> None:
    for job in bench.jobs(replace(ZARR, name=f"{ZARR.name}, two workers", workers=2)):
        bench.ours(job, ours.api)
        bench.ours(replace(job, workers=0), ours.api, f"{OURS}, on threads")
        bench.tuned_peer(job)
    for job in bench.jobs(
        replace(DEFAULTS, name="polydecay, Zarr, rank 40, checkpoints", repeats=2, repeat_seconds=10)
    ):
        bench.ours(job, ours.api)
        bench.ours(job, ours.checkpointed, f"{OURS}, with a checkpoint")
        bench.ours(job, ours.checkpointed, f"{OURS}, saved every second", checkpoint_interval=1)
    store = Synthetic("small-chunks.zarr", (12000, 8000), chunks=(500, 500), codec="zstd")
    for job in bench.jobs(Job("12000 x 8000 on S3, 1 MB chunks, rank 40", store, 40)):
        for delay, label in () if bench.prepare else ((0, OURS), (0.05, f"{OURS}, 50 ms for each request")):
            with object_store.bucket(job, delay) as port:
                bench.ours(job, object_store.from_bucket, label, port=port)
    for job in bench.jobs(
        Job("10 TB, rank 100, 200 workers of 32 GiB, from metadata", rank=100, memory=16384, workers=200)
    ):
        bench.series(job, on_paper.graphs, shape=(125000000, 20000), chunks=(2000, 20000), threads=8)

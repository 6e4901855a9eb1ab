"""The ends of the range: no data at all, ten times the data, and more data than memory."""

from benchmarks import tuning
from benchmarks.bench import Bench
from benchmarks.contenders import floor, ours, overheads, peers
from benchmarks.inputs.dense import Synthetic
from benchmarks.job import Job


def start_up(bench: Bench) -> None:
    for job in bench.jobs(Job("a new Python process")):
        bench.series(job, overheads.start_up)


def scaling(bench: Bench) -> None:
    for rows in (10000, 100000):
        data = Synthetic(f"rows-{rows}.h5", (rows, 6000))
        for job in bench.jobs(Job(f"{rows} x 6000, HDF5, rank 40, without U", data, 40)):
            bench.ours(job, ours.api, compute_u=False)
    for job in bench.jobs(Job("the plan for a million chunks", rank=50, memory=8192, repeats=0)):
        bench.ours(job, overheads.planning, shape=(1000000, 100000), chunks=(1000, 100))


def huge(bench: Bench) -> None:
    data = Synthetic("huge.h5", (200000, 40000))
    task = Job("polydecay, 32 GB, HDF5, rank 40, 2 GiB, error 1e-3, cold", data, 40, 2048, 1e-3, cold=True)
    for job in bench.jobs(task):
        bench.ours(job, ours.api)
        bench.ours(job, floor.plain_read, "two plain reads", times=2)
        # Trials would take too long. Reads dominate, so dask gets the fewest that can meet the error.
        settings = tuning.predicted(job)["settings"]
        bench.peer(job, peers.svd_compressed, "dask svd_compressed", settings | {"mebibytes": 128})

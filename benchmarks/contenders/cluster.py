"""The cluster that streamsketch and dask both run on."""

from contextlib import contextmanager

from benchmarks.job import Job


@contextmanager
def client_for(job: Job):
    """Yield a client of ``job.workers`` one-thread processes on this machine, or None for threads."""
    if not job.workers:
        yield None
        return
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        LocalCluster(n_workers=job.workers, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(_import_libraries)
        yield client


def _import_libraries() -> None:
    import dask.array  # noqa: F401
    import zarr  # noqa: F401

"""streamsketch, through each of its faces."""

import json
import resource
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.contenders.cluster import client_for
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch


def warm_up() -> None:
    """Load the libraries and the compiled kernels, as the peers do. The start-up suite times this."""
    import h5py  # noqa: F401
    import zarr  # noqa: F401
    from scipy import sparse

    import streamsketch as ss

    A = np.random.default_rng(0).random((400, 300), np.float32) ** 50
    with warnings.catch_warnings(action="ignore"):
        for matrix in (A, A.astype(np.float64), sparse.csr_array(A)):
            ss.pca(matrix, 2, method="sketch", passes=3)


def timed(job: Job, source, **options) -> dict:
    """Time one SVD or PCA. The job gives its budget and tolerance, unless ``options`` do."""
    import streamsketch as ss

    options = {"memory": f"{job.memory}MiB", "tol": job.tol, "progress": False} | options
    with warnings.catch_warnings(action="ignore", category=ss.AccuracyWarning), Stopwatch() as watch:
        result = (ss.pca if job.centred else ss.svd)(source, job.rank, **options)
    s = result.singular_values if job.centred else result.s
    return watch.row(job, s, reads=result.report.passes, method=result.report.method)


def api(job: Job, preloaded: bool = False, **options) -> dict:
    source = job.data.load() if preloaded else job.data.source()
    warm_up()
    with client_for(job) as client:
        if client is not None:
            client.run(warm_up)
        return timed(job, source, client=client, **options)


def checkpointed(job: Job, **options) -> dict:
    with tempfile.TemporaryDirectory(dir=job.data.folder) as folder:
        return api(job, checkpoint=Path(folder) / "checkpoint", **options)


def estimator(job: Job) -> dict:
    from streamsketch.estimators import PCA, TruncatedSVD

    model = (PCA if job.centred else TruncatedSVD)(job.rank, memory=f"{job.memory}MiB", tol=job.tol)
    warm_up()
    with Stopwatch() as watch:
        model.fit(job.data.source())
    return watch.row(job, model.singular_values_)


def command_line(job: Job) -> dict:
    """Time the whole command, with the start of Python and the writing of the result."""
    with tempfile.TemporaryDirectory(dir=job.data.folder) as folder:
        command = [sys.executable, "-m", "streamsketch", "pca" if job.centred else "svd", job.data.source()]
        command += [f"--rank={job.rank}", f"--memory={job.memory}MiB", f"--tol={job.tol}"]
        with Stopwatch() as watch:
            output = subprocess.check_output([*command, f"--out={folder}/result.zarr", "--json"])
    result, usage = json.loads(output), resource.getrusage(resource.RUSAGE_CHILDREN)
    return watch.row(
        job,
        result["singular_values"],
        reads=result["report"]["passes"],
        method=result["report"]["method"],
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_mib=usage.ru_maxrss // 1024,
    )


def by_hand(job: Job) -> list[dict]:
    """Return the planner's row, and the fastest row that meets ``tol`` among expert settings."""
    import streamsketch as ss

    k, short = job.rank, min(job.data.shape)
    settings = [{"method": "exact"}] if short <= 4000 else []
    narrow, usual, wide = k // 2 + 5, k + 20, 2 * k + 60
    for oversample, width, steps in (
        *((narrow, 4, 2), (narrow, 12, 1), (narrow, 12, 2)),
        *((usual, 4, 1), (usual, 12, 1), (usual, 12, 2), (wide, 6, 1)),
    ):
        widths = {"oversample": oversample, "sketch_size": min(short, width * (k + oversample))}
        settings.append({"method": "sketch", **widths, "power_iterations": steps})
    warm_up()
    source, tried = job.data.source(), []
    planned = min((timed(job, source) for _ in range(2)), key=lambda row: row["seconds"])
    for options in settings:
        with suppress(ss.BudgetError, ss.InputError):  # a setting that does not fit is not a candidate
            tried.append(timed(job, source, passes=planned["reads"] + 2, **options) | {"settings": options})
    best = min(tried, key=lambda row: (row["error"] > job.tol, row["seconds"]))
    return [planned | {"label": "planner"}, best | {"label": "best by hand"}]

"""Costs that do not depend on the data: starting up, and planning from metadata."""

import os
import subprocess
import sys
import tempfile

from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch

_FIRST_CALL = """
import numpy as np, streamsketch as ss
A = np.random.default_rng(0).random((2000, 1000), np.float32) / np.arange(1, 1001, dtype=np.float32)
ss.svd(A, 5, method="sketch")
"""


def start_up(_: Job) -> list[dict]:
    """Time whole Python processes, beginning with an empty cache of compiled kernels."""
    commands = {
        "import numpy": ["-c", "import numpy"],
        "import streamsketch": ["-c", "import streamsketch"],
        "streamsketch --help": ["-m", "streamsketch", "--help"],
        "first SVD after installing": ["-c", _FIRST_CALL],
        "first SVD of a later process": ["-c", _FIRST_CALL],
    }
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for label, arguments in commands.items():
            with Stopwatch() as watch:
                subprocess.check_output(
                    [sys.executable, *arguments], env=os.environ | {"NUMBA_CACHE_DIR": cache}
                )
            rows.append({"label": label, "seconds": watch.seconds})
    return rows


def planning(job: Job, shape: tuple[int, int], chunks: tuple[int, int]) -> dict:
    """Plan for a Zarr store that has only its metadata."""
    import zarr

    import streamsketch as ss

    with tempfile.TemporaryDirectory(suffix=".zarr") as path:
        zarr.create_array(path, shape=shape, chunks=chunks, dtype="float32")
        with Stopwatch() as watch:
            plan = ss.plan(path, job.rank, memory=f"{job.memory}MiB")
    return watch.row(method=plan.method, reads=0)

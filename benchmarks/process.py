"""Runs one contender once, in a fresh process."""

import multiprocessing
import os
import resource
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.job import Job

Contender = Callable[..., dict | list[dict]]


def run(contender: Contender, job: Job, settings: dict, cpu_limit: float | None = None):
    """Return what the contender returns, or a row that says why it failed."""
    if job.data is not None:
        for path in job.data.files():
            _set_cache(path, job.cold)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_limited, contender, job, settings, cpu_limit).result()
        except Exception as error:  # one failure must not cost the rest of a long run
            if cpu_limit is None:
                traceback.print_exception(error)
            message = str(error).partition("\n")[0]
            for folder in (job.data.folder if job.data else Path.cwd(), tempfile.gettempdir()):
                message = message.replace(str(folder), "…")
            return {"failed": f"{type(error).__name__}: {message}"}


def _limited(contender: Contender, job: Job, settings: dict, cpu_limit: float | None):
    if cpu_limit is not None:
        resource.setrlimit(resource.RLIMIT_CPU, (round(cpu_limit),) * 2)
    return contender(job, **settings)


def _set_cache(path: Path, cold: bool) -> None:
    with path.open("rb", buffering=0) as file:
        if cold:
            os.fsync(file.fileno())  # dirty pages cannot be dropped
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        else:
            while file.read(2**20):
                pass

"""Runs one contender in a fresh process."""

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
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_fastest, contender, job, settings, cpu_limit).result()
        except Exception as error:  # one failure must not cost the rest of a long run
            if cpu_limit is None:
                traceback.print_exception(error)
            message = str(error).partition("\n")[0]
            for folder in (job.data.folder if job.data else Path.cwd(), tempfile.gettempdir()):
                message = message.replace(str(folder), "…")
            return {"failed": f"{type(error).__name__}: {message}"}


def _fastest(contender: Contender, job: Job, settings: dict, cpu_limit: float | None):
    """Repeat a short run, and keep its least time. Memory is the first run's: later ones reuse its pages."""

    def attempt():
        for path in job.data.files() if job.data else ():
            _set_cache(path, job.cold)
        return contender(job, **settings)

    if cpu_limit is not None:
        resource.setrlimit(resource.RLIMIT_CPU, (round(cpu_limit),) * 2)
    row = attempt()
    if isinstance(row, dict):
        for _ in range(min(int(job.repeat_seconds / row["seconds"]), job.repeats)):
            row["seconds"] = min(row["seconds"], attempt()["seconds"])
    return row


def _set_cache(path: Path, cold: bool) -> None:
    with path.open("rb", buffering=0) as file:
        if cold:
            os.fsync(file.fileno())  # dirty pages cannot be dropped
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        else:
            while file.read(2**20):
                pass

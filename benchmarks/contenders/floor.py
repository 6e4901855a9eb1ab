"""The least that a job could take: plain reads of its input, and its arithmetic at the GEMM rate."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.contenders.peers import CORES
from benchmarks.inputs.dense import Dense
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch
from streamsketch.linalg.arrays import spans, working_dtype

_TILE_MIB = 16
_PAGE_ENTRIES = 512


def plain_read(job: Job, times: int = 1, library: bool = False) -> dict:
    """Read and decode on all cores, with streamsketch's readers or with the format's own library."""
    import streamsketch as ss

    source = ss.open_matrix(job.data.source()).source
    boxes = list(itertools.product(*map(spans, source.shape, _tile(job, source))))
    array = job.data.open() if library else None

    def read(queue) -> None:
        reader = source.open()
        for box in queue:
            values = array[box] if library else reader.read(box)
            if isinstance(values, np.ndarray):
                values[:, ::_PAGE_ENTRIES].max()  # a memory map is read only where it is touched
        reader.close()

    read(boxes[:1] if not job.cold else [])  # loads the codecs
    with ThreadPoolExecutor(CORES) as pool, Stopwatch() as watch:
        for _ in range(times):
            list(pool.map(read, [iter(boxes)] * CORES))
    return watch.row(reads=times)


def floor(job: Job, passes: int) -> dict:
    import streamsketch as ss

    matrix = ss.open_matrix(job.data.source())
    plan = ss.plan(
        matrix, job.rank, of="pca" if job.centred else "svd", memory=f"{job.memory}MiB", tol=job.tol
    )
    # Only the first pass finds the cache cold: these inputs fit in it.
    first, later = (plain_read(job)["seconds"] for _ in range(2))
    reading = first + (passes - 1) * later if job.cold else passes * min(first, later)
    arithmetic = _operations(job, matrix, plan, passes) / _gemm_rate(working_dtype(matrix.dtype))
    return {"seconds": reading + arithmetic, "reads": passes, "reading": reading, "arithmetic": arithmetic}


def _tile(job: Job, source) -> tuple[int, ...]:
    if isinstance(job.data, Dense):
        return job.data.tile(_TILE_MIB, "rows")
    return tuple(
        length if chunk == length else 2000 for chunk, length in zip(source.chunks, source.shape, strict=True)
    )


def _operations(job: Job, matrix, plan, passes: int) -> float:
    m, n = matrix.shape
    entries = matrix.source.entries or m * n
    projection = 2 * entries * job.rank
    if plan.method == "exact":
        return entries**2 / max(m, n) + projection * (passes > 1)  # the Gram matrix, then the long factor
    settings, scores = plan.settings, job.centred and plan.passes > 2
    sketching = 2 * entries * settings.nonzeros
    sketch_entries = settings.sketch_size * (m if settings.transposed else n)
    powering = (4 * settings.power_iterations + 2) * sketch_entries * settings.width
    # A basis that may narrow after the first pass is counted at about its narrowest.
    width = min(settings.width, job.rank * 9 // 8 + 8) if settings.narrows else settings.width
    refining = (4 if settings.fused else 2) * entries * width * (passes - 1 - scores)
    return sketching + powering + refining + projection * scores


def _gemm_rate(dtype: np.dtype, side: int = 1500) -> float:
    A, B, C = np.ones((3, side, side), dtype)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        np.matmul(A, B, out=C)
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)

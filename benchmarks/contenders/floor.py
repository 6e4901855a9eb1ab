"""The least that a job could take: plain reads of its input, and its arithmetic at the GEMM rate."""

import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np

from benchmarks.contenders import ours
from benchmarks.contenders.peers import CORES
from benchmarks.inputs.dense import Dense
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch
from streamsketch.core.job import WHOLE_PASS
from streamsketch.core.positions import count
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


def floor(job: Job) -> dict:
    """Run streamsketch to learn what it reads and multiplies, and price that at the plain rates."""
    import streamsketch as ss

    # Only the first read finds the cache cold: these inputs fit in it.
    first, later = (plain_read(job)["seconds"] for _ in range(2))
    reads, operations = _work(job)
    reading = first + (reads - 1) * later if job.cold else reads * min(first, later)
    arithmetic = operations / _gemm_rate(working_dtype(ss.open_matrix(job.data.source()).dtype))
    return {"seconds": reading + arithmetic, "reads": reads, "reading": reading, "arithmetic": arithmetic}


def _tile(job: Job, source) -> tuple[int, ...]:
    if isinstance(job.data, Dense):
        return job.data.tile(_TILE_MIB, "rows")
    return tuple(
        length if chunk == length else 2000 for chunk, length in zip(source.chunks, source.shape, strict=True)
    )


def _work(job: Job) -> tuple[float, float]:
    """Return how often the data is read, and the operations in products with it and with its sketch."""
    from streamsketch.accumulators import gram, rows, sketches
    from streamsketch.core.panel import Panel
    from streamsketch.engine.session import Session
    from streamsketch.linalg import power
    from streamsketch.methods import powering

    per_entry = {
        rows.Product: lambda a: 2 * a.V.shape[1] * (1 + a.fused),
        rows.BackProduct: lambda a: 2 * a.Y.shape[1],
        gram.Gram: lambda a: a.columns,
        sketches.LeftSketch: lambda a: 2 * a.embedding.nonzeros,
    }
    totals, fold, step = {"reads": 0.0, "operations": 0.0}, Session.fold, power.power_step

    def counted_fold(session, matrix, *accumulators, held=0, part=WHOLE_PASS):
        share = sum(map(count, part.rows)) / matrix.shape[0] or 1
        totals["reads"] += share * (matrix.source is session.source)
        if not isinstance(matrix.source, Panel):
            each = sum(per_entry[type(a)](a) for a in accumulators if type(a) in per_entry)
            totals["operations"] += share * each * (matrix.source.entries or math.prod(matrix.shape))
        return fold(session, matrix, *accumulators, held=held, part=part)

    def counted_step(Z, V, *rest):
        totals["operations"] += 4 * Z.size * V.shape[1]
        return step(Z, V, *rest)

    with (
        patch.object(Session, "fold", counted_fold),
        patch.object(power, "power_step", counted_step),
        patch.object(powering, "power_step", counted_step),
    ):
        ours.timed(job, job.data.source())
    return totals["reads"], totals["operations"]


def _gemm_rate(dtype: np.dtype, side: int = 1500) -> float:
    A, B, C = np.ones((3, side, side), dtype)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        np.matmul(A, B, out=C)
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)

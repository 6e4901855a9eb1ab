"""Folds blocks into shared states, on the threads of this process."""

import functools
import math
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.block import Block
from streamsketch.core.buffer import Buffer
from streamsketch.core.matrix import Matrix
from streamsketch.core.source import Box, LazySource, Reader
from streamsketch.engine.tiling import is_mirrored
from streamsketch.linalg.arrays import Array, Sparse
from streamsketch.sources.stream import StreamSource

SMALL_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class Work:
    """One pass, as any process can carry out a part of it."""

    matrix: Matrix
    accumulators: Sequence[Accumulator]
    concurrency: int  # blocks at a time
    threads: int  # BLAS gets those that have no block


@dataclass
class Tally:
    bytes_read: int = 0
    missing_chunks: int = 0

    def add(self, other: "Tally | Reader") -> None:
        self.bytes_read += other.bytes_read
        self.missing_chunks += other.missing_chunks


def fold_boxes(work: Work, boxes: list[Box], states: list[State], advance: Callable[[Box], None]) -> Tally:
    source = work.matrix.source
    if not isinstance(source, LazySource):
        return fold(work, ((box, None) for box in boxes), states, advance)
    from dask.base import compute
    from dask.delayed import delayed

    with _Crew(work, states, advance).running() as crew:
        tasks = [
            delayed(functools.partial(crew.add, box))(values)
            for box, values in zip(boxes, source.delayed(boxes), strict=True)
        ]
        with ThreadPoolExecutor(work.concurrency) as pool:
            compute(tasks, scheduler="threads", pool=pool, optimize_graph=False)
    return crew.tally


def fold(
    work: Work,
    items: Iterable[tuple[Box, Array | Sparse | None]],
    states: list[State],
    advance: Callable[[Box], None],
) -> Tally:
    """Add every item, reading those that come without values.

    ``items`` is consumed on the calling thread, which is thus free for Ctrl-C and for a user's generator.
    """
    with _Crew(work, states, advance).running() as crew:
        if work.concurrency == 1:
            for item in items:
                crew.add(*item)
            return crew.tally
        pool = ThreadPoolExecutor(work.concurrency, "streamsketch")
        pending: set[Future[None]] = set()
        try:
            for item in items:
                pending.add(pool.submit(crew.add, *item))
                pending = _settle(pending, work.concurrency)
            _settle(pending, 0)
        finally:
            pool.shutdown(cancel_futures=True)
    return crew.tally


def _settle(pending: set[Future[None]], most: int) -> set[Future[None]]:
    while len(pending) > most:
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        for future in done:
            future.result()
    return pending


class _Crew:
    """Lends each block a reader and a buffer that an earlier block has warmed."""

    def __init__(self, work: Work, states: list[State], advance: Callable[[Box], None]) -> None:
        self.work, self.states, self.advance = work, states, advance
        self._mirrored = is_mirrored(work.matrix, work.accumulators)
        self.tally, self._lock = Tally(), threading.Lock()
        self._readers: list[Reader] = []
        self._idle: queue.LifoQueue[tuple[Reader | None, Buffer]] = queue.LifoQueue()
        for _ in range(work.concurrency):
            self._idle.put((None, Buffer()))

    @contextmanager
    def running(self) -> Iterator["_Crew"]:
        try:
            with blas_threads(self.work.threads // self.work.concurrency, self.work.matrix):
                yield self
        finally:
            for reader in self._readers:
                self.tally.add(reader)
                reader.close()

    def add(self, box: Box, values: Array | Sparse | None) -> None:
        reader, buffer = self._idle.get()
        given = 0
        try:
            if values is None:
                if reader is None:
                    reader = self.work.matrix.source.open()
                    self._readers.append(reader)
                values = reader.read(box)
            elif isinstance(values, np.ndarray):
                given, values = values.nbytes, values.view()
                values.flags.writeable = False  # it may be a chunk that dask has persisted
            else:
                given = values.data.nbytes + values.indices.nbytes
            if self._mirrored and box[0] != box[1]:
                mirror = values.T
                mirror.flags.writeable = False  # the values are needed again
                self._accumulate(self.work.matrix.block(box[::-1], mirror, buffer))
            self._accumulate(self.work.matrix.block(box, values, buffer))
        finally:
            self._idle.put((reader, buffer))
        with self._lock:
            self.tally.bytes_read += given
            self.advance(box)

    def _accumulate(self, block: Block) -> None:
        for accumulator, state in zip(self.work.accumulators, self.states, strict=True):
            block = accumulator.add(state, block) or block


def blas_threads(count: int, matrix: Matrix) -> AbstractContextManager[Any]:
    """Limit BLAS to ``count`` threads. On a small matrix, waking a second costs more than it saves."""
    # Asking a stream for its shape would consume a block.
    is_small = not isinstance(matrix.source, StreamSource) and math.prod(matrix.shape) < SMALL_ENTRIES
    count = 1 if is_small else max(count, 1)
    limit: AbstractContextManager[Any] = _controller(len(sys.modules)).limit(limits=count, user_api="blas")
    return limit


@functools.lru_cache(1)
def _controller(modules_loaded: int) -> Any:
    """Find the BLAS libraries. That takes milliseconds, so it is redone only after an import."""
    import scipy.linalg  # noqa: F401 (brings a BLAS of its own, which must be limited too)
    from threadpoolctl import ThreadpoolController

    # The search runs in ctypes callbacks, which on the main thread would swallow a Ctrl-C.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ThreadpoolController).result()

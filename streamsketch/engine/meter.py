"""Measures a run."""

import threading
import time
from dataclasses import dataclass

import numpy as np

from streamsketch.core.sizes import format_size
from streamsketch.engine.threads import Tally
from streamsketch.linalg.kernels import sum_of_squares


@dataclass(frozen=True)
class Report:
    """What a run did, as measured."""

    method: str
    passes: int
    bytes_read: int  # as stored, over all passes
    seconds: float
    peak_memory: int  # the most that this process held above what it held before the call
    missing_chunks: int  # absent from the store, and so read as its fill value
    masked_columns: int = 0  # left out for their missing values

    def __str__(self) -> str:
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        return (
            f"{self.method}, {passes}, {format_size(self.bytes_read)} read in {self.seconds:.2f} s, "
            f"peak memory {format_size(self.peak_memory)}"
        )


class Meter:
    def __init__(self) -> None:
        import psutil

        self.passes = self.bytes_read = self.missing_chunks = 0
        self._began, self._process = time.perf_counter(), psutil.Process()
        self._before = self._peak = 0
        self._stopped = threading.Event()

    def start(self) -> None:
        sum_of_squares(np.zeros(1, np.float32))  # loads the compiler, which is a library and not our use
        self._before = self._process.memory_info().rss
        threading.Thread(target=self._watch, name="streamsketch-meter", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def count_pass(self, tally: Tally, is_new: bool = True) -> None:
        self.passes += is_new
        self.bytes_read += tally.bytes_read
        self.missing_chunks = max(self.missing_chunks, tally.missing_chunks)

    def sample(self, held: int = 0) -> None:
        """``held`` bytes of arrays count even if the allocator had their pages already."""
        self._peak = max(self._peak, held, self._process.memory_info().rss - self._before)

    def report(self, method: str, masked_columns: int = 0) -> Report:
        self.sample()
        seconds = time.perf_counter() - self._began
        return Report(
            method, self.passes, self.bytes_read, seconds, self._peak, self.missing_chunks, masked_columns
        )

    def _watch(self) -> None:
        while not self._stopped.wait(0.02):
            self.sample()

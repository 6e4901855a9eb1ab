"""Measures a piece of code from inside its process, with that process's children."""

import re
import time
from pathlib import Path

import psutil

from benchmarks.job import Job


class Stopwatch:
    def __enter__(self) -> "Stopwatch":
        self._family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        for process in self._family:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # restarts the peak RSS
        self._before = self._peak_mib()
        self._start = self._counters()
        return self

    def __exit__(self, *_) -> None:
        self.seconds, self.cpu_seconds, self._bytes = (
            end - start for start, end in zip(self._start, self._counters(), strict=True)
        )
        self._peak = self._peak_mib()

    def row(self, job: Job | None = None, singular_values=None, **more) -> dict:
        """Return the measurements, with the true error and the reads of the input if there is a ``job``."""
        row = {
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "before_mib": self._before,
            "peak_mib": self._peak,
        }
        if job is not None:
            row["error"] = job.error(singular_values)
            row["reads"] = round(self._bytes / sum(path.stat().st_size for path in job.data.files()), 1)
        return row | more

    def _counters(self) -> tuple[float, float, int]:
        cpu = sum(sum(process.cpu_times()[:2]) for process in self._family)
        return time.perf_counter(), cpu, sum(process.io_counters().read_chars for process in self._family)

    def _peak_mib(self) -> int:
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self._family)
        return sum(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) // 1024

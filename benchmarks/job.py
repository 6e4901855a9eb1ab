"""A task that every contender is given alike."""

from dataclasses import dataclass

import numpy as np

from benchmarks.inputs.base import Input

LIBRARY_MIB = 200  # what streamsketch's promise about memory allows on top of the budget


@dataclass(frozen=True)
class Job:
    name: str
    data: Input | None = None
    rank: int = 0
    memory: int = 1024  # MiB
    tol: float = 1e-2  # the worst relative error allowed in a singular value
    centred: bool = False  # PCA
    cold: bool = False  # the input is dropped from the page cache before each run
    workers: int = 0  # one-thread processes in a dask cluster; none for threads
    runs: int = 2  # of a contender that takes only seconds; the fastest counts

    def spectrum(self) -> np.ndarray:
        return self.data.spectrum(self.rank, self.centred)

    def error(self, singular_values) -> float:
        return float(
            np.abs(np.asarray(singular_values)[: self.rank] / self.spectrum()[: self.rank] - 1).max()
        )

    def shortfall(self, row: dict) -> tuple[bool, bool, float]:
        """Say whether a row failed, whether it missed ``tol``, and by how many MiB it missed ``memory``."""
        used = row.get("peak_mib", 0) - row.get("before_mib", 0)
        excess = max(0, used - self.memory * max(self.workers, 1) - LIBRARY_MIB)
        return "failed" in row, row.get("error", 0) > self.tol, excess

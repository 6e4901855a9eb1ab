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
    # A contender is run again, at most this often and for about this long, and the fastest run counts.
    repeats: int = 1
    repeat_seconds: float = 3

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

    def standing(self, row: dict, clock: str = "seconds") -> tuple[bool, bool, bool, float]:
        """Order rows: those that finish, then that meet the error, then the memory, then the fastest."""
        failed, inaccurate, excess = self.shortfall(row)
        return failed, inaccurate, excess > 0, row.get(clock, 0)

"""The memory of a choice of settings, summed from what the methods declare."""

from streamsketch.core.job import Phase, Request, Settings
from streamsketch.engine.tiling import Tiler
from streamsketch.methods.catalogue import NEEDS
from streamsketch.methods.first_pass import oriented


def least_memory(request: Request, settings: Settings) -> float:
    """Return the least budget in which these settings run, one block at a time."""
    matrix = oriented(request, settings)
    return max(
        phase.held + (Tiler(matrix, phase.accumulators).least_bytes() if phase.accumulators else 0)
        for phase in _phases(request, settings)
    )


def peak_memory(request: Request, settings: Settings, memory: int, threads: int) -> int:
    """Return the most that they use, given this budget and these threads."""
    matrix, peaks = oriented(request, settings), []
    for phase in _phases(request, settings):
        used = sum(accumulator.state_bytes() for accumulator in phase.accumulators)
        if phase.accumulators:
            tiling = Tiler(matrix, phase.accumulators).fit(memory - phase.held, threads)
            used += tiling.concurrency * tiling.block_bytes
        peaks.append(phase.held + used)
    return int(max(peaks))


def _phases(request: Request, settings: Settings) -> list[Phase]:
    return NEEDS[settings.method].phases(request, settings)

"""The time and the memory of a choice of settings, summed from what the methods declare."""

from streamsketch.core.job import Phase, Request, Settings
from streamsketch.core.matrix import UNKNOWN
from streamsketch.core.source import Source
from streamsketch.engine.tiling import Tiler
from streamsketch.methods.catalogue import PHASES
from streamsketch.methods.first_pass import oriented

SPARSE_SLOWDOWN = 4  # of a sparse product's flop, against one in a dense product
# Exact answers need no luck with the spectrum, and one-pass sketches are the least accurate.
PREFERENCE = {"exact": 0.6, "one-pass": 50}


def cost(request: Request, settings: Settings) -> float:
    """Return the expected time, counted in flops of a large matrix product."""
    matrix = oriented(request, settings)
    (m, n), source = matrix.shape, matrix.source
    m = 100 * n if m == UNKNOWN else m
    entries = source.entries or m * n
    per_product = 2 * entries * (SPARSE_SLOWDOWN if source.entries else 1)
    total = sum(
        phase.reads * entries * _read_flops(source)
        + phase.products * per_product
        + phase.flops
        + phase.long_flops * m
        for phase in _phases(request, settings)
    )
    spilled = 1000 * m * max(settings.width, request.rank) * (settings.room == 0)
    return (total + spilled) * PREFERENCE.get(settings.method, 1)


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
    return PHASES[settings.method](request, settings)


def _read_flops(source: Source) -> float:
    """Return the flops that take as long as reading one stored entry."""
    flops = 1000 if source.remote else 400 if source.compressed else 25 if source.in_memory else 70
    return flops * (1 if source.entries is None else 3)

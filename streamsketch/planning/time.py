"""A model of running time, counted in flops of a large matrix product. The constants are measured."""

import math
from dataclasses import dataclass

import numpy as np

from streamsketch.core.job import Request, Settings
from streamsketch.core.matrix import UNKNOWN
from streamsketch.engine.tiling import Tiler
from streamsketch.linalg.arrays import Array, double
from streamsketch.methods.estimates import forecast
from streamsketch.methods.first_pass import needs_own_survey, oriented

# For each stored entry. A file may be far larger than the page cache, so even a raw one is slow.
READ_MEMORY, READ_FILE, READ_COMPRESSED, READ_REMOTE = 20, 250, 400, 1000
SKETCH_NONZERO = 30
FRESH_ENTRY = 400  # to touch memory for the first time
SPARSE_SLOWDOWN = 7
# The spectrum is unknown, so time is averaged over values that fall as these powers of their index,
# with these weights.
DECAYS = {0.55: 0.25, 0.75: 0.25, 1.0: 0.5}
# Vectors are less accurate than values, so each factor e of margin down to this error is worth part of a read.
COMFORTABLE_ERROR, MARGIN_WORTH = 1.2e-3, 0.5
EXACT_PREFERENCE = 0.6  # an exact answer needs no luck with the spectrum


def cost(request: Request, settings: Settings) -> float:
    """Return the expected time of a call with these settings."""
    model = Model.of(request, settings)
    spilled = 1000 * model.m * max(settings.width, request.rank) * (settings.room == 0)
    if settings.method == "exact":
        return EXACT_PREFERENCE * (model.exact() + spilled)
    widths = np.array([settings.width, settings.sketch_size, settings.power_iterations or 0], float)
    # One pass is the least accurate, so it is the last resort.
    return float(model.sketched(*widths) + spilled) * (50 if settings.method == "one-pass" else 1)


@dataclass(frozen=True)
class Model:
    request: Request
    settings: Settings
    m: float
    n: float
    entries: float
    read: float  # one pass
    product: float  # with one vector
    against_grain: bool  # rows run across the direction in which the values are stored

    @staticmethod
    def of(request: Request, settings: Settings) -> "Model":
        matrix = oriented(request, settings)
        (m, n), source = matrix.shape, matrix.source
        m = 100 * n if m == UNKNOWN else m
        entries, is_sparse = source.entries or m * n, bool(source.entries)
        local = READ_COMPRESSED if source.compressed else READ_MEMORY if source.in_memory else READ_FILE
        read: float = entries * (READ_REMOTE if source.remote else local) * (2 if is_sparse else 1)
        product = 2 * entries * (SPARSE_SLOWDOWN if is_sparse else 1)
        against_grain = (0 if source.column_major else len(source.shape) - 1) in matrix.row_axes
        if against_grain and settings.fused and not source.compressed:
            read += 100 * entries  # in short runs
        band = min(math.prod(Tiler(matrix, (), whole_rows=settings.fused).smallest), m * n)
        if band > 2**23 and not source.in_memory:
            # A block this large is new memory in each pass, and if it is the only one a single thread reads it.
            read += entries * band / (m * n) * FRESH_ENTRY + read * (3 * band > m * n)
        return Model(request, settings, m, n, entries, read, product, against_grain)

    def exact(self) -> float:
        request, settings, dtype = self.request, self.settings, self.request.matrix.working_dtype
        by_qr = settings.precise and dtype == double(dtype)
        slowdown = 8 if by_qr else 2 if settings.precise else 1
        gram = self.read + slowdown * self.m * self.n**2 + (60 if by_qr else 12) * self.n**3
        return gram + (request.compute_u or settings.transposed) * (self.read + request.rank * self.product)

    def sketched(self, b: Array, l: Array, q: Array) -> Array:
        """Return the time with a basis of b vectors from q power steps on a sketch of size l."""
        k, reads = self.request.rank, 1 + needs_own_survey(self.request, self.settings)
        sketching = SKETCH_NONZERO * self.settings.nonzeros * self.entries * (1 + self.against_grain)
        powering = (1.2 * (4 * q + 2) * b + FRESH_ENTRY) * l * self.n + (
            12 * self.n + 6 * q * l + 30 * b
        ) * b**2
        errors = {decay: self._error(decay, b, l, q) for decay in DECAYS}
        further = sum(
            weight * self._further_steps(errors[decay], decay, b) for decay, weight in DECAYS.items()
        )
        time = (
            reads * self.read + sketching + powering + self._step(b, b) + further * self._step(k + 8, b + k)
        )
        price: Array = time + MARGIN_WORTH * self.read * np.log(np.clip(errors[1] / COMFORTABLE_ERROR, 1, 10))
        return price

    def _step(self, block: Array | int, basis: Array) -> Array:
        passes = self.read * (1 if self.settings.fused else 2) + 2 * block * self.product
        time: Array = passes + (14 * self.n + 60 * basis) * basis**2 + 4 * self.m * block**2
        return time

    def _error(self, decay: float, b: Array, l: Array, q: Array) -> Array:
        power = 1 - 2 * decay
        tail = (np.maximum(min(self.m, self.n), b) ** power - b**power) / power
        size = np.where(l >= self.m, np.inf, l)
        return forecast(self.request.rank ** (-2 * decay), b ** (-2 * decay), tail, b, size, q)

    def _further_steps(self, error: Array, decay: float, b: Array) -> Array:
        excess = np.log(error / self.request.tol + 1e-300)
        # A Krylov step gains more than two half steps would, the more so the smaller the gap.
        gain = 4 * decay * np.log(b / self.request.rank) + 1.5
        steps: Array = np.clip(1 + 3 * excess, 0, 1) + np.maximum(excess / gain - 0.5, 0)
        return steps

"""A model of running time, counted in flops of a large matrix product. The constants are measured."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.core.job import Request, Settings
from streamsketch.core.matrix import UNKNOWN
from streamsketch.engine.tiling import Tiler
from streamsketch.linalg.arrays import Array, double
from streamsketch.methods import glance
from streamsketch.methods.estimates import forecast
from streamsketch.methods.first_pass import needs_own_survey, oriented, wants_long
from streamsketch.methods.powering import margin

# For each stored entry. A large file is unlikely to be in the page cache, so even a raw one is slow.
READ_MEMORY, READ_SMALL_FILE, READ_FILE, READ_COMPRESSED, READ_REMOTE = 20, 150, 250, 400, 1000
LARGE_FILE = 2**28  # entries
SKETCH_NONZERO = 30
FRESH_ENTRY = 400  # to touch memory for the first time
SPARSE_SLOWDOWN = 4
LARGE_BLOCK = 2**23  # entries
# The spectrum is unknown, so time is averaged over values that fall as these powers of their index,
# with these weights.
DECAYS = {0.55: 0.3, 0.75: 0.3, 1.0: 0.4}
# Vectors are less accurate than values, so each factor e of margin down to this error is worth some time.
COMFORTABLE_ERROR, MARGIN_WORTH = 1e-3, 0.6
NARROWINGS = (1, 0.7, 0.45, 0.25)  # shares of the oversampling that may be kept, once the spectrum is known
ALIKE = 0.75  # the chance that a few bands of rows are like the rest
EXACT_PREFERENCE = 0.6  # an exact answer needs no luck with the spectrum


def cost(request: Request, settings: Settings) -> float:
    """Return the expected time of a call with these settings."""
    model = Model.of(request, settings)
    spilled = 1000 * model.m * max(settings.width, request.rank) * (settings.room == 0)
    if settings.method == "exact":
        return EXACT_PREFERENCE * (model.exact() + spilled)
    widths = np.array([[settings.width], [settings.sketch_size]], float)
    # One pass is the least accurate, so it is the last resort.
    return float(model.sketched(*widths)[0] + spilled) * (50 if settings.method == "one-pass" else 1)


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
        raw = READ_MEMORY if source.in_memory else READ_FILE if entries > LARGE_FILE else READ_SMALL_FILE
        local = READ_COMPRESSED if source.compressed else raw
        read: float = entries * (READ_REMOTE if source.remote else local) * (2 if is_sparse else 1)
        product = 2 * entries * (SPARSE_SLOWDOWN if is_sparse else 1)
        against_grain = (0 if source.column_major else len(source.shape) - 1) in matrix.row_axes
        if against_grain and settings.fused and not source.compressed:
            read += 100 * entries  # in short runs
        band = min(math.prod(Tiler(matrix, (), whole_rows=settings.fused).smallest), m * n)
        if band > LARGE_BLOCK and not source.in_memory:
            # A block this large is new memory in each pass, and if it is the only one a single thread reads it.
            read += entries * band / (m * n) * FRESH_ENTRY + read * (3 * band > m * n)
        return Model(request, settings, m, n, entries, read, product, against_grain)

    def exact(self) -> float:
        request, settings, dtype = self.request, self.settings, self.request.matrix.working_dtype
        by_qr = settings.precise and dtype == double(dtype)
        slowdown = 8 if by_qr else 2 if settings.precise else 1
        gram = self.read + slowdown * self.m * self.n**2 + (60 if by_qr else 12) * self.n**3
        return gram + wants_long(request, settings) * (self.read + request.rank * self.product)

    def sketched(self, b: Array, l: Array) -> Array:
        """Return the time with a basis of b vectors from power steps on a sketch of size l."""
        settings, most = self.settings, self.settings.power_iterations or 0
        q = np.arange(min(most, 1) if settings.narrows else most, most + 1)[:, None]
        if settings.method == "glance":
            bands, height = glance.band_layout(oriented(self.request, settings), l)
            l, rows = bands * np.minimum(height, l // bands), bands * height
        powering = (4.4 * q * b + 2.2 * np.minimum(b, 100)) * l * self.n  # a wide start is sparse
        powering += (5 + 3 * q) * (self.n + l + 6 * b) * b**2
        time: Array = FRESH_ENTRY * l * self.n
        for decay, weight in DECAYS.items():
            refining = self._refining(decay, b, np.where(l >= self.m, np.inf, l), q)[0]
            rest = (powering + self._first_pass(settings.nonzeros) + refining).min(axis=0)
            if settings.method == "glance":
                shortened = (powering + self._glancing(decay, b, l, q, rows)).min(axis=0)
                rest += powering[0]
                rest = ALIKE * np.minimum(shortened, rest) + (1 - ALIKE) * rest
            time = time + weight * rest
        return time

    def _first_pass(self, nonzeros: int) -> float:
        reading = (1 + needs_own_survey(self.request, self.settings)) * self.read
        return reading + SKETCH_NONZERO * nonzeros * self.entries * (1 + self.against_grain)

    def _glancing(self, decay: float, b: Array, l: Array, q: Array, rows: Array) -> Array:
        """Return the price of the passes if the first ends after ``rows``: infinite where it would not."""
        share = rows / self.m
        refining, width, error = self._refining(decay, b, glance.sample_size(l, rows, share), q)
        sentinel = glance.sentinel_size(*self._spectrum(decay, width))
        checking = self._first_pass(self.settings.nonzeros) - self.read
        size = sentinel.clip(max=l)
        checking += (size + 4 * b + 200 + FRESH_ENTRY) * size * self.n + 8 * size**3
        is_enough = (error < self.request.tol) & (sentinel <= glance.most_sentinel_rows(l))
        return np.where(is_enough, share * self._first_pass(1) + checking + refining, np.inf)

    def _refining(self, decay: float, b: Array, size: Array, q: Array) -> tuple[Array, Array, Array]:
        """Return the price of the passes after the first, the width that they narrow to, and its first error."""
        request, k = self.request, self.request.rank
        widths = k + np.reshape(NARROWINGS if self.settings.narrows else 1, (-1, 1, 1)) * (b - k)
        errors = forecast(*self._spectrum(decay, widths), size, b ** (-2 * decay), q)
        narrowest = np.maximum((errors * margin(widths - k) < request.tol).sum(axis=0) - 1, 0)[None]
        width, error = (np.take_along_axis(each, narrowest, 0)[0] for each in (widths, errors))
        time = self._step(width, width) + self._further_steps(error, decay, b) * self._step(k + 8, b + k)
        if request.wants_scores and not self.settings.transposed:
            # The scores take a pass of their own, unless the sketch's noise leaves the Ritz values within `tol`.
            square, _, tail = self._spectrum(decay, b)
            time += (self.read + k * self.product) * np.clip(
                2 * tail / size / square / request.tol - 0.5, 0, 1
            )
        worth = MARGIN_WORTH * np.log(np.clip(error / COMFORTABLE_ERROR, 1, 5)) * (decay == 1)
        return time * (1 + worth), width, error

    def _step(self, block: Array | int, basis: Array) -> Array:
        passes = self.read * (1 if self.settings.fused else 2) + 2 * block * self.product
        time: Array = passes + (14 * self.n + 60 * basis) * basis**2 + 4 * self.m * block**2
        return time

    def _spectrum(self, decay: float, b: Array) -> tuple[Any, Array, Array]:
        """Return the squares of the last value asked for and of value b, and the sum of those beyond it."""
        power = 1 - 2 * decay
        tail = (np.maximum(min(self.m, self.n), b) ** power - b**power) / power
        return self.request.rank ** (-2 * decay), b ** (-2 * decay), tail

    def _further_steps(self, error: Array, decay: float, b: Array) -> Array:
        excess = np.log(error / self.request.tol + 1e-300)
        # A Krylov step gains more than two half steps would, the more so the smaller the gap.
        gain = 4 * decay * np.log(b / self.request.rank) + 0.8
        steps: Array = np.clip(1 + 3 * excess, 0, 1) + np.maximum(excess / gain - 0.5, 0)
        return steps

"""How wide the basis and the sketch should be, when memory allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.job import Request, Settings
from streamsketch.core.matrix import UNKNOWN
from streamsketch.engine.options import whole_number
from streamsketch.methods.first_pass import oriented
from streamsketch.methods.powering import NARROWEST
from streamsketch.planning.time import Model

METHODS = ("auto", "sketch", "exact", "sample", "classic")
NONZEROS = 3  # one loses directions on coherent input, and two do about once in a thousand runs
WIDTH_SHARES = (0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 1.05, 1.2, 1.4, 1.6)
DEPTHS = (4, 3, 2)


@dataclass(frozen=True)
class Choices:
    """What the user fixed. The planner chooses the rest."""

    method: str = "auto"
    sketch_size: int | None = None
    nonzeros: int | None = None
    oversample: int | None = None
    power_iterations: int | None = None

    @property
    def may_be_exact(self) -> bool:
        """Whether nothing was asked for that needs a sketch or a sample."""
        return self.method == "exact" or (self.method == "auto" and not self.sketch_size)

    def allow(self, settings: Settings, rank: int) -> bool:
        chosen = settings.sketch_size, settings.nonzeros, settings.width - rank, settings.power_iterations
        fixed = self.sketch_size, self.nonzeros, self.oversample, self.power_iterations
        methods = ("psd",) if settings.method == "psd" else ("auto", settings.public_method)
        return self.method in methods and all(
            value in (None, planned) for value, planned in zip(fixed, chosen, strict=True)
        )

    @staticmethod
    def checked(
        method: str, sketch_size: Any, nonzeros: Any, oversample: Any, power_iterations: Any
    ) -> "Choices":
        if method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
        given = [
            ("sketch_size", sketch_size, 1),
            ("nonzeros", nonzeros, 1),
            ("oversample", oversample, 0),
            ("power_iterations", power_iterations, 0),
        ]
        return Choices(
            method,
            *(None if value is None else whole_number(name, value, least) for name, value, least in given),
        )


def ladder(request: Request, way: Settings, choices: Choices, memory: int, passes: float) -> list[Settings]:
    """Return ``way`` with the widths filled in, from the best to the leanest."""
    matrix = oriented(request, way)
    (m, n), rank = matrix.shape, request.rank
    way = replace(
        way, power_iterations=power_steps(way.method, choices), nonzeros=choices.nonzeros or NONZEROS
    )
    widths = basis_widths(rank, request.matrix.short_side, choices)
    if way.method == "classic":
        return [replace(way, width=b, sketch_size=b, nonzeros=b) for b in widths]
    is_free = choices.oversample is None and choices.power_iterations is None
    way = replace(way, narrows=way.method in ("sketch", "glance", "sample") and is_free)
    # Merging two workers' sketches takes room for three.
    largest = memory // (3 * n * matrix.working_dtype.itemsize)
    if way.method in ("sketch", "glance"):
        return _quickest_first(request, way, choices, largest)
    rows = m if way.method == "psd" and passes > 1 else UNKNOWN
    return [
        replace(way, width=b, sketch_size=l)
        for b in widths
        for l in _sizes(b, min(usual_size(b, rows), largest), rows, choices)
    ]


def basis_widths(
    rank: int, short_side: int, choices: Choices, shares: Sequence[float] = (0.6, 0.2)
) -> list[int]:
    """Return the choices of b: the rank, and each of these shares more. A small rank gets a larger share."""
    if choices.oversample is None:
        widths = [max(math.ceil((rank + share * (rank + 24)) / 8) * 8, NARROWEST) for share in shares]
    else:
        widths = [rank + choices.oversample]
    return sorted({min(width, short_side, choices.sketch_size or width) for width in widths}, reverse=True)


def usual_size(width: int, rows: int = UNKNOWN) -> int:
    """Return l for a sketch that mixes ``rows`` rows, where no later pass is counted on to make up for it."""
    size = max(min(40 * width, 3200), 1024, 6 * width)
    return size if rows == UNKNOWN else min(size, max(rows // 6, 8 * width), rows)


def power_steps(method: str, choices: Choices) -> int | None:
    if choices.power_iterations is not None or method == "classic":
        return choices.power_iterations
    may_stop_sooner = method in ("sketch", "glance") and choices.oversample is None
    return 8 if method == "psd" else 2 + may_stop_sooner


def _sizes(width: int, largest: int, rows: int, choices: Choices) -> list[int]:
    """Return the choices of l, from ``largest`` down to twice the width."""
    if choices.sketch_size is not None:
        return [choices.sketch_size]
    sizes = [max(largest, 2 * width)]
    while sizes[-1] > 2 * width:
        sizes.append(max(int(sizes[-1] * 0.75), 2 * width))
    return sizes if rows == UNKNOWN else sorted({min(size, rows) for size in sizes}, reverse=True)


def _quickest_first(request: Request, way: Settings, choices: Choices, largest: int) -> list[Settings]:
    """Rank the choices of b and l by their time, and keep each that is leaner than all quicker ones."""
    m = oriented(request, way).shape[0]
    widths = basis_widths(request.rank, request.matrix.short_side, choices, WIDTH_SHARES)
    grid = np.array([(b, l) for b in widths for l in _sizes(b, min(100 * b, largest), m, choices)])
    # The model knows nothing of collisions, so a small sketch is only for a small budget.
    cramped = grid[:, 1] < np.minimum(
        np.maximum(4 * grid[:, 0], 1024 if way.method == "glance" else 512),
        largest if m == UNKNOWN else min(m, largest),
    )
    grid = grid[np.lexsort((Model.of(request, way).sketched(*grid.T.astype(float)), cramped))]
    kept = []
    while len(grid):
        b, l = grid[0].tolist()
        kept.append(replace(way, width=b, sketch_size=l))
        grid = grid[(grid[:, 0] < b) | (grid[:, 1] < l)]
    return kept

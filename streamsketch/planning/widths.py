"""How wide the basis and the sketch should be, when memory allows."""

from dataclasses import dataclass
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.engine.options import whole_number

METHODS = ("auto", "sketch", "exact", "sample", "classic")
NONZEROS = 3  # one loses directions on coherent input, and two do about once in a thousand runs
DEPTHS = (8, 6, 4, 2, 1)


@dataclass(frozen=True)
class Choices:
    """What the user fixed. The planner chooses the rest."""

    method: str = "auto"
    sketch_size: int | None = None
    nonzeros: int | None = None
    oversample: int | None = None
    power_iterations: int | None = None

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


def basis_widths(rank: int, short_side: int, choices: Choices) -> list[int]:
    """Return the choices of b, best first."""
    if choices.oversample is not None:
        extras = [choices.oversample]
    else:
        extras = [max(24, 3 * rank // 5), max(8, rank // 4)]
    return [min(rank + extra, short_side, choices.sketch_size or short_side) for extra in extras]


def sketch_sizes(width: int, rows: int, choices: Choices) -> list[int]:
    """Return the choices of l, best first, for a sketch that mixes ``rows`` rows (negative if unknown)."""
    if choices.sketch_size is not None:
        return [choices.sketch_size]
    size = max(min(40 * width, 3200), 1024, 6 * width)
    if rows >= 0:
        # Power steps on a sketch with more than a sixth of the rows cost more than another pass.
        size = min(size, max(rows // 6, 8 * width), rows)
    sizes = [size]
    while sizes[-1] > 2 * width:
        sizes.append(max(int(sizes[-1] * 0.8), 2 * width))
    return sizes


def power_steps(method: str, choices: Choices) -> int | None:
    if choices.power_iterations is not None or method == "classic":
        return choices.power_iterations
    return {"psd": 8, "one-pass": 3}.get(method, 2)

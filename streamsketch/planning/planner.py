"""Finds the cheapest settings that fit the budget, from metadata alone.

The settings are chosen for one block at a time, so the answer does not depend on the threads.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamsketch.core.errors import BudgetError
from streamsketch.core.job import Request, Settings
from streamsketch.core.matrix import UNKNOWN
from streamsketch.core.sizes import MiB, format_size
from streamsketch.methods.first_pass import needs_own_survey, oriented
from streamsketch.planning.costs import cost, least_memory, peak_memory
from streamsketch.planning.plan import Plan
from streamsketch.planning.widths import DEPTHS, NONZEROS, Choices, basis_widths, power_steps, sketch_sizes

SMALL_GRAM_FLOPS = 2e8


@dataclass(frozen=True)
class Limits:
    memory: int
    passes: float
    threads: int
    has_disk: bool  # factors may stay in the output


def make_plan(request: Request, choices: Choices, limits: Limits) -> Plan:
    """Return the plan, or raise a ``BudgetError`` with the least that would do."""
    ladders = _ladders(request, choices, limits)
    allowed = [ladder for ladder in ladders if least_passes(request, ladder[0]) <= limits.passes]
    best, best_cost = None, math.inf
    for ideal_cost, ladder in sorted(
        ((cost(request, ladder[0]), ladder) for ladder in allowed), key=lambda p: p[0]
    ):
        if ideal_cost >= best_cost:
            break
        fitting = _first_that_fits(request, ladder, limits.memory)
        if fitting and (price := cost(request, fitting)) < best_cost:
            best, best_cost = fitting, price
    if best is None:
        raise _refusal(request, choices, limits, ladders, allowed)
    if best.method in ("sketch", "sample", "psd"):
        deeper = (replace(best, depth=depth) for depth in DEPTHS if depth > best.depth)
        best = next(
            (settings for settings in deeper if least_memory(request, settings) <= limits.memory), best
        )
    passes = least_passes(request, best)
    wants_scores = request.treatment.centre and request.compute_u and best.fused and not best.transposed
    passes = max(passes, 2) if best.method in ("psd", "sample") else passes
    passes += wants_scores and best.method in ("sketch", "sample")
    peak = peak_memory(request, best, limits.memory, limits.threads)
    return Plan(
        request.matrix.shape, request.rank, int(min(passes, limits.passes)), peak, limits.memory, best
    )


def least_passes(request: Request, settings: Settings) -> int:
    treatment, wants_long = request.treatment, request.compute_u or settings.transposed
    if settings.method in ("one-pass", "psd"):
        return 1
    if settings.method == "exact":
        return 1 + wants_long + (treatment.missing == "mean")
    if settings.method == "sample" and not wants_long and treatment.missing != "mean":
        return 1
    steps = (settings.power_iterations or 0) if settings.method == "classic" else 0
    scores = treatment.centre and request.compute_u and settings.transposed and not settings.fused
    return 2 + 2 * steps + needs_own_survey(request, settings) + scores


def _ladders(request: Request, choices: Choices, limits: Limits) -> list[list[Settings]]:
    """Return, for each way to do the job, its settings from the best to the leanest."""
    return [list(_ladder(request, choices, limits, settings)) for settings in _ways(request, choices, limits)]


def _ways(request: Request, choices: Choices, limits: Limits) -> Iterator[Settings]:
    if choices.method == "psd":
        yield Settings("psd", fused=False, depth=2)
        return
    methods = ["exact", "sketch"] if choices.method == "auto" else [choices.method]
    treatment, streamed = request.treatment, request.matrix.shape[0] == UNKNOWN
    if "sketch" in methods and limits.passes < 2 and treatment.missing == "error" and not treatment.scale:
        methods.append("one-pass")
    for method in methods:
        # What is not known beforehand cannot be refused, so it goes to disk as it grows.
        open_ended = streamed or (method == "exact" and request.energy is not None)
        rooms = [limits.memory / 4] if open_ended else [math.inf, 0] if limits.has_disk else [math.inf]
        one_way = streamed or (method == "one-pass" and treatment.centre)
        layouts = {"sketch": [True] if streamed else [True, False], "classic": [False]}.get(method, [True])
        for room in rooms:
            for transposed in [False] if one_way else [False, True]:
                yield from (Settings(method, transposed, fused, room=room) for fused in layouts)


def _ladder(request: Request, choices: Choices, limits: Limits, way: Settings) -> Iterator[Settings]:
    m, n = oriented(request, way).shape
    if way.method == "exact":
        no_second_try = limits.passes <= least_passes(request, way)
        yield replace(way, precise=no_second_try or 0 < m * n * (n + 50) < SMALL_GRAM_FLOPS)
        return
    way = replace(
        way, power_iterations=power_steps(way.method, choices), nonzeros=choices.nonzeros or NONZEROS
    )
    for width in basis_widths(request.rank, n if m == UNKNOWN else min(m, n), choices):
        if way.method == "classic":
            yield replace(way, width=width, sketch_size=width, nonzeros=width)
            continue
        mixed = m if way.method in ("sketch", "psd") else UNKNOWN
        sizes = sketch_sizes(width, mixed, choices)
        # Merging two workers' sketches takes room for three.
        modest = [
            size for size in sizes if 3 * size * n * request.matrix.working_dtype.itemsize <= limits.memory
        ]
        yield from (replace(way, width=width, sketch_size=size) for size in modest or sizes[-1:])


def _first_that_fits(request: Request, ladder: list[Settings], memory: int) -> Settings | None:
    if least_memory(request, ladder[-1]) > memory:
        return None
    return next(settings for settings in ladder if least_memory(request, settings) <= memory)


def _refusal(
    request: Request,
    choices: Choices,
    limits: Limits,
    ladders: list[list[Settings]],
    allowed: list[list[Settings]],
) -> BudgetError:
    m, n = request.matrix.shape
    job = f"rank {request.rank} of a {'?' if m == UNKNOWN else m} x {n} matrix"
    fitting = [ladder[-1] for ladder in ladders if least_memory(request, ladder[-1]) <= limits.memory]
    remedies = []
    if passes := min(
        (least_passes(request, settings) for settings in fitting or (not allowed) * [w[-1] for w in ladders]),
        default=0,
    ):
        remedies.append(f"allow passes={passes}")
    if not allowed:
        return BudgetError(
            f"{job} needs {passes} passes with these options, but has {limits.passes:g}. Pass passes={passes}. No data was read."
        )
    least = min(least_memory(request, ladder[-1]) for ladder in allowed)
    remedies.append(f'raise memory to "{math.ceil(least / MiB * 1.02)}MiB"')
    if not limits.has_disk:
        on_disk = _ladders(request, choices, replace(limits, has_disk=True))
        spilled = min(
            least_memory(request, w[-1]) for w in on_disk if least_passes(request, w[-1]) <= limits.passes
        )
        if spilled < least:
            also = "" if spilled <= limits.memory else f' with memory="{math.ceil(spilled / MiB * 1.02)}MiB"'
            remedies.append(f'pass out="result.zarr"{also} to keep the factors on disk')
    return BudgetError(
        f"{job} needs {format_size(least)}, but memory is {format_size(limits.memory)}. "
        f"To run it, {', or '.join(remedies)}. No data was read."
    )

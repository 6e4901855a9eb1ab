"""Finds the cheapest settings that fit the budget, from metadata alone.

The settings are chosen for one block at a time, so the answer does not depend on the threads.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamsketch.core.errors import BudgetError
from streamsketch.core.job import Request, Settings
from streamsketch.core.matrix import UNKNOWN, format_shape
from streamsketch.core.sizes import MiB, format_size, quoted_size
from streamsketch.methods import glance
from streamsketch.methods.catalogue import NEEDS
from streamsketch.planning.memory import least_memory, peak_memory
from streamsketch.planning.plan import Plan
from streamsketch.planning.time import cost
from streamsketch.planning.widths import DEPTHS, Choices, ladder

SMALL_GRAM_FLOPS = 2e8


@dataclass(frozen=True)
class Limits:
    memory: int
    passes: float
    threads: int
    has_disk: bool  # factors may stay in the output


def make_plan(request: Request, choices: Choices, limits: Limits) -> Plan:
    """Return the plan, or raise a ``BudgetError`` with the least that would do."""
    exact_will_do = choices.may_be_exact and _is_small(request)
    best = _cheapest(request, Choices("exact"), limits) if exact_will_do else None
    best = best or _cheapest(request, choices, limits)
    if best and best.method == "sketch" and choices == Choices():
        # Only in place of a sketch: its saving is too unsure to give up an exact answer for.
        quicker = _cheapest(request, Choices("glance"), limits)
        best = quicker if quicker and cost(request, quicker) < cost(request, best) else best
    if best is None:
        raise _refusal(request, choices, limits)
    if best.method not in ("exact", "classic", "one-pass"):
        deeper = (replace(best, depth=depth) for depth in DEPTHS if depth > best.depth)
        best = next(
            (settings for settings in deeper if least_memory(request, settings) <= limits.memory), best
        )
    passes = NEEDS[best.method].usual_passes(request, best)
    peak = peak_memory(request, best, limits.memory, limits.threads)
    return Plan(
        request.matrix.shape, request.rank, int(min(passes, limits.passes)), peak, limits.memory, best
    )


def fits(request: Request, settings: Settings, limits: Limits) -> bool:
    has_room = (limits.has_disk or settings.room > 0) and least_memory(request, settings) <= limits.memory
    return has_room and _least_passes(request, settings) <= limits.passes


def _least_passes(request: Request, settings: Settings) -> int:
    return NEEDS[settings.method].least_passes(request, settings)


def _cheapest(request: Request, choices: Choices, limits: Limits) -> Settings | None:
    ranked = [(cost(request, rungs[0]), rungs) for rungs in _ladders(request, choices, limits)]
    best, best_cost = None, math.inf
    for ideal_cost, rungs in sorted(ranked, key=lambda pair: pair[0]):
        if ideal_cost < best_cost and _least_passes(request, rungs[0]) <= limits.passes:
            fitting = next((s for s in rungs if least_memory(request, s) <= limits.memory), None)
            if fitting and (price := cost(request, fitting)) < best_cost:
                best, best_cost = fitting, price
    return best


def _ladders(request: Request, choices: Choices, limits: Limits) -> list[list[Settings]]:
    """Return, for each way to do the job, its settings from the best to the leanest."""
    return [_ladder(request, choices, limits, settings) for settings in _ways(request, choices, limits)]


def _ways(request: Request, choices: Choices, limits: Limits) -> Iterator[Settings]:
    if choices.method == "psd":
        yield Settings("psd", fused=False, depth=2)
        return
    automatic = ["exact", "sketch"] if choices.may_be_exact else ["sketch"]
    methods = automatic if choices.method == "auto" else [choices.method]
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
                ways = (Settings(method, transposed, fused, room=room) for fused in layouts)
                yield from (way for way in ways if method != "glance" or glance.applies(request, way))


def _ladder(request: Request, choices: Choices, limits: Limits, way: Settings) -> list[Settings]:
    if way.method != "exact":
        return ladder(request, way, choices, limits.memory, limits.passes)
    no_second_try = limits.passes <= _least_passes(request, way)
    return [replace(way, precise=no_second_try or _is_small(request))]


def _is_small(request: Request) -> bool:
    """Say whether the exact method takes no longer than looking for a better one would."""
    shape = request.matrix.shape
    return 0 < math.prod(shape) * (min(shape) + 50) < SMALL_GRAM_FLOPS


def _refusal(request: Request, choices: Choices, limits: Limits) -> BudgetError:
    def needs(limits: Limits) -> list[tuple[int, float]]:
        leanest = [rungs[-1] for rungs in _ladders(request, choices, limits)]
        return [(_least_passes(request, settings), least_memory(request, settings)) for settings in leanest]

    def least_within(ways: list[tuple[int, float]]) -> float:
        return min((memory for passes, memory in ways if passes <= limits.passes), default=math.inf)

    ways = needs(limits)
    job = f"rank {request.rank} of a {format_shape(request.matrix.shape)} matrix"
    least, enough_passes = least_within(ways), [passes for passes, memory in ways if memory <= limits.memory]
    if least == math.inf:
        passes = min(enough_passes or [passes for passes, _ in ways])
        return BudgetError(
            f"{job} needs {passes} passes with these options, but has {limits.passes:g}. "
            f"Pass passes={passes}. No data was read."
        )
    remedies = [f"raise memory to {quoted_size(least)}"]
    if enough_passes:
        remedies.append(f"allow passes={min(enough_passes)}")
    if (spilled := least_within(needs(replace(limits, has_disk=True)))) < least - MiB:
        also = "" if spilled <= limits.memory else f" with memory={quoted_size(spilled)}"
        remedies.append(f'pass out="result.zarr"{also} to keep the factors on disk')
    return BudgetError(
        f"{job} needs {format_size(least)}, but memory is {format_size(limits.memory)}. "
        f"To run it, {', or '.join(remedies)}. No data was read."
    )

"""From a user's arguments to a solution: check, plan, run, and try again wider only if needed."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields, replace
from numbers import Real
from typing import get_args

import numpy as np

from streamsketch.accumulators.outputs import Gather
from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.job import Missing, Request, Settings, Treatment
from streamsketch.core.matrix import format_shape
from streamsketch.core.source import LazySource
from streamsketch.engine.checkpoint import stored_call
from streamsketch.engine.copying import keep_copy
from streamsketch.engine.options import whole_number
from streamsketch.engine.row_totals import passes_for_totals, with_row_totals
from streamsketch.engine.session import Session
from streamsketch.engine.tiling import Tiler
from streamsketch.linalg.arrays import double
from streamsketch.methods.catalogue import SOLVERS
from streamsketch.methods.first_pass import oriented
from streamsketch.methods.solution import Solution
from streamsketch.planning.plan import Plan
from streamsketch.planning.planner import Limits, fits, make_plan
from streamsketch.planning.time import LARGE_BLOCK
from streamsketch.planning.widths import Choices, basis_widths, usual_size
from streamsketch.sources.opening import open_matrix
from streamsketch.sources.stream import StreamSource

FIRST_RANK = 128  # tried first for `energy`
RANK_GROWTHS = (3, 2, 1.4)  # the first that fits the budget is tried next
SINGLE_PRECISION_TOL = 1e-6  # below this, float32 data is computed in float64
SMALL_MATRIX = 2**28  # bytes; with one pass allowed, a copy gives a better answer than any sketch


def checked_request(
    session: Session,
    choices: Choices,
    rank: int | None,
    energy: float | None,
    tol: float,
    compute_u: bool,
    treatment: Treatment,
) -> Request:
    if (rank is None) == (energy is None):
        raise InputError("Give either rank, the number of components, or energy, such as energy=0.99.")
    if energy is not None and not (isinstance(energy, Real) and 0 < energy <= 1):
        raise InputError(f"energy is a share of the squared norm, above 0 and at most 1, not {energy!r}.")
    if not (isinstance(tol, Real) and tol > 0):
        raise InputError(f"tol must be a positive relative error, such as 1e-2, not {tol!r}.")
    if treatment.missing not in get_args(Missing):
        raise InputError(f'missing must be "error", "mean" or "drop", not {treatment.missing!r}.')
    rank = FIRST_RANK if rank is None else whole_number("rank", rank)
    if session.single_pass and (reason := _second_pass_reason(choices, compute_u, treatment)):
        raise BudgetError(
            f"{reason} needs a second pass, but an iterator gives one. Pass a function that returns "
            "the iterator, or leave out method and sketch_size. No data was read."
        )
    matrix = session.matrix
    short_side = matrix.short_side
    if energy is None and rank > short_side:
        raise InputError(
            f"rank {rank} is above the smaller side of a {format_shape(matrix.shape)} matrix. "
            f"Use at most {short_side}."
        )
    if energy is None and rank > (choices.sketch_size or rank):
        raise InputError(
            f"sketch_size {choices.sketch_size} is below rank {rank}. Use several times the rank."
        )
    if tol < SINGLE_PRECISION_TOL:
        matrix = replace(matrix, precision=double(matrix.working_dtype))
    return Request(
        matrix, min(rank, short_side, choices.sketch_size or rank), energy, tol, compute_u, treatment
    )


def _second_pass_reason(choices: Choices, compute_u: bool, treatment: Treatment) -> str | None:
    if choices.may_be_exact:
        return None
    if treatment.missing == "mean" or (treatment.reweights and choices.method in ("auto", "sketch")):
        return "scale=True" if treatment.scale else f'missing="{treatment.missing}"'
    if choices.method == "classic" or (compute_u and choices.method in ("sample", "exact")):
        return f'method="{choices.method}"'
    return None


def plan_for(session: Session, request: Request, choices: Choices) -> Plan:
    """Plan the whole call, with any pass for row totals or for a copy."""
    totals, steps = passes_for_totals(session), with_row_totals(session, read=False).steps
    request = replace(request, matrix=replace(request.matrix, steps=steps))
    size = math.prod(request.matrix.shape) * request.matrix.working_dtype.itemsize
    can_copy = size > 0 and session.source.entries is None
    if can_copy and size <= _copy_limit(session, request, choices):
        plan = _plan_with_copy(session, request, choices, size)
    else:
        plan = _make_plan(request, choices, replace(_limits(session), passes=session.passes_left - totals))
        has_room = can_copy and size <= session.memory // 3
        if has_room and choices.may_be_exact and _is_held_whole(session, request, plan):
            with suppress(BudgetError):
                copying = _plan_with_copy(session, request, choices, size)
                plan = copying if copying.peak_memory <= session.memory else plan
    return replace(plan, passes=plan.passes + totals)


def _plan_with_copy(session: Session, request: Request, choices: Choices, size: int) -> Plan:
    matrix, limits = request.matrix, replace(_limits(session), passes=math.inf, memory=session.memory - size)
    copy = open_matrix(np.broadcast_to(np.zeros((), matrix.working_dtype), matrix.shape))
    plan = _make_plan(replace(request, matrix=copy), choices, limits)
    reading = Tiler(matrix, [Gather(matrix.shape, matrix.working_dtype)]).least_bytes()
    peak = max(plan.peak_memory + size, reading)
    return replace(plan, passes=1, peak_memory=peak, memory=session.memory, makes_copy=True)


def _is_held_whole(session: Session, request: Request, plan: Plan) -> bool:
    """Say whether each of several passes would decode most of the matrix at once, on one thread, only to drop it."""
    source = session.source
    if session.cluster or session.options.get("checkpoint") or isinstance(source, LazySource):
        return False
    block = Tiler(oriented(request, plan.settings), (), whole_rows=plan.settings.fused).smallest
    is_most = 2 * math.prod(block) > math.prod(source.shape) > LARGE_BLOCK
    return is_most and source.compressed and plan.passes > 1


def start(session: Session, request: Request, choices: Choices) -> tuple[Request, Settings]:
    """Plan, then make any pass that comes before the method's own."""
    plan = None if isinstance(session.source, StreamSource) else plan_for(session, request, choices)
    if plan:
        plan = replace(plan, settings=_settings_to_resume(session, request, choices, plan) or plan.settings)
        session.resume(_call(request, plan.settings))
    matrix, copy = replace(request.matrix, steps=with_row_totals(session).steps), None
    if plan and plan.makes_copy:
        copy = keep_copy(session, matrix, session.memory, spool=False)
    elif not plan and (limit := _copy_limit(session, request, choices)):
        copy = keep_copy(session, matrix, limit, _should_spool(session, request, choices))
    if copy:
        matrix, plan = replace(copy, precision=matrix.precision), None
        if request.rank > min(matrix.shape) and request.energy is None:
            raise InputError(
                f"rank {request.rank} is above the {matrix.shape[0]} rows that the iterator gave."
            )
        request = replace(request, rank=min(request.rank, *matrix.shape))
    request = replace(request, matrix=matrix)
    plan = plan or _make_plan(request, choices, _limits(session))
    return replace(request, rank=plan.rank), plan.settings


def solve(session: Session, request: Request, choices: Choices) -> Solution:
    """Run the method, and again while it gives too few values or too few digits and more can be had."""
    request, settings = start(session, request, choices)
    while True:
        solution = SOLVERS[settings.method](session, request, settings)
        retry = _plan_retry(session, request, choices, solution)
        if retry is None:
            return solution  # its error estimate says what it lacks
        request, settings = retry
        del solution  # its factors make room for the next


def _plan_retry(
    session: Session, request: Request, choices: Choices, solution: Solution
) -> tuple[Request, Settings] | None:
    if session.passes_left < 2:
        return None
    for wider in _wider_requests(request, choices, solution):
        with suppress(BudgetError):
            return wider, make_plan(wider, choices, _limits(session)).settings
    return None


def _wider_requests(request: Request, choices: Choices, solution: Solution) -> Iterator[Request]:
    """Yield the requests that would mend what ``solution`` lacks, the most promising first."""
    matrix, rank = request.matrix, request.rank
    most = min(*matrix.shape, choices.sketch_size or math.inf)
    if solution.lacks_energy and rank < most:
        for growth in RANK_GROWTHS:
            yield replace(request, rank=math.ceil(min(growth * rank, most)))
    elif (
        matrix.working_dtype != double(matrix.working_dtype) and (1.5 * solution.rounding > request.tol).any()
    ):
        yield replace(request, matrix=replace(matrix, precision=double(matrix.working_dtype)))


def _make_plan(request: Request, choices: Choices, limits: Limits) -> Plan:
    """With ``energy``, plan for as many values as fit; the exact method finds them all at once."""
    while request.energy is not None and request.rank > 1:
        with suppress(BudgetError):
            plan = make_plan(request, choices, limits)
            if plan.method == "exact":
                with suppress(BudgetError):
                    everything = replace(request, rank=request.matrix.short_side)
                    return make_plan(everything, replace(choices, method="exact"), limits)
            return plan
        request = replace(request, rank=request.rank // 2)
    return make_plan(request, choices, limits)


def _limits(session: Session) -> Limits:
    # A stream that has been consumed must not be refused, so its factors may go to a temporary folder.
    has_disk = session.destination is not None or session.single_pass
    return Limits(session.memory, session.passes_left, session.reading_threads, has_disk)


def _copy_limit(session: Session, request: Request, choices: Choices) -> int:
    """Return the size up to which the only pass is best spent on a copy: that of the sketch it replaces."""
    if session.pass_limit != 1 or not choices.may_be_exact:
        return 0
    if not session.single_pass and session.source.in_memory is False and not request.compute_u:
        return 0
    return min(session.memory // 3, max(SMALL_MATRIX, _sketch_size(request, choices) * _row_bytes(request)))


def _should_spool(session: Session, request: Request, choices: Choices) -> bool:
    """Say whether a long stream should go to disk: if a sketch would be as large, or cannot do the job."""
    size = _sketch_size(request, choices)
    try:
        settings = _make_plan(request, choices, _limits(session)).settings
    except BudgetError:
        return True
    if settings.method == "exact":
        return False
    return request.matrix.shape[1] <= size or (
        settings.sketch_size < size and session.destination is not None
    )


def _sketch_size(request: Request, choices: Choices) -> int:
    return usual_size(basis_widths(request.rank, request.matrix.shape[1], choices)[0])


def _row_bytes(request: Request) -> int:
    return request.matrix.shape[1] * request.matrix.working_dtype.itemsize


def _settings_to_resume(session: Session, request: Request, choices: Choices, plan: Plan) -> Settings | None:
    """Return a checkpoint's settings if they will still do. Another budget or release may plan others."""
    stored = stored_call(session.options.get("checkpoint"))
    if plan.makes_copy or not all(field.name in stored for field in fields(Settings)):
        return None
    room = 0 if stored["room"] == "disk" else plan.settings.room or math.inf
    settings = replace(Settings(**{field.name: stored[field.name] for field in fields(Settings)}), room=room)
    # With `energy`, the method decides for how many values the plan is.
    is_same_job = stored["rank"] == request.rank and (
        request.energy is None or settings.public_method == plan.method
    )
    request = replace(request, rank=plan.rank)
    will_do = is_same_job and choices.allow(settings, plan.rank) and fits(request, settings, _limits(session))
    return settings if will_do else None


def _call(request: Request, settings: Settings) -> dict[str, object]:
    """Return what a checkpoint must agree on."""
    treatment = request.treatment
    groups = None if treatment.groups is None else hashlib.sha256(treatment.groups.tobytes()).hexdigest()
    asked = {name: getattr(request, name) for name in ("rank", "energy", "tol", "compute_u")}
    planned = {**asdict(settings), "room": "memory" if settings.room else "disk"}
    return {**asked, **vars(treatment), "groups": groups, **planned}

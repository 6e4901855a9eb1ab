"""The dask graph of one round of a pass, and what its tasks do on a worker.

Every task is pure, so dask may run it again after losing a worker and no row is counted twice.
"""

import asyncio
import collections
import itertools
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from streamsketch.core.accumulator import State
from streamsketch.core.errors import InputError, StreamsketchError
from streamsketch.core.source import Box, LazySource, Reader, Source
from streamsketch.engine.allocator import reusing_memory
from streamsketch.engine.threads import Tally, Work, fold
from streamsketch.linalg.arrays import Array
from streamsketch.storage.disk import explained_full_disk

PROGRESS_TOPIC = "streamsketch-progress"
PROGRESS_SECONDS = 1.0
STOP_SECONDS = 10.0

T = TypeVar("T")
Outcome = tuple[list[State], Tally]


@dataclass(frozen=True, eq=False)
class Order:
    """What every task of a round needs. It is one node of the graph, so a worker gets it once."""

    work: Work
    inheritances: list[dict[str, Array]]
    fingerprint: str | None  # what the client saw, if the worker opens the user's file
    call: str  # the same in all passes of one call
    markers: Sequence[str] = ()  # files that the client has put in the folders that workers write to
    # New for each round, so that dask never returns an earlier result.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def merge(self, total: Outcome, part: Outcome) -> None:
        for accumulator, state, other in zip(self.work.accumulators, total[0], part[0], strict=True):
            accumulator.merge(state, other)
        total[1].add(part[1])


def build_graph(
    order: Order, runs: list[list[Box]], label: str, addresses: Sequence[str], roots: int
) -> list[Any]:
    """Fold each run, and merge in a tree down to ``roots`` tasks. Run i prefers worker ``addresses[i]``."""
    from dask.base import annotate
    from dask.delayed import delayed

    def task(name: str, index: int, function: Callable[..., Outcome], *arguments: Any) -> Any:
        key = (f"{name}-{order.token}", index)
        return delayed(function, name=name)(shared, *arguments, dask_key_name=key)

    source, chunks = order.work.matrix.source, iter(())
    if isinstance(source, LazySource):
        # Chunks arrive as dependencies, so the array's own graph stays out of the order.
        chunks = iter(source.delayed([box for run in runs for box in run]))
        matrix = replace(order.work.matrix, source=_Outline(source))
        order = replace(order, work=replace(order.work, matrix=matrix))
    shared = delayed(_Sealed(order), name=f"operands-{order.token}", traverse=False)
    level = []
    for index, run in enumerate(runs):
        # Left alone, dask would give one worker a run for each of its threads, and others none.
        hint = {"workers": [addresses[index]], "allow_other_workers": True} if index < len(addresses) else {}
        with annotate(**hint):
            level.append(task(label, index, _fold_run, _Sealed(run), *itertools.islice(chunks, len(run))))
    merges = itertools.count()
    while len(level) > roots:
        pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
        level = [task("merge", next(merges), _merge, *pair) if len(pair) == 2 else pair[0] for pair in pairs]
    return level


async def until_stopped(token: str, dask_worker: Any) -> None:
    """Wait until this worker has left the cancelled tasks of a round."""
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline and any(token in str(key) for key in dask_worker.active_keys):
        await asyncio.sleep(0.02)


class _Sealed(Generic[T]):
    """Keeps dask from searching a value for tasks, and from printing its credentials in a log."""

    def __init__(self, value: T) -> None:
        self.value = value


class _Outline(Source):
    """The little of a lazy source that turning its chunks into blocks needs."""

    def __init__(self, source: LazySource) -> None:
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype

    def open(self) -> Reader:
        raise TypeError(f"The chunks of {self.name} are given to a run, not read by it.")

    def fingerprint(self) -> str:
        return self.name


class _Heartbeat:
    """Called after each block: tells the client how far a run is, and ends a run that was cancelled."""

    def __init__(self, worker: Any, token: str) -> None:
        self._worker, self._token, self._key = worker, token, worker.get_current_task()
        self._done, self._told = 0, time.monotonic()

    def __call__(self, box: Box) -> None:
        self._done += 1
        self.require_wanted()
        if time.monotonic() - self._told > PROGRESS_SECONDS:
            self._worker.log_event(PROGRESS_TOPIC, (self._token, self._key[1], self._done))
            self._told = time.monotonic()

    def require_wanted(self) -> None:
        from distributed import Reschedule

        # Dask cannot interrupt a thread. It only marks the task, also when the client has died.
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled":
            raise Reschedule  # not an error, in case dask wants the task again after all


# By the worker's address. A task uses all of its worker's threads and budget, so they take turns.
_turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
_verified_call: dict[str, str] = {}


def _fold_run(sealed: _Sealed[Order], run: _Sealed[list[Box]], *chunks: Any) -> Outcome:
    from distributed import get_worker

    order, worker = sealed.value, get_worker()
    work, heartbeat = order.work, _Heartbeat(worker, order.token)
    with _turns[worker.address]:
        heartbeat.require_wanted()
        states = [
            State(accumulator.start() | {name: array.copy() for name, array in inherited.items()})
            for accumulator, inherited in zip(work.accumulators, order.inheritances, strict=True)
        ]
        try:
            with explained_full_disk(), reusing_memory():
                _require_shared_files(order, worker.address)
                return states, fold(work, itertools.zip_longest(run.value, chunks), states, heartbeat)
        except (StreamsketchError, OSError) as error:
            kind = InputError if isinstance(error, InputError | FileNotFoundError) else StreamsketchError
            name = worker.address if worker.name == worker.address else f"{worker.name} ({worker.address})"
            raise kind(f"On worker {name}, in a pass over {work.matrix.source.name}: {error}") from None


def _require_shared_files(order: Order, address: str) -> None:
    for marker in order.markers:
        if not os.path.exists(marker):
            raise InputError(
                f"it cannot see the folder {os.path.dirname(marker)}, where workers write a factor too "
                "large for memory. Put out= and checkpoint= on storage that every worker shares; without "
                "them, set TMPDIR to such a folder."
            )
    # Listing a large store is slow, so it is done once. The client notices later changes.
    if order.fingerprint is None or _verified_call.get(address) == order.call:
        return
    advice = "Put the data on storage that every worker shares, at the same path, and do not change it."
    try:
        fingerprint = order.work.matrix.source.fingerprint()
    except (InputError, OSError) as error:
        raise InputError(f"it cannot open the data. {error} {advice}") from None
    if fingerprint != order.fingerprint:
        raise InputError(f"the data is not what the client opened, or has changed since. {advice}")
    _verified_call[address] = order.call


def _merge(sealed: _Sealed[Order], first: Outcome, second: Outcome) -> Outcome:
    """Merge into a copy: dask may run this task again, on the same inputs."""
    from distributed import get_worker

    with _turns[get_worker().address]:
        states = [State({name: array.copy("K") for name, array in state.items()}) for state in first[0]]
        outcome = states, replace(first[1])
        sealed.value.merge(outcome, second)
    return outcome

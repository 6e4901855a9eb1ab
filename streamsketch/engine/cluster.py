"""Folds runs of blocks on a dask cluster, and merges their states in a tree."""

import collections
import itertools
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from streamsketch.core.accumulator import State
from streamsketch.core.errors import InputError, StreamsketchError, require
from streamsketch.core.source import Box, LazySource
from streamsketch.engine.threads import Tally, Work, fold
from streamsketch.linalg.arrays import Array

# A run should read far more than the state that it hands on, yet be cheap to lose with its worker.
READ_PER_STATE = 64
SHORTEST_RUN = 2**30


@dataclass(frozen=True, eq=False)
class Order:
    """What every task of one pass needs. It is one node of the graph, so a worker gets it once."""

    work: Work
    inheritances: list[dict[str, Array]]
    fingerprint: str | None  # what the client saw, if the worker opens the user's file
    token: str  # new for each pass, so that dask never returns an earlier result


Outcome = tuple[list[State], Tally]


class Cluster:
    def __init__(self, client: Any) -> None:
        distributed = require("distributed", "cluster", "client=")
        if not isinstance(client, distributed.Client):
            raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
        self.client = client
        workers = self._workers()
        self.workers = max(len(workers), 1)
        self.threads = min((worker["nthreads"] for worker in workers), default=1)
        self.memory = min((worker["memory_limit"] for worker in workers if worker["memory_limit"]), default=0)

    def fold(
        self,
        work: Work,
        boxes: list[Box],
        states: list[State],
        advance: Callable[[Box], None],
        *,
        label: str,
        runs: int,
        fingerprint: str | None,
    ) -> Tally:
        inheritances = [a.inheritance(state) for a, state in zip(work.accumulators, states, strict=True)]
        order = Order(work, inheritances, fingerprint, uuid.uuid4().hex)
        edges = [len(boxes) * run // min(runs, len(boxes)) for run in range(min(runs, len(boxes)) + 1)]
        batches = [boxes[start:stop] for start, stop in itertools.pairwise(edges)]
        roots, marks = build_graph(order, batches, label)
        with warnings.catch_warnings():
            # In the graph, unlike scattered data, operands survive the loss of every worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = self.client.compute([*marks, *roots], optimize_graph=False)
        tally = Tally()
        try:
            for future, batch in itertools.zip_longest(futures, batches):
                outcome = self._result(future)
                for box in batch or ():
                    advance(box)
                if outcome is not None:
                    _merge_into(order, (states, tally), outcome)
        except BaseException:
            self.client.cancel(futures)
            raise
        return tally

    def _workers(self) -> list[dict[str, Any]]:
        return list(self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"].values())

    def _result(self, future: Any) -> Any:
        """Wait for a result, but not for ever on a cluster where nothing can run."""
        import dask.config
        from dask.utils import parse_timedelta

        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        alive = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if future.status == "error":
                    raise
            if any(worker["status"] == "running" for worker in self._workers()):
                alive = time.monotonic()
            elif time.monotonic() - alive > patience:
                raise StreamsketchError(
                    f"The cluster has had no running worker for {patience:g} s. Start some and call "
                    "client.wait_for_workers(n) first. If they are paused, lower memory= below their limit."
                )


def count_runs(data_bytes: float, state_bytes: float, workers: int) -> int:
    """Return how many runs to cut a pass into: the same number for each worker."""
    run_bytes = max(READ_PER_STATE * state_bytes, SHORTEST_RUN)
    return workers * max(1, int(data_bytes / workers / run_bytes))


def build_graph(order: Order, batches: list[list[Box]], label: str) -> tuple[list[Any], list[Any]]:
    """Return the at most two tasks that hold a pass's result, and an empty one that follows each run."""
    from dask.delayed import delayed

    def task(name: str, index: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        return delayed(function)(*arguments, dask_key_name=(f"{name}-{order.token}", index))

    source = order.work.matrix.source
    values = iter([])
    if isinstance(source, LazySource):
        # Chunks arrive as dependencies, so the array's own graph stays out of the order.
        values = iter(source.delayed([box for batch in batches for box in batch]))
        stand_in = _Described(source)
        order = replace(order, work=replace(order.work, matrix=replace(order.work.matrix, source=stand_in)))
    shared = delayed(_Sealed(order), name=f"operands-{order.token}", traverse=False)
    level = [
        task(label, index, _fold_run, shared, _Sealed(batch), list(itertools.islice(values, len(batch))))
        for index, batch in enumerate(batches)
    ]
    marks = [task("progress", index, _nothing, run) for index, run in enumerate(level)]
    merges = itertools.count()
    while len(level) > 2:
        pairs = [level[start : start + 2] for start in range(0, len(level), 2)]
        level = [task("merge", next(merges), _merge, shared, *p) if len(p) == 2 else p[0] for p in pairs]
    return level, marks


class _Sealed:
    """Keeps dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Described:
    """The little of a lazy source that turning its chunks into blocks needs."""

    def __init__(self, source: LazySource) -> None:
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype


# A run uses all of its worker's threads and budget, so a worker takes one at a time.
_turns: dict[str, threading.Lock] = collections.defaultdict(threading.Lock)
_verified: dict[str, str] = {}


def _fold_run(sealed: _Sealed, batch: _Sealed, values: list[Any]) -> Outcome:
    from distributed import get_worker

    order, worker = sealed.value, get_worker()
    work, source = order.work, order.work.matrix.source
    with _turns[worker.address]:
        states = [
            State(accumulator.start() | {name: array.copy() for name, array in inherited.items()})
            for accumulator, inherited in zip(work.accumulators, order.inheritances, strict=True)
        ]
        try:
            if order.fingerprint is not None and _verified.get(worker.address) != order.token:
                if source.fingerprint() != order.fingerprint:
                    raise InputError(
                        f"{source.name} is not the file that the client opened. Put it on storage that "
                        "every worker shares, and do not change it during a run."
                    )
                _verified[worker.address] = order.token
            return states, fold(work, itertools.zip_longest(batch.value, values), states, _nothing)
        except (InputError, OSError) as error:
            kind = InputError if isinstance(error, InputError | FileNotFoundError) else StreamsketchError
            raise kind(
                f"On worker {worker.name} ({worker.address}), reading {source.name}: {error}"
            ) from None


def _merge(sealed: _Sealed, first: Outcome, second: Outcome) -> Outcome:
    """Merge into a copy: dask may run this task again, on the same inputs."""
    states = [State({name: array.copy() for name, array in state.items()}) for state in first[0]]
    outcome = states, replace(first[1])
    _merge_into(sealed.value, outcome, second)
    return outcome


def _merge_into(order: Order, total: Outcome, part: Outcome) -> None:
    for accumulator, state, other in zip(order.work.accumulators, total[0], part[0], strict=True):
        accumulator.merge(state, other)
    total[1].add(part[1])


def _nothing(_: object) -> None:
    return None

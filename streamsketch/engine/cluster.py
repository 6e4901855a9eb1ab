"""The client's side of a pass on a dask cluster: it submits a round, watches it, and takes its states."""

import functools
import itertools
import math
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from streamsketch.core.accumulator import State
from streamsketch.core.errors import InputError, StreamsketchError, require
from streamsketch.core.sizes import MiB
from streamsketch.core.source import Box, LazySource
from streamsketch.engine.tasks import PROGRESS_SECONDS, PROGRESS_TOPIC, Order, build_graph, until_stopped
from streamsketch.engine.threads import Tally, Work
from streamsketch.storage.disk import explained_failure

# A run should read far more than the state that it hands on, yet be cheap to lose with its worker.
READ_PER_STATE = 64
SHORTEST_RUN = 8192 * MiB
# All the chunks of a run over a dask array are in memory before it starts, so these runs are shorter.
LAZY_READ_PER_STATE = 8
SHORTEST_LAZY_RUN = 64 * MiB
# Worth fetching from its worker, which is several times faster than through the scheduler.
LARGE_STATE = 16 * MiB


def count_rounds(data_bytes: float, state_bytes: float, workers: int) -> int:
    """Return how many rounds, of one run on each worker, to cut a pass over stored data into."""
    return max(1, int(data_bytes / workers / max(READ_PER_STATE * state_bytes, SHORTEST_RUN)))


def count_lazy_runs(data_bytes: float, state_bytes: float, most_bytes: float) -> int:
    """Return how many runs, of at most ``most_bytes``, to cut a pass over a dask array into."""
    return math.ceil(data_bytes / min(most_bytes, max(LAZY_READ_PER_STATE * state_bytes, SHORTEST_LAZY_RUN)))


def split(boxes: list[Box], count: int) -> list[list[Box]]:
    """Cut ``boxes`` into at most ``count`` runs of nearly equal length."""
    count = min(count, len(boxes))
    edges = (len(boxes) * run // count for run in range(count + 1))
    return [boxes[start:stop] for start, stop in itertools.pairwise(edges)]


class Cluster:
    def __init__(self, client: Any) -> None:
        distributed = require("distributed", "cluster", "client=")
        if not isinstance(client, distributed.Client):
            raise InputError(
                f"client must be a dask.distributed.Client, not {type(client).__name__}. "
                "Pass client=Client(address) or client=Client(cluster)."
            )
        if client.asynchronous:
            raise InputError("client is asynchronous. Make one without asynchronous=True.")
        self.client, self._call = client, uuid.uuid4().hex
        workers = self._workers().values()
        self.threads: int = min((worker["nthreads"] for worker in workers), default=1)
        self.memory: int = min(filter(None, (worker["memory_limit"] for worker in workers)), default=0)

    def addresses(self) -> list[str]:
        """Return the workers that take tasks now. Each round asks again, so new ones are used."""
        return [address for address, worker in self._workers().items() if worker["status"] == "running"]

    def fold(
        self,
        work: Work,
        runs: list[list[Box]],
        states: list[State],
        advance: Callable[[Box], None],
        *,
        label: str,
        fingerprint: str | None,
        folders: Sequence[str],
        workers_merge: bool,
    ) -> Tally:
        """Add the runs to ``states``. Workers write to the local ``folders``, which they must share."""
        inheritances = [a.inheritance(state) for a, state in zip(work.accumulators, states, strict=True)]
        # The chunks of a dask array, and with them its runs, are best placed by dask.
        addresses = [] if isinstance(work.matrix.source, LazySource) else self.addresses()
        tally, progress = Tally(), _Progress(runs, advance)
        is_large = sum(accumulator.state_bytes() for accumulator in work.accumulators) > LARGE_STATE
        with _marked(folders) as markers:
            order = Order(work, inheritances, fingerprint, self._call, markers)
            roots = build_graph(order, runs, label, addresses, 2 if workers_merge else len(runs))
            with self._running(roots, order.token) as futures:
                for future in self._as_finished(futures, order.token, progress):
                    direct = is_large and self._reaches_workers
                    order.merge((states, tally), self.client.gather(future, direct=direct))
                    future.release()  # now, not when the garbage collector gets to it
        for index, run in enumerate(runs):
            progress.reach(index, len(run))
        return tally

    @contextmanager
    def _running(self, tasks: list[Any], token: str) -> Iterator[list[Any]]:
        from distributed import KilledWorker

        # In the graph, unlike scattered data, operands survive the loss of every worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = self.client.compute(tasks, optimize_graph=False)
        try:
            yield futures
        except BaseException as error:
            # A run that went on would write into folders that are about to be removed.
            with suppress(Exception):
                self.client.cancel(futures)
                self.client.run(until_stopped, token, on_error="ignore")
            if isinstance(error, KilledWorker):
                raise StreamsketchError(
                    f"One task lost its worker several times, last {error.last_worker.address}. If workers "
                    "ran out of memory, lower memory= to half of their limit; otherwise see their logs."
                ) from error
            if isinstance(error, CancelledError):
                raise StreamsketchError(
                    f"The cluster dropped the pass: {error} Check its scheduler and run again, with "
                    "checkpoint= to keep the progress next time."
                ) from error
            raise

    def _as_finished(self, futures: list[Any], token: str, progress: "_Progress") -> Iterator[Any]:
        """Yield the futures as they finish. Meanwhile follow the runs, and give up if none can go on."""
        import dask.config
        from dask.utils import parse_timedelta

        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        waiting, alive = len(futures), time.monotonic()
        while waiting:
            with suppress(queue.Empty):
                yield finished.get(timeout=PROGRESS_SECONDS)
                waiting -= 1
                continue
            if any(map(_is_active, self._workers().values())):
                alive = time.monotonic()
            elif time.monotonic() - alive > patience:
                raise StreamsketchError(
                    f"The cluster has had no running worker for {patience:g} s. Start some and call "
                    "client.wait_for_workers(n) first. If they are paused, lower memory= below their limit."
                )
            for _, (sender, index, done) in self.client.get_events(PROGRESS_TOPIC):
                if sender == token:
                    progress.reach(index, done)

    @functools.cached_property
    def _reaches_workers(self) -> bool:
        """Behind a gateway or a firewall, the client can talk only to the scheduler."""
        if self.client.direct_to_workers is not None:
            return bool(self.client.direct_to_workers)
        hosts = {worker["host"]: address for address, worker in self._workers().items()}
        try:
            for address in hosts.values():
                self.client.sync(self.client.rpc(address).identity, callback_timeout=2)
        except OSError:
            return False
        return True

    def _workers(self) -> dict[str, dict[str, Any]]:
        if self.client.status != "running":
            raise StreamsketchError(
                "The dask client is closed or has lost its scheduler. Make a new Client and run again."
            )
        return dict(self.client.scheduler_info(n_workers=-1)["workers"])


def _is_active(worker: dict[str, Any]) -> bool:
    """A paused worker starts nothing, but finishes what it has begun."""
    return bool(worker["status"] == "running" or worker["metrics"]["task_counts"].get("executing"))


class _Progress:
    """Counts each box once, however often its run is made."""

    def __init__(self, runs: list[list[Box]], advance: Callable[[Box], None]) -> None:
        self._runs, self._advance, self._done = runs, advance, [0] * len(runs)

    def reach(self, index: int, done: int) -> None:
        for box in self._runs[index][self._done[index] : done]:
            self._advance(box)
            self._done[index] += 1


@contextmanager
def _marked(folders: Sequence[str]) -> Iterator[list[str]]:
    """Put a file in each folder, by which a worker can tell it from one of that name on its own disk."""
    markers = [Path(folder, f".shared-{uuid.uuid4().hex}") for folder in folders]
    with ExitStack() as cleanup:
        for marker in markers:
            with explained_failure(f"write to {marker.parent}"):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
            cleanup.callback(marker.unlink, missing_ok=True)
        yield [str(marker) for marker in markers]

"""A job far too large to run here: its plan and its task graphs, built from metadata alone."""

import tempfile
from dataclasses import dataclass

import numpy as np

from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch


@dataclass
class _Auditor:
    """Stands in for the cluster: it builds each round's graph, and counts what running it would move."""

    workers: int
    rounds: int = 0
    tasks: int = 0
    moved_bytes: int = 0
    client_bytes: int = 0  # its own states, and those that arrive

    def addresses(self) -> list[str]:
        return [f"worker-{index}" for index in range(self.workers)]

    def fold(self, work, runs, states, _advance, *, label: str, workers_merge: bool, **_):
        from streamsketch.engine.tasks import Order, build_graph
        from streamsketch.engine.threads import Tally

        order = Order(work, [{} for _ in states], None, "")
        roots = build_graph(order, runs, label, self.addresses(), 2 if workers_merge else len(runs))
        # Each run is sent the operands and hands on its state. Workers write tall factors themselves.
        holders = [*map(vars, work.accumulators), *states]
        arrays = [value for holder in holders for value in holder.values() if isinstance(value, np.ndarray)]
        self.moved_bytes += len(runs) * sum(array.nbytes for array in arrays)
        self.client_bytes = max(
            self.client_bytes, 2 * sum(a.nbytes for state in states for a in state.values())
        )
        self.tasks += len({key for root in roots for key in root.dask})
        self.rounds += 1
        return Tally()


def graphs(job: Job, shape: tuple[int, int], chunks: tuple[int, int], threads: int) -> dict:
    """Plan an SVD, and cut two whole passes into graphs as the engine would."""
    import zarr

    import streamsketch as ss
    from streamsketch.core.job import Request
    from streamsketch.engine.scan import Resources, Scan
    from streamsketch.methods.catalogue import NEEDS
    from streamsketch.methods.first_pass import oriented

    cluster = _Auditor(job.workers)
    with tempfile.TemporaryDirectory() as folder:
        zarr.create_array(f"{folder}/a.zarr", shape=shape, chunks=chunks, dtype="float32")
        with Stopwatch() as watch:
            request = Request(ss.open_matrix(f"{folder}/a.zarr"), job.rank)
            plan = ss.plan(
                request.matrix, job.rank, method="sketch", memory=job.memory * 2**20, out=f"{folder}/out.zarr"
            )
            passes = [
                phase
                for phase in NEEDS[plan.settings.method].phases(request, plan.settings)
                if phase.accumulators
            ]
            for phase in passes[: plan.passes]:
                resources = Resources(
                    plan.memory - phase.held, threads, cluster, None, 0, None, "pass", False
                )
                Scan(oriented(request, plan.settings), phase.accumulators, resources).run()
    note = (
        f"computed: {plan.passes} passes, {cluster.tasks} tasks in {cluster.rounds} graphs, "
        f"{cluster.moved_bytes / 1e9:.0f} GB moved between machines, "
        f"{cluster.client_bytes / 1e9:.1f} GB on the client"
    )
    return watch.row(label="streamsketch", method=plan.method, note=note)

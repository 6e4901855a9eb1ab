"""The memory of each worker, and the graphs of a job far too large to run."""

import threading

import numpy as np
import psutil
import pytest
import zarr

import streamsketch as ss
from streamsketch.core.sizes import MiB
from streamsketch.engine.cluster import Cluster
from streamsketch.engine.tasks import Order, build_graph
from streamsketch.engine.threads import Tally


def test_each_worker_keeps_to_the_budget_while_large_sketches_merge(cluster, tmp_path):
    # Only the corners are stored, so 550 MiB cost nothing to write.
    array = zarr.create_array(tmp_path / "a.zarr", shape=(12_000, 12_000), chunks=(400, 12_000), dtype="f4")
    array[0, 0], array[-1, -1] = 3, 4
    client, memory = cluster.scale(3), 400 * MiB
    ss.svd(
        ss.open_matrix(array).select(rows=slice(600)), 2, method="sketch", client=client
    )  # loads libraries
    workers = [psutil.Process(process.pid) for process in cluster.workers.values()]
    before, samples, done = [worker.memory_info().rss for worker in workers], [], threading.Event()

    def watch():
        while not done.wait(0.01):
            samples.append([worker.memory_info().rss for worker in workers])

    threading.Thread(target=watch, daemon=True).start()
    try:
        result = ss.svd(array, 2, method="sketch", sketch_size=2800, memory=memory, client=client)
    finally:
        done.set()
    np.testing.assert_allclose(result.s, [4, 3], rtol=1e-4)
    growth = np.max(samples, axis=0) - before
    assert 100 * MiB < growth.max() < memory + 200 * MiB, growth / MiB


@pytest.mark.parametrize("direct", [None, False])
def test_a_large_state_comes_straight_from_its_worker_unless_forbidden(client, tmp_path, monkeypatch, direct):
    asked, gather = [], client.gather
    monkeypatch.setattr("streamsketch.engine.cluster.LARGE_STATE", 0)
    monkeypatch.setattr(client, "direct_to_workers", direct)
    monkeypatch.setattr(client, "gather", lambda f, direct: asked.append(direct) or gather(f, direct=direct))
    array = zarr.create_array(tmp_path / "a.zarr", data=np.diag([3.0, 2, 1]))
    np.testing.assert_allclose(ss.svd(array, 2, client=client).s, [3, 2])
    assert set(asked) == {direct is None}


class PassEnds(Exception):
    pass


class ClusterOnPaper(Cluster):
    """200 workers of 8 threads and 32 GiB. It builds the graphs of a pass, and runs none."""

    def __init__(self, rows):
        self.threads, self.memory, self.rows = 8, 32 * 2**30, rows
        self.tasks, self.spans = [], []

    def addresses(self):
        return [f"worker-{index}" for index in range(200)]

    def fold(self, work, runs, states, advance, *, label, **_):
        roots = build_graph(Order(work, [], None, ""), runs, label, self.addresses(), 2)
        self.tasks.append(len({key for root in roots for key in root.dask}))
        self.spans += [(box[0].start, box[0].stop) for run in runs for box in run]
        if sum(stop - start for start, stop in self.spans) >= self.rows:
            raise PassEnds
        return Tally()


def test_the_graphs_for_ten_terabytes_come_from_metadata(tmp_path, monkeypatch):
    shape = 125_000_000, 20_000
    array = zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=(2000, 20_000), dtype="f4")
    paper = ClusterOnPaper(shape[0])
    monkeypatch.setattr("streamsketch.engine.session.Cluster", lambda client: paper)
    options = {"client": paper, "out": tmp_path / "r.zarr"}
    plan = ss.plan(array, 100, **options)
    assert (plan.method, plan.passes) == ("sketch", 2)
    with pytest.raises(PassEnds):
        ss.svd(array, 100, **options)
    starts, stops = np.transpose(sorted(paper.spans))
    assert starts.tolist() == [0, *stops[:-1]]
    # The sample of the first pass is all zeros here, so the rest follows it.
    assert paper.tasks[0] <= 2 * 16
    assert set(paper.tasks[1:]) == {1 + 200 + 198}  # the operands, the runs and the merges of a round
    assert len(paper.tasks[1:]) <= 6

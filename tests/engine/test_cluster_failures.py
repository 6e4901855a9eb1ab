"""Lost workers, files that workers cannot see, an empty cluster, and Ctrl-C."""

import os
import shutil
import signal
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import dask
import h5py
import numpy as np
import pytest
from distributed import Client

import streamsketch as ss
from tests.engine.processes import DaskProcesses, wait_until
from tests.engine.watched import Watch, assert_same, decaying, die, stored

pytestmark = pytest.mark.usefixtures("small_blocks")

ON_DISK = {"memory": "6MiB", "method": "exact"}


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    """Forty blocks, whose left factor of rank 20 does not fit ``ON_DISK``."""
    return stored(tmp_path_factory.mktemp("tall") / "a.zarr", decaying(40_000, 24, "float32"), (1000, 24))


@pytest.mark.parametrize("at", [9, 21], ids=["pass 1", "pass 2"])
def test_a_killed_worker_changes_nothing(cluster, tmp_path, at):
    path, watch = stored(tmp_path / "a.zarr", decaying(600, 120) + 1, (50, 120)), Watch(tmp_path / "log")
    found = ss.pca(watch.matrix(path, at, die), 5, method="sketch", client=cluster.scale(3))
    expected = ss.pca(path, 5, method="sketch")
    assert sum(process.poll() is not None for process in cluster.workers.values()) == 1
    assert_same(found, expected, ("scores", "singular_values", "components", "mean", "total_variance"))
    assert watch.reads > 12 * found.report.passes


def test_a_worker_killed_while_it_writes_a_factor_changes_nothing(client, tall, tmp_path):
    matrix = Watch(tmp_path / "log").matrix(tall, 65, die)
    found = ss.svd(matrix, 20, out=tmp_path / "u.zarr", client=client, **ON_DISK)
    assert_same(found, ss.svd(tall, 20, method="exact"), atol=1e-4)


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs a path that differs by process")
@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
@pytest.mark.parametrize("worker_has", ["nothing", "another file"])
def test_a_worker_that_cannot_see_the_file_is_named(cluster, client, tmp_path, monkeypatch, name, worker_has):
    def write(folder, seed):
        stored(folder / "a.zarr", decaying(200, 20, seed=seed), (50, 20))
        with h5py.File(folder / "a.h5", "w") as file:
            file.create_dataset("A", data=decaying(200, 20, seed=seed), chunks=(50, 20))

    write(tmp_path / "data", 0)
    shutil.rmtree(cluster.folder / "data", ignore_errors=True)
    if worker_has == "another file":
        write(cluster.folder / "data", 1)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ss.InputError, match=rf"On worker node-\d+ .*/proc/self/cwd/data/{name}.*shares"):
        ss.svd(f"/proc/self/cwd/data/{name}", 3, client=client)
    cluster.wait_until_empty()


def test_a_worker_that_cannot_see_the_output_folder_is_named(client, tall, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "touch", lambda path: None)  # what the client writes, workers do not see
    with pytest.raises(ss.InputError, match=rf"On worker node-\d+ .*cannot see the folder {tmp_path}"):
        ss.svd(tall, 20, out=tmp_path / "u.zarr", client=client, **ON_DISK)
    assert not os.listdir(tmp_path)


def test_bad_data_is_located_from_a_worker(client, tmp_path):
    A = decaying(400, 20)
    A[350, 7] = np.inf
    with pytest.raises(ss.InputError, match="row 350, column 7"):
        ss.svd(stored(tmp_path / "a.zarr", A, (50, 20)), 3, client=client)


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_ctrl_c_stops_a_pass_and_leaves_nothing(request, tall, tmp_path, where):
    client = request.getfixturevalue("client") if where == "cluster" else None
    watch, folder = Watch(tmp_path / "log"), tmp_path / "out"
    folder.mkdir()
    # A process started in the background ignores SIGINT.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    matrix = watch.matrix(tall, 44, partial(os.kill, os.getpid(), signal.SIGINT), delay=0.05)
    with pytest.raises(KeyboardInterrupt):
        ss.svd(matrix, 20, out=folder / "u.zarr", client=client, threads=2, **ON_DISK)
    reads = watch.reads
    time.sleep(0.3)
    assert watch.reads == reads < 80
    assert not os.listdir(folder)
    if client:
        request.getfixturevalue("cluster").wait_until_empty()


def test_paused_workers_are_an_error_not_a_wait(cluster, client, tall):
    def pause_at(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    client.run(pause_at, 1e-6)
    try:
        wait_until(lambda: not cluster.running())
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(ss.StreamsketchError, match=r"no running worker.*paused"),
        ):
            ss.svd(tall, 3, client=client)
    finally:
        client.run(pause_at, 0.8)


def test_no_workers_and_then_no_scheduler_are_errors_not_waits(tall, tmp_path):
    with (
        closing(DaskProcesses(tmp_path)) as empty,
        Client(empty.address, timeout=3, set_as_default=False) as client,
    ):
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
            pytest.raises(ss.StreamsketchError, match=r"no running worker.*wait_for_workers"),
        ):
            ss.svd(tall, 3, client=client)
        empty.client.close()
        threading.Timer(0.5, empty.scheduler.kill).start()
        with pytest.raises(ss.StreamsketchError, match="scheduler"):
            ss.svd(tall, 3, client=client)

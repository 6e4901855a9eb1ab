"""SIGKILL and a full disk, in child processes."""

import multiprocessing
import os
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import streamsketch as ss
from streamsketch.engine.tiling import Tiler
from tests.engine.processes import wait_until
from tests.engine.watched import Watch, assert_same, decaying, die, stored

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("small_blocks")

BLOCKS, THREADS = 8, 2
PCA = ("scores", "singular_values", "components", "mean")


@pytest.fixture(scope="module")
def forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.engine.warm", __name__])
    return context


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return {
        "small": stored(folder / "small.zarr", decaying(400, 120) + 0.01, (50, 120)),
        "long": stored(folder / "long.zarr", decaying(40_000, 24, "float32"), (5000, 24)),
    }


JOBS = {
    "small": partial(ss.pca, rank=5, method="sketch", threads=THREADS),
    "long": partial(ss.pca, rank=20, method="exact", threads=THREADS, memory="6MiB"),  # scores on disk
}


def child(call, file_size_limit=None, report=None):
    Tiler._pays = lambda *_: False
    if file_size_limit:  # every write past it fails, as on a full disk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
    try:
        call()
    except ss.StreamsketchError as error:
        report.put(str(error))


@pytest.mark.parametrize(("job", "out"), [("small", "r.h5"), ("small", "r.zarr"), ("long", "r.zarr")])
def test_sigkill_at_random_moments_then_resume(forks, files, tmp_path, job, out):
    def start(folder):
        folder.mkdir()
        watch = Watch(tmp_path / f"{folder.name}.log")
        options = {"checkpoint": folder / "state", "checkpoint_interval": 0, "overwrite": True}
        call = partial(JOBS[job], watch.matrix(files[job]), out=folder / out, **options)
        process = forks.Process(target=child, args=(call,))
        process.start()
        wait_until(lambda: watch.reads)
        return process, call, watch

    process, _, whole = start(tmp_path / "whole")
    began = time.monotonic()
    process.join()
    duration, expected = time.monotonic() - began, ss.load(tmp_path / "whole" / out)
    atol, kills, rng = 1e-9 if job == "small" else 1e-4, 0, np.random.default_rng(0)
    for attempt in range(100):
        process, call, watch = start(folder := tmp_path / str(attempt))
        process.join(rng.random() * duration)
        process.kill()
        process.join()
        if (folder / out).exists():
            assert_same(ss.load(folder / out), expected, PCA, atol)
        assert_same(call(checkpoint_interval=60), expected, PCA, atol)
        assert whole.reads <= watch.reads <= whole.reads + THREADS
        assert set(os.listdir(folder)) == {"state", out}
        assert not list((folder / "state").glob("*partial*"))
        if (kills := kills + (process.exitcode == -signal.SIGKILL)) == 7:
            break
    assert kills == 7


def svd_on_cluster(address, matrix, **options):
    from distributed import Client

    ss.svd(matrix, 5, method="sketch", client=Client(address), threads=1, **options)


def kill_process_in(path):
    os.kill(int(path.read_text()), signal.SIGKILL)


def test_workers_stop_when_the_client_is_killed_and_the_run_resumes(forks, cluster, client, tmp_path):
    path, watch = stored(tmp_path / "a.zarr", decaying(1200, 60), (20, 60)), Watch(tmp_path / "log")
    matrix = watch.matrix(path, 62, partial(kill_process_in, tmp_path / "pid"), delay=0.05)
    call = partial(svd_on_cluster, cluster.address, matrix, checkpoint=tmp_path / "state")
    process = forks.Process(target=child, args=(call,))
    process.start()
    (tmp_path / "pid").write_text(str(process.pid))
    process.join()
    cluster.wait_until_empty()
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    reads = watch.reads
    assert reads < 120
    found = ss.svd(watch.matrix(path), 5, method="sketch", client=client, checkpoint=tmp_path / "state")
    assert_same(found, ss.svd(path, 5, method="sketch"))
    assert watch.reads == reads + 60


def die_between_the_renames(call):
    Path.replace = lambda path, target: die() if path.name == "result.zarr" else os.replace(path, target)
    call()


def test_a_result_moved_aside_by_a_killed_run_comes_back(forks, tmp_path):
    first, second = (ss.svd(decaying(50, 10, seed=seed), 3) for seed in (0, 1))
    first.save(tmp_path / "r.zarr")
    save = partial(second.save, path=tmp_path / "r.zarr", overwrite=True)
    process = forks.Process(target=die_between_the_renames, args=(save,))
    process.start()
    process.join()
    assert not (tmp_path / "r.zarr").exists()
    with pytest.raises(ss.InputError, match="exists"):
        second.save(tmp_path / "r.zarr")
    assert_same(ss.load(tmp_path / "r.zarr"), first, atol=0)
    assert os.listdir(tmp_path) == ["r.zarr"]


@pytest.mark.parametrize(
    ("job", "out", "checkpointed", "limit"),
    [
        ("small", "r.zarr", False, 10_000),
        ("small", "r.h5", False, 100),
        ("small", "r.h5", False, 10_000),
        ("small", "r.h5", False, 25_000),
        ("small", "r.zarr", True, 50_000),
        ("long", "r.zarr", False, 100_000),
        ("long", "r.zarr", True, 100_000),
        ("long", "r.zarr", False, 1_000_000),
    ],
)
def test_a_full_disk_is_a_clear_error_and_the_earlier_result_stays(
    forks, files, tmp_path, job, out, checkpointed, limit
):
    earlier = ss.svd(decaying(50, 10), 3, out=tmp_path / out)
    options = {"checkpoint": tmp_path / "state", "checkpoint_interval": 0} if checkpointed else {}
    call, report = (
        partial(JOBS[job], files[job], out=tmp_path / out, overwrite=True, **options),
        forks.Queue(),
    )
    process = forks.Process(target=child, args=(call, limit, report))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert "Check the free space" in report.get(timeout=5)
    assert_same(ss.load(tmp_path / out), earlier, atol=0)
    assert set(os.listdir(tmp_path)) - {"state"} == {out}
    assert_same(call(), JOBS[job](files[job], out=tmp_path / "expected.zarr"), PCA, atol=1e-4)

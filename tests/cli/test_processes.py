"""What needs processes of its own: start-up, signals and clusters."""

import os
import signal
import subprocess
import sys

import distributed
import psutil
import pytest
import zarr
from numpy.testing import assert_allclose

from streamsketch.api import decompositions

PROGRAM = [sys.executable, "-m", "streamsketch"]


def test_help_imports_no_heavy_library():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert "max-cut" in ran.stdout
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert not imported & {
        "dask",
        "h5py",
        "matplotlib",
        "numba",
        "pandas",
        "scipy",
        "sklearn",
        "xarray",
        "zarr",
    }


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGINT, ""), (signal.SIGTERM, ""), (signal.SIGINT, "--workers 1")]
)
def test_an_interrupt_leaves_no_traceback_file_or_process(tmp_path, number, options):
    zarr.create_array(tmp_path / "a.zarr", shape=(10**7, 1000), dtype="f4", chunks=(2000, 1000), fill_value=1)
    line = f"svd a.zarr -k 2 --no-u -o r.zarr --progress --memory 256MiB --threads 2 {options}"
    with subprocess.Popen(
        [*PROGRAM, *line.split()],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            said = b""
            while b"pass 1" not in said:
                said += (more := process.stderr.read1())
                assert more, said
            children = psutil.Process(process.pid).children(recursive=True)
            workers = [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]
            os.killpg(process.pid, number)  # as a terminal does
            said += process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Interrupted" in said
    assert b"Traceback" not in said
    assert os.listdir(tmp_path) == ["a.zarr"]
    _, alive = psutil.wait_procs(workers, timeout=5)  # one may still be on its way out
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []


def test_workers_listen_on_loopback_only_and_leave_the_environment_alone(shell, A, monkeypatch):
    me, svd, hosts = psutil.Process(), decompositions.svd, []

    def watched(*arguments, **options):
        sockets = [s for process in [me, *me.children(recursive=True)] for s in process.net_connections()]
        hosts.extend(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN and s not in earlier)
        assert len(options["client"].nthreads()) == 2
        return svd(*arguments, **options)

    monkeypatch.setattr(decompositions, "svd", watched)
    environment, earlier = dict(os.environ), me.net_connections()
    assert_allclose(shell.json("svd a.npy -k 2 --workers 2")["singular_values"], [5, 4])
    assert set(hosts) == {"127.0.0.1"}
    assert dict(os.environ) == environment


def test_a_running_scheduler(shell, A):
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", **addresses
    ) as cluster:
        facts = shell.json(f"svd a.npy -k 2 --scheduler {cluster.scheduler_address}")
        assert cluster.workers[0].state.executed_count > 0
    assert_allclose(facts["singular_values"], [5, 4])

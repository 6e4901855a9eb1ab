"""A `dask scheduler` and its `dask worker`s, as processes on this machine."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

from distributed import Client

ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class DaskProcesses:
    def __init__(self, folder):
        """``folder`` is their working directory, and so never the client's."""
        self.folder, self.workers, self._names = folder, {}, itertools.count()
        self.log = folder / "dask.log"
        self.scheduler = self._start("scheduler", "--port=0", "--scheduler-file=scheduler.json")
        self.client = Client(scheduler_file=str(folder / "scheduler.json"), set_as_default=False, timeout=60)
        self.address = self.client.scheduler.address

    def scale(self, count):
        """Have that many workers, of which the second has two threads. Return the client."""
        self.workers = {name: process for name, process in self.workers.items() if process.poll() is None}
        while len(self.workers) > count:
            _stop(self.workers.popitem()[1])
        while len(self.workers) < count:
            name, threads = f"node-{next(self._names)}", 1 + (len(self.workers) == 1)
            options = [f"--name={name}", f"--nthreads={threads}", "--memory-limit=4GiB", "--no-nanny"]
            self.workers[name] = self._start("worker", self.address, *options)
        wait_until(lambda: self.running() == set(self.workers))
        return self.client

    def wait_until_empty(self):
        """Wait until no task or result is left on the scheduler or on any worker."""
        client = self.client
        wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 10)
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()), 10)

    def close(self):
        self.client.close()
        for process in [*self.workers.values(), self.scheduler]:
            _stop(process)

    def running(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return {worker["name"] for worker in workers if worker["status"] == "running"}

    def _start(self, *arguments):
        private = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        environment = {
            "PYTHONPATH": str(ROOT),
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "MALLOC_TRIM_THRESHOLD_": "65536",  # as a nanny would set it
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s",  # how long a peer calls a killed worker
        }
        with self.log.open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *private],
                cwd=self.folder,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
            )


def _stop(process):
    process.kill()
    process.wait()

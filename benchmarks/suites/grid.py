"""Many layouts, each beside its floor and its best peer."""

from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.contenders import floor, functions, ours, peers
from benchmarks.job import Job
from benchmarks.results import OURS
from benchmarks.suites.grid_jobs import DENSE, HELD_OUT, SPARSE


def grid(bench: Bench) -> None:
    _beside_floor_and_peer(bench, *DENSE, *SPARSE)


def held_out(bench: Bench) -> None:
    _beside_floor_and_peer(bench, *HELD_OUT)


def _beside_floor_and_peer(bench: Bench, *jobs: Job) -> None:
    for job in bench.jobs(*jobs):
        row = bench.ours(job, ours.api)
        if "reads" in row:
            bench.series(job, floor.floor)
        if job.centred:
            bench.peer(job, peers.scanpy, "scanpy ARPACK, already loaded", {"lazy": False})
        else:
            bench.tuned_peer(job)


def faces(bench: Bench) -> None:
    for job in bench.jobs(DENSE[0], SPARSE[0]):
        bench.ours(job, ours.api)
        bench.ours(job, ours.estimator, f"{OURS}, estimator")
        bench.ours(job, ours.command_line, f"{OURS}, command line")
        bench.ours(replace(job, workers=2, repeats=0), ours.api, f"{OURS}, two workers")
    task = replace(DENSE[0], memory=512)
    for job in bench.jobs(
        replace(task, name="10000 x 10000 in Zarr, rank 50, 512 MiB, threads"),
        replace(task, name="10000 x 10000 in Zarr, rank 50, 512 MiB, two workers", workers=2),
    ):
        bench.series(job, functions.each)


def planner(bench: Bench) -> None:
    for job in bench.jobs(*(replace(job, cold=False) for job in (*DENSE, *SPARSE))):
        bench.series(job, ours.by_hand)

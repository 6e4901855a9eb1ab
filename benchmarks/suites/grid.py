"""Many layouts, each beside its floor and its best peer."""

from dataclasses import replace

from benchmarks.bench import OURS, Bench
from benchmarks.contenders import floor, ours, peers
from benchmarks.suites.grid_jobs import DENSE, SPARSE


def grid(bench: Bench) -> None:
    for job in bench.jobs(*DENSE, *SPARSE):
        row = bench.ours(job, ours.api)
        if "reads" in row:
            bench.series(job, floor.floor, passes=row["reads"])
        if job.centred:
            bench.peer(job, peers.scanpy, "scanpy ARPACK, already loaded", {"lazy": False})
        else:
            bench.tuned_peer(job)


def faces(bench: Bench) -> None:
    for job in bench.jobs(DENSE[0], DENSE[10], SPARSE[0]):
        bench.ours(job, ours.api)
        bench.ours(job, ours.estimator, f"{OURS}, estimator")
        bench.ours(job, ours.command_line, f"{OURS}, command line")
        bench.ours(replace(job, workers=2), ours.api, f"{OURS}, two workers")


def planner(bench: Bench) -> None:
    for job in bench.jobs(*(replace(job, cold=False) for job in (*DENSE, *SPARSE))):
        bench.series(job, ours.by_hand)

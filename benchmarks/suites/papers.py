"""The claims of the sketch-powered paper."""

from benchmarks.bench import Bench
from benchmarks.contenders import kernel as kernels
from benchmarks.contenders import paper as experiments
from benchmarks.inputs.catalogue import FASHION, PHOTOGRAPHS, POLYDECAY_HDF5
from benchmarks.job import Job
from benchmarks.results import OURS


def paper(bench: Bench) -> None:
    for job in bench.jobs(Job("polydecay, table", POLYDECAY_HDF5, 40)):
        bench.series(job, experiments.table)
    for job in bench.jobs(
        Job("polydecay, 30000 x 15000", POLYDECAY_HDF5, 40),
        Job("crops of photographs, 6000 x 49152", PHOTOGRAPHS, 40),
    ):
        bench.series(job, experiments.curves)


def kernel(bench: Bench) -> None:
    for job in bench.jobs(Job("RBF kernel of 20000 Fashion-MNIST images, rank 200", FASHION, 200, tol=1)):
        bench.ours(job, kernels.streamsketch, passes=1)
        bench.ours(job, kernels.streamsketch, f"{OURS}, two passes", passes=2)
        bench.peer(job, kernels.scikit_learn, "scikit-learn Nystroem", {"landmarks_per_rank": 1})
        bench.peer(job, kernels.scikit_learn, "Nystroem, 10x the landmarks", {"landmarks_per_rank": 10})

"""What streamsketch aims for, each as a figure computed from the saved rows."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks import results
from benchmarks.contenders.paper import first_on_target
from benchmarks.results import OURS, Jobs, Rows

_RELATIONS = {"≥": operator.ge, "≤": operator.le}
_DASK, _FLOOR = "dask svd_compressed", "floor"


class Measured:
    """Finds rows by a part of their job's name. What was not measured is a ``LookupError``."""

    def __init__(self, suites: dict[str, Jobs]) -> None:
        self.suites = suites

    def every(self, suite: str, job: str = "") -> list[Rows]:
        if not (found := [rows for name, rows in self.suites[suite].items() if job in name]):
            raise LookupError(job)
        return found

    def value(self, suite: str, job: str, key: str = "seconds", label: str = OURS) -> float:
        return self.every(suite, job)[0][label][key]

    def ratio(self, suite: str, job: str, label: str, base: str = OURS) -> float:
        return self.value(suite, job, label=label) / self.value(suite, job, label=base)

    def ratios(self, suite: str, label: str, base: str) -> list[float]:
        return [rows[label]["seconds"] / rows[base]["seconds"] for rows in self.every(suite)]

    def leads(self, suite: str, job: str = "") -> list[float]:
        """Return the fastest peer's time over ours, for each job."""
        return [results.peers(rows)[0]["seconds"] / rows[OURS]["seconds"] for rows in self.every(suite, job)]

    def growth(self, suite: str, job: str, label: str = OURS) -> float:
        return self.value(suite, job, "peak_mib", label) - self.value(suite, job, "before_mib", label)

    def start_up(self, label: str) -> float:
        return self.value("start-up", "", label=label)


@dataclass(frozen=True)
class Target:
    text: str
    relation: str
    limit: float
    figure: Callable[[Measured], float]

    def is_met(self, figure: float) -> bool:
        return _RELATIONS[self.relation](figure, self.limit)


def _dense_leads(m: Measured) -> list[float]:
    """Leave out the sparse jobs of the grid, whose peer is given the matrix already loaded."""
    return m.leads("grid", ", Zarr,") + m.leads("grid", ", HDF5,")


def _over_published(m: Measured) -> float:
    return max(row["error"] / row["published"] for row in m.every("paper", "table")[0].values())


def _sooner(m: Measured, job: str) -> float:
    powered, classical = first_on_target(m.every("paper", job)[0])
    return classical["seconds"] / powered["seconds"]


def _small_call(m: Measured) -> float:
    lapack = m.value("in-memory", "1000 x 50 ", label="numpy.linalg.svd")
    return m.value("in-memory", "1000 x 50 ") / (2 * lapack + 0.005)


def _rows_missed(m: Measured) -> int:
    rows = (row for suite in m.suites for job in m.every(suite) for row in job.values())
    return sum(row["role"] == "ours" and ("missed" in row or "failed" in row) for row in rows)


_ZARR, _HDF5 = "Zarr, rank 40, 1 GiB, error", "HDF5, rank 40, 1 GiB, error 1e-3"
_FEW, _MANY = "10000 x 6000", "100000 x 6000"

# fmt: off
TARGETS = [Target(*target) for target in (
    ("streamsketch rows that fail, or exceed their error or memory", "≤", 0, _rows_missed),
    ("polydecay in Zarr, rank 40: dask ÷ ours", "≥", 5, lambda m: m.ratio("headline", _ZARR, _DASK)),
    ("polydecay in Zarr, rank 200: dask ÷ ours", "≥", 5, lambda m: m.ratio("headline", "rank 200", _DASK)),
    ("polydecay in HDF5: dask ÷ ours", "≥", 4, lambda m: m.ratio("headline", _HDF5, _DASK)),
    ("polydecay in Zarr or HDF5, the lower: loading and scikit-learn ÷ ours", "≥", 2,
     lambda m: min(m.ratio("headline", job, "load, then scikit-learn") for job in (_ZARR, _HDF5))),
    ("polydecay: passes with defaults, or for an error of 1e-3", "≤", 2,
     lambda m: max(m.value("headline", job, "reads") for job in (_ZARR, _HDF5, "defaults"))),
    ("polydecay in float64: passes for 1e-6", "≤", 4, lambda m: m.value("headline", "float64", "reads")),
    ("polydecay with 256 MiB: MiB used, of which libraries may take 200", "≤", 456,
     lambda m: m.growth("headline", "defaults", f"{OURS}, 256 MiB")),
    ("one thread ÷ two", "≥", 1.7, lambda m: m.ratio("headline", "defaults", f"{OURS}, one thread")),
    ("PCA without scores ÷ SVD without U", "≤", 1.15, lambda m: m.ratio("headline", "PCA", f"{OURS}, PCA")),
    ("one-pass SVD ÷ the fastest plain read", "≤", 1.5,
     lambda m: max(m.ratio("headline", "one pass", OURS, f"plain read{by}") for by in ("", " by zarr"))),
    ("32 GB: passes", "≤", 2, lambda m: m.value("huge", "", "reads")),
    ("32 GB: error", "≤", 1e-3, lambda m: m.value("huge", "", "error")),
    ("XLM-R: fastest peer ÷ ours", "≥", 6, lambda m: m.leads("real-data", "XLM-R")[0]),
    ("XLM-R: error", "≤", 1e-5, lambda m: m.value("real-data", "XLM-R", "error")),
    ("XLM-R: passes without U", "≤", 1, lambda m: m.value("real-data", "XLM-R", "reads", f"{OURS}, without U")),
    ("2000 genes: scanpy on dask ÷ ours", "≥", 6, lambda m: m.leads("user-files", "x 2000 genes")[0]),
    ("20000 genes: scanpy in memory ÷ ours", "≥", 3, lambda m: m.leads("user-files", "20000 genes")[0]),
    ("NetCDF series: xeofs ÷ ours", "≥", 5, lambda m: m.leads("user-files", "NetCDF")[0]),
    ("grid, dense: best peer ÷ ours, geometric mean", "≥", 5, lambda m: geometric_mean(_dense_leads(m))),
    ("grid, dense: best peer ÷ ours, lowest", "≥", 3, lambda m: min(_dense_leads(m))),
    ("grid: ours ÷ floor, geometric mean", "≤", 1.3, lambda m: geometric_mean(m.ratios("grid", OURS, _FLOOR))),
    ("grid: ours ÷ floor, highest", "≤", 2, lambda m: max(m.ratios("grid", OURS, _FLOOR))),
    ("held out: best peer ÷ ours, geometric mean", "≥", 5, lambda m: geometric_mean(m.leads("held-out"))),
    ("held out: best peer ÷ ours, lowest", "≥", 3, lambda m: min(m.leads("held-out"))),
    ("held out: ours ÷ floor, geometric mean", "≤", 1.3,
     lambda m: geometric_mean(m.ratios("held-out", OURS, _FLOOR))),
    ("held out: ours ÷ floor, highest", "≤", 2, lambda m: max(m.ratios("held-out", OURS, _FLOOR))),
    ("planner ÷ best by hand, highest", "≤", 1.25, lambda m: max(m.ratios("planner", "planner", "best by hand"))),
    ("in memory, from 100 MB: scikit-learn ÷ ours, lowest", "≥", 3,
     lambda m: min(m.leads("in-memory", "00 float"))),
    ("1000 x 50: ours ÷ (twice `numpy.linalg.svd` and 5 ms)", "≤", 1, _small_call),
    ("two workers: dask ÷ ours", "≥", 3, lambda m: m.leads("cluster", "two workers")[0]),
    ("two workers ÷ two threads", "≤", 1.3,
     lambda m: m.ratio("cluster", "two workers", OURS, f"{OURS}, on threads")),
    ("with a checkpoint ÷ without", "≤", 1.05,
     lambda m: m.ratio("cluster", "checkpoints", f"{OURS}, with a checkpoint")),
    ("S3 with 50 ms for each request ÷ without", "≤", 1.5,
     lambda m: m.ratio("cluster", "S3", f"{OURS}, 50 ms for each request")),
    ("10 TB on 200 workers: seconds for the plan and graphs", "≤", 10, lambda m: m.value("cluster", "10 TB")),
    ("the paper's six errors: ours ÷ published, highest", "≤", 1.25, _over_published),
    ("time to error 0.1 on polydecay: classical ÷ sketch-powered", "≥", 2, lambda m: _sooner(m, "15000")),
    ("time to error 0.1 on photographs: classical ÷ sketch-powered", "≥", 2, lambda m: _sooner(m, "crops")),
    ("`import streamsketch`: seconds", "≤", 0.5, lambda m: m.start_up("import streamsketch")),
    ("`streamsketch --help`: seconds", "≤", 0.5, lambda m: m.start_up("streamsketch --help")),
    ("compiling in the first call: seconds", "≤", 3,
     lambda m: m.start_up("first SVD after installing") - m.start_up("first SVD of a later process")),
    ("ten times the rows: time ratio", "≤", 11, lambda m: m.value("scaling", _MANY) / m.value("scaling", _FEW)),
    ("ten times the rows: peak memory ratio", "≤", 1.1,
     lambda m: m.value("scaling", _MANY, "peak_mib") / m.value("scaling", _FEW, "peak_mib")),
    ("a million chunks: seconds to plan", "≤", 1, lambda m: m.value("scaling", "million")),
)]
# fmt: on


def figures(suites: dict[str, Jobs]) -> Iterator[tuple[Target, float | None]]:
    """Yield each target with its figure, or with None if a row that it needs is absent or failed."""
    for target in TARGETS:
        figure = None
        with suppress(LookupError):
            figure = target.figure(Measured(suites))
        yield target, figure

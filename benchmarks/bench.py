"""What a suite talks to: it prepares inputs, runs contenders, and records their rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import process, results, tuning
from benchmarks.contenders import peers
from benchmarks.job import Job
from benchmarks.process import Contender
from benchmarks.results import OURS

_PEER_LABELS = {"svd_compressed": "dask svd_compressed", "dask_svd": "dask svd", "xeofs": "xeofs on dask"}


@dataclass(frozen=True)
class Bench:
    suite: str
    folder: Path
    saved: Path  # the suite's results
    only: str = ""
    small: bool = False
    ours_only: bool = False
    prepare: bool = False
    _rows: results.Jobs = field(default_factory=dict)  # those of this run

    def jobs(self, *jobs: Job) -> Iterator[Job]:
        """Yield the chosen jobs, each once its input and its true spectrum exist."""
        for job in jobs:
            if self.only.lower() not in job.name.lower():
                continue
            print(f"{self.suite}: {job.name}", flush=True)
            if job.data is not None:
                job = replace(job, data=replace(job.data, folder=self.folder))
                if self.small:
                    rank = min(job.rank, max(5, job.rank // 10))
                    job = replace(job, data=job.data.shrunk(), rank=rank, repeats=0)
                if not job.data.path.exists():
                    job.data.build()
                job.spectrum()
            yield job

    def ours(self, job: Job, contender: Contender, label: str = OURS, **settings) -> dict:
        """Time streamsketch, or a baseline that costs little, and return its row."""
        return self._race(job, contender, label, [settings], "ours")

    def peer(self, job: Job, contender: Contender, label: str, *variants: dict) -> dict:
        """Time a peer with each variant of its settings, and return the row of the best."""
        return {} if self.ours_only else self._race(job, contender, label, variants or [{}], "peer")

    def tuned_peer(self, job: Job) -> None:
        """Time the best out-of-core peer, with the cores given to dask and with the cores given to BLAS."""
        if self.ours_only:
            return
        name, settings = (tuning.predicted(job) if self.small else tuning.tuned(job)).values()
        layouts = [{}] if job.workers else [{"threads": peers.CORES}, {"threads": 1}]
        self.peer(job, getattr(peers, name), _PEER_LABELS[name], *(settings | layout for layout in layouts))

    def series(self, job: Job, contender: Contender, **settings) -> None:
        """Run a contender once, and record its row or its many labelled rows."""
        if not self.prepare:
            rows = process.run(contender, replace(job, repeats=0), settings)
            for row in rows if isinstance(rows, list) else [rows]:
                self._record(job, row.pop("label", contender.__name__), "ours", row)

    def _record(self, job: Job, label: str, role: str, row: dict) -> None:
        row = {
            key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()
        }
        print(f"    {label}: " + ", ".join(f"{key}={value}" for key, value in row.items()), flush=True)
        rows = self._rows.setdefault(job.name, {})
        rows[label] = {"label": label, "role": role} | row
        if not self.ours_only:
            results.update(self.saved, job.name, rows)

    def _race(self, job: Job, contender: Contender, label: str, variants, role: str) -> dict:
        def attempt(settings: dict) -> dict:
            return process.run(contender, job, settings) | {"settings": settings}

        if self.prepare:
            return {}
        best = min(map(attempt, variants), key=job.standing)
        _, inaccurate, excess = job.shortfall(best)
        missed = [what for what, over in (("error", inaccurate), ("memory", excess)) if over]
        self._record(job, label, role, best | ({"missed": missed} if missed else {}))
        return best

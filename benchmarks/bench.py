"""What a suite talks to: it prepares inputs, runs contenders, and records their rows."""

import json
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from benchmarks import process, tuning
from benchmarks.contenders import peers
from benchmarks.job import Job
from benchmarks.process import Contender

RESULTS = Path(__file__).parent / "results"
PEER_SETTINGS = Path(__file__).parent / "peer_settings.json"
OURS = "streamsketch"
_REPEAT_BELOW = 5  # seconds; a shorter run is made twice, and the faster counts
_LIBRARIES = ("numpy", "scipy", "numba", "zarr", "h5py", "dask", "scikit-learn", "scanpy", "xeofs")
_PEER_LABELS = {"svd_compressed": "dask svd_compressed", "dask_svd": "dask svd", "xeofs": "xeofs on dask"}


@dataclass(frozen=True)
class Bench:
    suite: str
    folder: Path
    results: Path = RESULTS
    only: str = ""
    small: bool = False
    ours_only: bool = False
    prepare: bool = False

    def jobs(self, *jobs: Job) -> Iterator[Job]:
        """Yield the chosen jobs, each once its input and its true spectrum exist."""
        for job in jobs:
            if self.only.lower() not in job.name.lower():
                continue
            print(f"{self.suite}: {job.name}", flush=True)
            if job.data is not None:
                job = replace(job, data=replace(job.data, folder=self.folder))
                if self.small:
                    job = replace(job, data=job.data.shrunk(), rank=min(job.rank, max(5, job.rank // 10)))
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
        path = self.folder / PEER_SETTINGS.name if self.small else PEER_SETTINGS
        key = f"{job.data.name}, rank {job.rank}, {job.memory} MiB, tol {job.tol:g}"
        if key not in _read(path):
            best = tuning.tune(replace(job, cold=False, workers=0))
            _write(path, _read(path) | {key: best})
        name, settings = _read(path)[key].values()
        layouts = [{}] if job.workers else [{"threads": peers.CORES}, {"threads": 1}]
        self.peer(job, getattr(peers, name), _PEER_LABELS[name], *(settings | layout for layout in layouts))

    def series(self, job: Job, contender: Contender, **settings) -> None:
        """Run a contender once, and record its row or its many labelled rows."""
        if not self.prepare:
            rows = process.run(contender, job, settings)
            for row in rows if isinstance(rows, list) else [rows]:
                self._record(job, row.pop("label", contender.__name__), "ours", row)

    def _record(self, job: Job, label: str, role: str, row: dict) -> None:
        row = {
            key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()
        }
        print(f"    {label}: " + ", ".join(f"{key}={value}" for key, value in row.items()), flush=True)
        if self.ours_only:
            return
        path = self.results / f"{self.suite}.json"
        rows = {(old["job"], old["label"]): old for old in _read(path).get("rows", [])}
        rows[job.name, label] = {"job": job.name, "label": label, "role": role} | row
        _write(path, {"machine": _machine(), "rows": list(rows.values())})

    def _race(self, job: Job, contender: Contender, label: str, variants, role: str) -> dict:
        def attempt(settings: dict) -> dict:
            return process.run(contender, job, settings) | {"settings": settings}

        def score(row: dict) -> tuple:
            return *job.shortfall(row), row.get("seconds", 0)

        if self.prepare:
            return {}
        best = min(map(attempt, variants), key=score)
        if not self.small and best.get("seconds", _REPEAT_BELOW) < _REPEAT_BELOW:
            best = min(best, attempt(best["settings"]), key=score)
        _, inaccurate, excess = job.shortfall(best)
        missed = [what for what, over in (("error", inaccurate), ("memory", excess)) if over]
        self._record(job, label, role, best | ({"missed": missed} if missed else {}))
        return best


def _machine() -> dict:
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": peers.CORES,
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "blas": f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)",
        "versions": {"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }


def _read(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def _write(path: Path, content: dict) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")

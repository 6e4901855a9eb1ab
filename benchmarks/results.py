"""The saved rows: one JSON file for each suite."""

import json
import platform
import re
from importlib.metadata import distributions
from operator import itemgetter
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from benchmarks.contenders.peers import CORES

FOLDER = Path(__file__).parent / "measured"
OURS = "streamsketch"
_LIBRARIES = ("numpy", "scipy", "numba", "zarr", "h5py", "dask", "scikit-learn", "scanpy", "xeofs")

Rows = dict[str, dict]  # by the contender's label
Jobs = dict[str, Rows]  # by the job's name


def update(path: Path, job: str, rows: Rows) -> None:
    """Put ``rows`` in the place of the job's earlier ones, and leave the other jobs as they are."""
    write(path, {"machine": _machine(), "jobs": read(path).get("jobs", {}) | {job: rows}})


def peers(rows: Rows) -> list[dict]:
    """Return the rows of the peers that finished, fastest first."""
    finished = (row for row in rows.values() if row["role"] == "peer" and "seconds" in row)
    return sorted(finished, key=lambda row: row["seconds"])


def read(path: Path) -> dict:
    return json.loads(path.read_text()) if path.exists() else {}


def write(path: Path, content: dict) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def _machine() -> dict:
    blas = min((pool for pool in threadpool_info() if pool["user_api"] == "blas"), key=itemgetter("filepath"))
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": CORES,
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "blas": f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')} kernels)",
        "versions": {"Python": platform.python_version()}
        | {name: found.version for name in _LIBRARIES for found in distributions(name=name)},
    }

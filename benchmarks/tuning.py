"""Finds the cheapest setting of a peer that meets a job's error and memory.

The error of subspace iteration from a Gaussian start depends only on the spectrum, so it is
predicted on a diagonal matrix, and only the promising settings are tried. Trials are ranked by
CPU time, which other work on the machine disturbs little.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import process, results
from benchmarks.contenders import peers
from benchmarks.inputs.fields import Climate
from benchmarks.job import Job

SETTINGS = Path(__file__).parent / "peer_settings.json"
_MOST_STEPS = 10
_GROWTH = 1.15  # from one width to the next
_ABANDON = 2  # a trial ends at this multiple of the best CPU time
_DASK_CHANGES = (
    {"compute": False},
    {"iterator": "power"},
    {"grow": "square"},
    {"grow": "columns"},
    {"mebibytes": 16},
    {"mebibytes": 128},
)
_XEOFS_CHANGES = ({"lazy": True},)


def tuned(job: Job) -> dict:
    """Return the name of a function in ``peers`` and its settings, searching only the first time."""
    key = f"{job.data.name}, rank {job.rank}, {job.memory} MiB, tol {job.tol:g}"
    if key not in results.read(SETTINGS):
        best = _search(replace(job, cold=False, workers=0, repeats=0))
        results.write(SETTINGS, results.read(SETTINGS) | {key: best})
    return results.read(SETTINGS)[key]


def predicted(job: Job) -> dict:
    """Return, without any trial, the setting with the fewest reads that should meet the error."""
    peer = "xeofs" if isinstance(job.data, Climate) else "svd_compressed"
    return {"peer": peer, "settings": _wider(job, next(_ladder(job)))}


def _search(job: Job) -> dict:
    search = _Search(job)
    climate = isinstance(job.data, Climate)
    peer, changes = ("xeofs", _XEOFS_CHANGES) if climate else ("svd_compressed", _DASK_CHANGES)
    rungs = list(_ladder(job))
    search.climb(peer, rungs)
    start = search.best["settings"]
    for change in changes:
        search.attempt(peer, search.best["settings"] | change)
    if (changed := search.best["settings"]) != start:
        # Reads may be cheaper now, which favours more steps on a narrower subspace.
        kept = {name: value for name, value in changed.items() if not name.startswith("n_")}
        search.climb(peer, [rung | kept for rung in rungs if rung["n_power_iter"] > start["n_power_iter"]])
    if not climate and min(job.data.shape) <= 1000:
        search.attempt("dask_svd", {})
    return search.winner()


def _ladder(job: Job) -> Iterator[dict]:
    """For each number of power steps, yield the least oversampling that is predicted to meet ``tol``."""
    s, k = job.spectrum(), job.rank
    widest = min(len(s), 3 * k + 300)
    widths = sorted({min(widest, round(k * _GROWTH**i)) for i in range(40)})
    Q = np.random.default_rng(0).standard_normal((len(s), widest))
    for steps in range(_MOST_STEPS + 1):
        Q = np.linalg.qr(s[:, None] * Q).Q  # its first columns are what a narrower run would hold
        B = s[:, None] * Q
        gram = B.T @ B
        for width in widths:
            if job.error(np.sqrt(np.linalg.eigvalsh(gram[:width, :width])[::-1][:k])) <= job.tol:
                yield {"n_power_iter": steps, "n_oversamples": width - k, "iterator": "QR", "compute": True}
                break
        Q = B


def _wider(job: Job, settings: dict) -> dict:
    width = job.rank + settings["n_oversamples"]
    return settings | {"n_oversamples": round(width * _GROWTH) + 1 - job.rank}


class _Search:
    def __init__(self, job: Job) -> None:
        self.job, self.best, self._score = job, None, None
        self._missed_tol = False  # by the last trial
        self._tried, self._trials = [], []

    def attempt(self, peer: str, settings: dict) -> bool:
        """Try a setting, and say whether it is the best so far."""
        if (identity := self._identity(peer, settings)) in self._tried:
            return False
        self._tried.append(identity)
        acceptable = self._score is not None and not any(self._score[:-1])
        limit = _ABANDON * self._score[-1] + 10 if acceptable else 600
        row = process.run(getattr(peers, peer), self.job, settings, limit)
        score = (*self.job.shortfall(row), row.get("cpu_seconds", 0))
        print(f"    trying {peer} {settings}: {row}", flush=True)
        self._missed_tol = score[1]
        self._trials.append((self.job.standing(row, "cpu_seconds"), {"peer": peer, "settings": settings}))
        if self._score is not None and score >= self._score:
            return False
        self.best, self._score = {"peer": peer, "settings": settings}, score
        return True

    def winner(self) -> dict:
        """The search follows the excess of memory down, but if it never reaches none, speed decides."""
        return min(self._trials, key=lambda trial: trial[0])[1]

    def climb(self, peer: str, rungs: list[dict]) -> None:
        """Try more and more steps, until that stops paying."""
        for settings in rungs:
            improved = self.attempt(peer, settings)
            for _ in range(2):
                if self._missed_tol:  # the peer's own random start fell short of the prediction
                    settings = _wider(self.job, settings)
                    improved = self.attempt(peer, settings)
            if not improved and not self._score[1]:
                return

    def _identity(self, peer: str, settings: dict) -> tuple:
        """Tell settings apart, except those that lead to the same chunks."""
        rest = dict(settings)
        chunking = rest.pop("mebibytes", peers.CHUNK_MIB), rest.pop("grow", "rows")
        return peer, rest, self.job.data.tile(*chunking) if peer == "svd_compressed" else None

"""The experiments of the sketch-powered paper: rank 40, no oversampling, one nonzero, in memory."""

from collections.abc import Callable

import numpy as np

from benchmarks.contenders.ours import warm_up
from benchmarks.job import Job
from benchmarks.stopwatch import Stopwatch

PUBLISHED = {
    "range finder": {800: 0.078, 1200: 0.053, 1600: 0.046},
    "generalized Nyström": {800: 0.108, 1200: 0.072, 1600: 0.058},
}
TARGET_ERROR = 0.1
CURVES = ("sketch-powered", "classical")
_TABLE_SEEDS, _CURVE_SEEDS = 10, 3


class ExcessError:
    """Computes the paper's error, ‖A − QX‖₂/σₖ₊₁ − 1, for an orthonormal Q.

    The residual's top right singular vector lies, to second order, in the span of A's leading ones
    and the rows of QᵀA and X. So the norm is taken on that span, for the price of two products.
    """

    def __init__(self, A: np.ndarray, rank: int) -> None:
        from sklearn.utils.extmath import randomized_svd

        # By default two steps are not normalised, which in float32 would lose σₖ₊₁ itself.
        count = min(6 * rank + 20, *A.shape)
        _, s, Vt = randomized_svd(A, count, n_iter=2, power_iteration_normalizer="LU", random_state=0)
        self._A, self._V, self._AV, self._best = A, Vt.T, A @ Vt.T, float(s[rank])

    def __call__(self, Q: np.ndarray, X: np.ndarray | None = None) -> float:
        A, V, B = self._A, self._V, Q.T @ self._A
        W, X = (B.T, B) if X is None else (np.vstack([B, X]).T, X)
        for _ in range(2):
            W = np.linalg.qr(W - V @ (V.T @ W)).Q
        R = np.hstack([self._AV - Q @ (X @ V), A @ W - Q @ (X @ W)])
        return float(np.sqrt(np.linalg.eigvalsh(R.T @ R)[-1])) / self._best - 1


def table(job: Job) -> list[dict]:
    import streamsketch as ss

    A, k = job.data.load(), job.rank
    error, trials = ExcessError(A, k), {}
    warm_up()
    for size in PUBLISHED["range finder"]:
        for seed in range(_TABLE_SEEDS):
            with Stopwatch() as sketching:
                sketch = ss.sketch(A, size * k // 40, nonzeros=1, seed=seed)
            with Stopwatch() as watch:
                Q = sketch.range(k, oversample=0, power_iterations=15)
            trials.setdefault(("range finder", size), []).append(_trial(watch, error(Q), sketching.seconds))
            with Stopwatch() as watch:
                U, s, Vt = sketch.svd(k, oversample=0, power_iterations=15)
            trial = _trial(watch, error(U, s[:, None] * Vt), sketching.seconds)
            trials.setdefault(("generalized Nyström", size), []).append(trial)
    return [
        _mean(rows) | {"label": f"{method}, l = {size}", "reads": 1, "published": PUBLISHED[method][size]}
        for (method, size), rows in trials.items()
    ]


def curves(job: Job) -> list[dict]:
    """Time each way to find Q, over its number of power steps."""
    from sklearn.utils.extmath import randomized_range_finder

    import streamsketch as ss

    A, k, size = job.data.load().astype(np.float32, copy=False), job.rank, 30 * job.rank
    error = ExcessError(A, k)
    warm_up()

    def point(curve: str, steps: int, reads: int, find: Callable[[int, int], np.ndarray]) -> dict:
        rows = []
        for seed in range(_CURVE_SEEDS):
            with Stopwatch() as watch:
                Q = find(steps, seed)
            rows.append(_trial(watch, error(Q)))
        return _mean(rows) | {"label": f"{curve}, q = {steps}", "curve": curve, "reads": reads}

    def powered(steps: int, seed: int) -> np.ndarray:
        return ss.sketch(A, size, nonzeros=1, seed=seed).range(k, oversample=0, power_iterations=steps)

    def classical(steps: int, seed: int) -> np.ndarray:
        return randomized_range_finder(
            A, size=k, n_iter=steps, power_iteration_normalizer="LU", random_state=seed
        )

    return [point("sketch-powered", steps, 1, powered) for steps in (1, 2, 3, 4, 6, 10)] + [
        point("classical", steps, 2 * steps + 1, classical) for steps in (1, 2, 3, 4, 5)
    ]


def points(rows: dict[str, dict], curve: str) -> list[dict]:
    return [row for row in rows.values() if row.get("curve") == curve]


def first_on_target(rows: dict[str, dict]) -> list[dict]:
    """Return each curve's point with the fewest steps that reaches ``TARGET_ERROR``."""
    reached = ((row for row in points(rows, curve) if row["error"] <= TARGET_ERROR) for curve in CURVES)
    return [next(rows, {"label": "never"}) for rows in reached]


def _trial(watch: Stopwatch, error: float, earlier_seconds: float = 0) -> dict:
    return watch.row(error=error, seconds=earlier_seconds + watch.seconds)


def _mean(rows: list[dict]) -> dict:
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}

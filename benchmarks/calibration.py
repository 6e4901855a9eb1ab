"""How well the error estimates match the true errors, over a bank of seeded problems.

Even problems are for tuning streamsketch/methods/estimates.py. Odd ones are for reporting.
"""

import functools
import warnings
from collections.abc import Iterable

import click
import numpy as np
import scipy.linalg

import streamsketch as ss
from datasets import fashion_mnist

SHAPES = [(4000, 500), (500, 4000), (1400, 1200), (12000, 200), (2500, 900)]
RANKS = [1, 5, 10, 20, 40, 80]
CALLS = {
    "defaults": {},
    "sketch": {"method": "sketch"},
    "sketch, tol 1e-4": {"method": "sketch", "tol": 1e-4},
    "sketch, two passes": {"method": "sketch", "passes": 2},
    "sketch, one pass": {"method": "sketch", "passes": 1},
    "sample": {"method": "sample"},
    "classic": {"method": "classic"},
}
# Each is a function of i = 1, 2, ..., the rank asked for, and a number drawn from (0, 1).
SPECTRA = {
    "polynomial": lambda i, k, u: i ** -(0.25 + 1.5 * u),
    "exponential": lambda i, k, u: np.exp(-i / k * (0.2 + 9 * u**2)),
    "flat": lambda i, k, u: 1 - 0.5 * u * i / len(i),
    "flat with a spike": lambda i, k, u: 1 + (0.02 + u**2) * (i == 1),
    "low rank plus noise": lambda i, k, u: np.hypot(
        1 - i / len(i), (i <= 2 * k * u + 1) * 30 * u**2 / i**0.5
    ),
    "clustered": lambda i, k, u: (1.1 + 3 * u**2) ** -np.minimum(i // (1.3 * k + 2), 6),
}
ROWS = ["mixed", "coherent", "sorted", "badly scaled"]


@functools.cache
def _basis(length: int, count: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(length).standard_normal((length, count)))[0]


@functools.cache
def _images() -> np.ndarray:
    return fashion_mnist.load()


def synthetic(rng: np.random.Generator, spectrum: str, rank: int) -> np.ndarray:
    (m, n), rows = SHAPES[rng.integers(len(SHAPES))], rng.choice(ROWS)
    short = min(m, n)
    s = SPECTRA[spectrum](np.arange(1.0, short + 1), rank, rng.random())
    right = s[:, None] * _basis(n, short).T[rng.permutation(short)]
    if rows == "coherent":
        return np.vstack([right, np.zeros((m - short, n))])[rng.permutation(m)]
    A = _basis(m, short) @ right
    if rows == "sorted":
        return A[np.argsort(A @ right[0])]
    return A * rng.lognormal(0, 1.5, (m, 1)) if rows == "badly scaled" else A


def images(rng: np.random.Generator) -> np.ndarray:
    A = _images()[rng.choice(70000, rng.choice([1000, 5000]), replace=False)]
    return A.T if rng.random() < 0.3 else A


def run(index: int, real: bool = True) -> dict:
    """Solve one problem of the bank, and return its true and estimated errors."""
    rng = np.random.default_rng(index)
    call = list(CALLS)[index // 2 % len(CALLS)]
    spectrum, rank = rng.choice([*SPECTRA, *["Fashion-MNIST"] * real]), int(rng.choice(RANKS))
    A = synthetic(rng, spectrum, rank) if spectrum in SPECTRA else images(rng)
    A, centred = A.astype(rng.choice(["float32", "float64"])), rng.random() < 0.3
    with warnings.catch_warnings(action="ignore", category=ss.AccuracyWarning):
        result = (ss.pca if centred else ss.svd)(A, rank, seed=index, **CALLS[call])
    B = A - centred * A.mean(axis=0, dtype=np.float64)
    true = scipy.linalg.svdvals(B)[:rank]
    errors = np.abs(result.factors[1] / true - 1)[true > 2 * result.error.resolution]
    return {
        "index": index,
        "call": call,
        "spectrum": spectrum,
        "passes": result.report.passes,
        "true": max(errors.max(), 1e-16),
        "estimate": result.error.singular_values.max(),
        # The reference is itself rounded.
        "covered": errors.max() <= result.error.singular_values.max() + 1e-15 * true[0] / true[-1],
        "converged": result.error.converged,
        "wrongly converged": result.error.converged and errors.max() > CALLS[call].get("tol", 1e-2),
    }


def summary(name: str, rows: list[dict]) -> str:
    ratios = np.array([row["estimate"] / row["true"] for row in rows])
    converged, wrong = (sum(row[key] for row in rows) for key in ("converged", "wrongly converged"))
    passes = np.median([row["passes"] for row in rows])
    cells = (
        name,
        len(rows),
        converged,
        wrong,
        f"{np.mean([row['covered'] for row in rows]):.1%}",
        f"{np.median(ratios):.1f}",
        f"{passes:g}",
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def table(rows: list[dict]) -> Iterable[str]:
    yield "| call | runs | converged | but off by over `tol` | covered | median estimate / error | median passes |"
    yield "|---|---|---|---|---|---|---|"
    for call in CALLS:
        yield summary(call, [row for row in rows if row["call"] == call])
    yield summary("all", rows)


@click.command(help=__doc__)
@click.option("--tuning", is_flag=True, help="Run the even problems.")
@click.option("--runs", default=350)
def main(tuning: bool, runs: int) -> None:
    print(*table([run(2 * index + (not tuning)) for index in range(runs)]), sep="\n")


if __name__ == "__main__":
    main()

"""Inputs on which other tools give wrong singular values."""

import numpy as np
import pytest
import zarr

import streamsketch as ss
from tests.matrices import assert_orthonormal, lapack_values, prescribed, relative_error

METHODS = ["auto", "sketch"]
EVERY_METHOD = ["exact", "sketch", "sample", "classic"]


@pytest.mark.parametrize("method", ["auto", *EVERY_METHOD])
@pytest.mark.parametrize("seed", range(3))
def test_slow_decay_is_within_tol(method, seed):
    s = np.arange(1, 201) ** -0.5
    result = ss.svd(prescribed(1000, 200, s, seed=seed), 10, method=method, seed=seed)
    assert relative_error(result.s, s) < 1e-2
    assert result.error.converged


@pytest.mark.filterwarnings("ignore::streamsketch.AccuracyWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "factor", "rank"), [("float64", 1, 20), ("float32", 1e5, 5)])
def test_more_passes_never_make_fast_decay_worse(method, dtype, factor, rank):
    A = prescribed(600, 100, factor * 10 ** (-np.arange(100) / 4), dtype=dtype)
    rounding = 1e-9 if dtype == "float64" else 1e-6
    for passes in (2, 3, 5, 8):
        result = ss.svd(A, rank, method=method, passes=passes, tol=rounding / 1000)
        assert relative_error(result.s, lapack_values(A)) < rounding


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("shape", [(300, 200), (200, 300)])
def test_complex(method, dtype, shape):
    A = prescribed(*shape, [5, 4, 3, 2, 1], dtype=dtype)
    U, s, Vt = ss.svd(A, 5, method=method)
    np.testing.assert_allclose(s, [5, 4, 3, 2, 1], rtol=1e-5)
    np.testing.assert_allclose(U * s @ Vt, A, atol=1e-5)
    largest = Vt[range(5), np.abs(Vt).argmax(axis=1)]
    np.testing.assert_allclose(largest, np.abs(largest), atol=1e-6)


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize("chunks", [(400, 4), (7, 4), (100, 1)])
def test_the_sign_is_fixed(method, chunks):
    for seed in range(3):
        A = np.outer(np.random.default_rng(seed).standard_normal(400), [3, -1, -1, -1])
        Vt = ss.svd(zarr.array(A, chunks=chunks), 1, method=method, seed=seed).Vt
        np.testing.assert_allclose(Vt[0], np.array([3, -1, -1, -1]) / 12**0.5)


@pytest.mark.parametrize("method", METHODS)
def test_row_order_does_not_matter(method):
    A = np.zeros((1000, 3))
    A[:100, 0], A[100:, 1] = np.tile([2, -2], 50), np.tile([0.9, -0.9], 450)
    _, s, Vt = ss.svd(zarr.array(A, chunks=(100, 3)), 1, method=method)
    np.testing.assert_allclose(s, [27])
    np.testing.assert_allclose(Vt, [[0, 1, 0]], atol=1e-12)


def test_no_heavy_row_is_lost():
    rng, s = np.random.default_rng(0), np.linspace(10, 5, 40)
    A = rng.standard_normal((20000, 2000), np.float32) * np.float32(1e-3)
    A[rng.choice(20000, 40, replace=False), rng.choice(2000, 40, replace=False)] = s
    for seed in range(20):
        assert relative_error(ss.svd(A, 40, method="sketch", seed=seed, threads=1).s, s) < 1e-3


DEGENERATE = {
    "zeros": (np.zeros((60, 40)), 5),
    "rank 3": (prescribed(300, 40, [3, 2, 1]), 10),
    "rank 3, wide, float32": (prescribed(40, 300, [3, 2, 1], dtype="float32"), 10),
    "one row": (np.arange(1.0, 8)[None], 1),
    "one column": (np.arange(1.0, 8)[:, None], 1),
    "one entry": (np.array([[-2]], "int8"), 1),
    "huge": (prescribed(300, 40, [3e30, 2e30, 1e30], dtype="float32"), 3),
    "tiny": (prescribed(300, 40, [3e-30, 2e-30, 1e-30], dtype="float32"), 3),
    "huge, large": (prescribed(3000, 400, [3e30, 2e30, 1e30], dtype="float32"), 3),
    "tiny, large": (prescribed(400, 3000, [3e-30, 2e-30, 1e-30], dtype="float32"), 4),
    "huge, float64": (prescribed(300, 40, [3e140, 2e140, 1e140]), 3),
    "tiny, float64": (prescribed(300, 40, [3e-130, 2e-130, 1e-130]), 3),
    "full rank": (prescribed(30, 30, np.linspace(2, 1, 30)), 30),
}


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_input(name, method):
    A, rank = DEGENERATE[name]
    U, s, Vt = ss.svd(A, rank, method=method)
    true = lapack_values(A)[:rank]
    np.testing.assert_allclose(s, true, atol=1e-5 * true[0])
    np.testing.assert_allclose(U.astype(float) * s @ Vt, A, atol=1e-5 * true[0])
    assert_orthonormal(U, 1e-5)
    assert_orthonormal(Vt.T, 1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(4000, 400), (400, 4000)])
@pytest.mark.parametrize(
    ("dtype", "smallest", "accuracy"), [("float32", 1e-5, 1e-2), ("float64", 1e-11, 1e-3)]
)
def test_values_below_the_resolution_of_a_gram_matrix(method, shape, dtype, smallest, accuracy):
    A = prescribed(*shape, np.geomspace(1, smallest, 12), dtype=dtype)
    U, s, Vt = ss.svd(A, 12, method=method)
    assert relative_error(s, lapack_values(A)) < accuracy
    assert_orthonormal(U, 1e-2 if dtype == "float32" else 1e-4)
    assert_orthonormal(Vt.T, 1e-2 if dtype == "float32" else 1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("energy", "power"), [(0.5, 1), (0.99, 1), (0.9, 0.5), (1, 2)])
def test_energy_chooses_the_rank(method, energy, power):
    s = np.arange(1.0, 401) ** -power
    result = ss.svd(prescribed(1500, 400, s), energy=energy, method=method)
    least = min(np.searchsorted(np.cumsum(s**2) / (s @ s), energy) + 1, 400)
    assert least - 10 * (energy == 1) <= len(result.s) <= 1.03 * least + 1
    assert relative_error(result.s, s) < 1e-2


@pytest.mark.parametrize("method", EVERY_METHOD)
@pytest.mark.parametrize(("tail", "slack"), [(1e-1, 1e-3), (1e-6, 0.5)])
def test_the_frobenius_error_is_that_of_the_factors(method, tail, slack):
    A = prescribed(3000, 400, [5, 4, 3, *tail / np.arange(1, 100)], dtype="float32")
    result = ss.svd(A, 3, method=method)
    U, s, Vt = (factor.astype(float) for factor in result)
    true = np.linalg.norm(A - U * s @ Vt) / np.linalg.norm(A)
    assert result.error.frobenius == pytest.approx(true, rel=slack, abs=3e-7)


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_threads_do_not_change_the_answer(method):
    A = zarr.array(prescribed(6000, 500, 1 / np.arange(1, 501)), chunks=(300, 250))
    one, three = (ss.svd(A, 10, method=method, threads=threads, memory="48MiB") for threads in (1, 3))
    for first, second in zip(one, three, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-10)


def test_a_generator_is_a_seed():
    A = prescribed(3000, 400, 1 / np.arange(1, 401))
    first, again, other = (ss.svd(A, 10, method="sketch", seed=np.random.default_rng(n)).s for n in (1, 1, 2))
    np.testing.assert_allclose(first, again, rtol=1e-12)
    assert relative_error(first, other) > 1e-9


@pytest.mark.parametrize(
    ("stored", "returned"), [("f2", "f4"), ("u1", "f4"), ("?", "f4"), ("i8", "f8"), (">f8", "f8")]
)
def test_precision_follows_the_input(stored, returned):
    A = np.random.default_rng(0).integers(0, 2 if stored == "?" else 256, (500, 20)).astype(stored)
    U, s, Vt = ss.svd(A, 3)
    assert U.dtype == s.dtype == Vt.dtype == returned
    assert relative_error(s, lapack_values(A)) < 1e-5


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_the_input_is_not_changed(method):
    A = prescribed(500, 60, [3, 2, 1]) + 5
    A[:, 3] = np.nan
    before = A.copy()
    ss.pca(ss.open_matrix(A).weight(columns=np.full(60, 2.0)).log1p(), 2, scale=True, method=method)
    np.testing.assert_array_equal(A, before)


@pytest.mark.parametrize("order", ["C", "F"])
def test_half_precision_gives_the_answer_of_its_values(order):
    rng = np.random.default_rng(0)
    A = np.array(rng.standard_normal((300, 40)) * np.geomspace(1e-3, 1e-7, 40), "float16", order=order)
    A[:, 3] = np.nan
    np.testing.assert_array_equal(ss.svd(A, 30, threads=1).Vt, ss.svd(A.astype("float32"), 30, threads=1).Vt)


@pytest.mark.parametrize("rank", [5, 10])
def test_a_rank_that_cuts_through_equal_values(rank):
    """LAPACK's search for the leading eigenvalues comes back short on about one in ten of these."""
    for seed in range(40):
        A = prescribed(14000, 100, np.ones(100), seed=seed)  # too large for the QR route
        U, s, Vt = ss.svd(A, rank, threads=1)
        np.testing.assert_allclose(s, np.ones(rank))
        np.testing.assert_allclose(U.T @ A, Vt, atol=1e-12)

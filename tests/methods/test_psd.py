import functools

import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from sklearn.metrics.pairwise import pairwise_kernels

import streamsketch as ss
from tests.matrices import assert_orthonormal, orthonormal, relative_error

N = 500
RANKS = np.arange(1.0, N + 1)
SPECTRA = {
    "slow": RANKS**-0.5,
    "harmonic": 1 / RANKS,
    "exponential": 0.7**RANKS,
    "identity": np.ones(N),
    "spiked": np.r_[np.linspace(10, 5, 6), np.full(N - 6, 0.1)],
    "barely spiked": np.r_[1.05, np.ones(N - 1)],
    "plateau": np.r_[1.04, np.ones(60), np.full(N - 61, 0.01)],
}
may_miss_tol = pytest.mark.filterwarnings("ignore::streamsketch.AccuracyWarning")


@functools.cache
def rotation(dtype):
    return orthonormal(np.random.default_rng(0), N, N, dtype)


def hermitian(values, dtype="float64"):
    Q = rotation("complex128" if "complex" in dtype else "float64")[:, : len(values)]
    return ((Q * values) @ Q.conj().T).astype(dtype)


def approximation(result):
    U = np.asarray(result.eigenvectors, np.result_type(result.eigenvectors, float))
    return U * result.eigenvalues @ U.conj().T


@may_miss_tol
@pytest.mark.parametrize(("passes", "tol", "expected"), [(1, 1e-2, 1), (None, 1e-2, 2), (3, 1e-13, 3)])
def test_pass_counts(passes, tol, expected):
    A, calls = hermitian(RANKS**-2), []
    result = ss.nystrom(
        lambda: calls.append(1) or iter(np.split(A, 5)), 5, passes=passes, tol=tol, sketch_size=250
    )
    assert result.report.passes == len(calls) == expected
    assert ss.plan(A, 5, of="nystrom", passes=passes).passes == min(expected, 2)


@may_miss_tol
def test_an_iterator_and_tiles_give_the_one_pass_answer():
    A, options = hermitian(1 / RANKS), {"sketch_size": 150, "passes": 1}
    expected = approximation(ss.nystrom(A, 5, **options))
    for source in (iter(np.array_split(A, 7)), zarr.create_array({}, data=A, chunks=(130, 90))):
        np.testing.assert_allclose(
            approximation(ss.nystrom(source, 5, threads=2, **options)), expected, atol=1e-9
        )


@may_miss_tol
@pytest.mark.parametrize("coherent", [False, True])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_estimates_cover_the_true_errors(spectrum, coherent):
    values = SPECTRA[spectrum]
    for seed, (rank, dtype) in enumerate([(1, "float64"), (5, "float32"), (15, "float64")]):
        A = np.diag(values).astype(dtype) if coherent else hermitian(values, dtype)
        for passes in (1, 2, None):
            result = ss.nystrom(A, rank, passes=passes, seed=seed)
            error, residual = result.error, A - approximation(result)
            assert relative_error(result.eigenvalues, values) <= error.singular_values.max() + 1e-13
            assert error.converged or passes
            assert error.trace == pytest.approx(np.trace(residual) / values.sum(), abs=1e-5)
            true = np.linalg.norm(residual) / np.linalg.norm(A)
            assert error.frobenius == pytest.approx(true, rel=0.3 if passes else 0.1)


@may_miss_tol
@pytest.mark.parametrize("decay", [0.8, 0.9])
def test_one_pass_allows_for_heavy_rows_that_collide(decay):
    A = sp.diags_array(decay**RANKS)
    for seed in range(15):
        result = ss.nystrom(A, 8, passes=1, sketch_size=300, seed=seed)
        assert relative_error(result.eigenvalues, decay**RANKS) <= result.error.singular_values.max()


@may_miss_tol
@pytest.mark.parametrize("spectrum", ["harmonic", "exponential", "spiked"])
def test_one_pass_meets_the_bound_of_the_paper(spectrum):
    values, rank, size = SPECTRA[spectrum], 8, 120
    A = hermitian(values)

    def errors(steps):
        options = {"passes": 1, "sketch_size": size, "oversample": 0, "power_iterations": steps}
        results = [ss.nystrom(A, rank, seed=seed, **options) for seed in range(3)]
        return np.array([np.linalg.eigvalsh(A - approximation(result)) for result in results])

    powered = errors(15)
    assert powered.min() > -1e-12  # it never exceeds A
    assert powered[:, -1].mean() <= ss.bounds.nystrom_error(values, rank, size)
    assert powered[:, -1].mean() < errors(0)[:, -1].mean()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("options", [{}, {"passes": 1}, {"passes": 1, "sketch_size": 60}])
def test_a_projector_has_five_ones_and_then_zeros(dtype, options):
    Q, atol = orthonormal(np.random.default_rng(1), 200, 5, dtype), 300 * np.finfo(dtype).eps
    K = (Q @ Q.conj().T).astype(dtype)
    result = ss.nystrom(K, 20, **options)
    np.testing.assert_allclose(result.eigenvalues[:5], 1, atol=atol)
    assert not result.eigenvalues[5:].any()
    assert_orthonormal(result.eigenvectors, atol)
    np.testing.assert_allclose(approximation(result), K, atol=atol)
    assert max(result.error.frobenius, result.error.trace) < atol
    with pytest.raises(ss.InputError, match="indefinite"):
        ss.nystrom((Q * [1, 1, 1, 1, -1] @ Q.conj().T).astype(dtype), 20, **options)


@pytest.mark.parametrize(
    ("A", "values"),
    [
        (np.zeros((30, 30)), [0, 0]),
        (np.ones((300, 300), np.int8), [300, 0]),
        (np.array([[4.0]]), [4]),
        (np.diag([1.0, 3, 2]), [3, 2, 1]),
        (np.eye(400), [1, 1]),
        (np.diag(np.float32([3e30, 1e30, 0])), [3e30, 1e30]),
        (np.diag(np.float32([3e-30, 1e-30, 0])), [3e-30, 1e-30]),
    ],
)
def test_degenerate_matrices(A, values):
    result = ss.nystrom(A, len(values))
    np.testing.assert_allclose(result.eigenvalues, values, rtol=1e-5)
    assert_orthonormal(result.eigenvectors, 1e-5)


@may_miss_tol
def test_passes_end_when_single_precision_has_no_more_to_give():
    values = np.linspace(1, 0.01, 1200)
    result = ss.nystrom(sp.diags_array(values.astype(np.float32)), 25, tol=1e-4)
    assert relative_error(result.eigenvalues, values) < 2e-5
    assert result.report.passes < 35


def test_a_complex_hermitian_matrix():
    A = hermitian(1 / RANKS, "complex128")
    result = ss.nystrom(A, 6, tol=1e-9)
    assert relative_error(result.eigenvalues, 1 / RANKS) < 1e-9
    np.testing.assert_allclose(A @ result.eigenvectors, result.eigenvectors * result.eigenvalues, atol=1e-5)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix])
def test_a_sparse_matrix_equals_its_dense_form(form):
    B = sp.random_array((N, N), density=0.01, rng=0) @ sp.diags_array(1 / RANKS)
    A = form(B @ B.T)
    found, dense = ss.nystrom(A, 6), ss.nystrom(A.toarray(), 6)
    np.testing.assert_allclose(approximation(found), approximation(dense), atol=1e-9)
    assert found.error.trace == pytest.approx(dense.error.trace)


@pytest.mark.parametrize(
    ("kernel", "columns", "gamma"),
    [
        ("rbf", 1, 1),
        ("rbf", 2, 1e-2),
        ("rbf", 3, 1e-5),
        ("rbf", 30, None),
        ("laplacian", 2, 0.1),
        ("polynomial", 3, None),
    ],
)
def test_single_precision_kernels_are_accepted_and_right(kernel, columns, gamma):
    X = np.random.default_rng(0).standard_normal((N, columns)).astype(np.float32)
    true = np.linalg.eigvalsh(pairwise_kernels(X.astype(float), metric=kernel, gamma=gamma))[::-1][:30]
    for K in (ss.kernel_matrix(X, kernel, gamma), pairwise_kernels(X, metric=kernel, gamma=gamma)):
        result = ss.nystrom(K, 30)
        assert result.error.resolution < 1e-5 * true[0]
        found = result.eigenvalues > 0
        assert relative_error(result.eigenvalues[found], true) < 1e-2
        assert (true[~found] < 1.1 * result.error.resolution).all()


def with_entry(A, row, column, value):
    A[row, column] = value
    return A


@pytest.mark.parametrize("passes", [1, None])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: np.ones((30, 20)), "square"),
        (lambda: iter(np.ones((3000, 20))), "square"),
        (lambda: iter(np.ones((19, 20))), "square"),
        (lambda: np.triu(hermitian(1 / RANKS)), "symmetric"),
        (lambda: with_entry(hermitian(1 / RANKS), 3, 400, 0.01), "symmetric"),
        (lambda: (1 + 1j) * hermitian(1 / RANKS), "symmetric"),
        (lambda: -hermitian(1 / RANKS), "indefinite"),
        (lambda: 1 - np.eye(N), "indefinite"),
        (lambda: hermitian(np.r_[-0.3, 1 / RANKS[1:]]), "indefinite"),
        (lambda: with_entry(np.eye(N), 7, 7, -0.5), "indefinite"),
        (lambda: with_entry(np.eye(N), 7, 8, np.nan), "row 7, column 8"),
        (lambda: with_entry(np.eye(N), slice(None), 8, np.nan), "Column 8"),
    ],
)
def test_other_matrices_are_refused(source, message, passes):
    with pytest.raises(ss.InputError, match=message):
        ss.nystrom(source(), 3, passes=passes)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("ridge", [1e-5, 2])
def test_solve_inverts_the_approximation_plus_the_ridge(tmp_path, dtype, ridge):
    ss.nystrom(hermitian(1 / RANKS[:8], dtype), 12, out=tmp_path / "result.zarr")
    b = np.random.default_rng(0).standard_normal((N, 3))
    for result in (ss.load(tmp_path / "result.zarr"), ss.load(tmp_path / "result.zarr", memory="20KiB")):
        system = approximation(result) + ridge * np.eye(N)
        np.testing.assert_allclose(system @ result.solve(b, ridge), b, atol=1e-8)
        np.testing.assert_allclose(system @ result.solve(b[:, 0].tolist(), ridge), b[:, 0], atol=1e-8)


@pytest.mark.parametrize(
    ("b", "ridge"),
    [([1, 2, 3], 0), ([1, 2, 3], np.nan), ([1, 2, 3], None), ([1, 2], 1), (1, 1), (["a"] * 3, 1)],
)
def test_solve_refuses_bad_arguments(b, ridge):
    with pytest.raises(ss.InputError):
        ss.nystrom(np.eye(3), 2).solve(b, ridge)

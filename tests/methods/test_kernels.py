import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import pairwise_kernels

import streamsketch as ss
from streamsketch.engine.session import Session
from tests.matrices import lapack_values, relative_error


def values_of(matrix, **options):
    with Session(matrix, options) as session:
        return session.gather(matrix)


def points(count=700, columns=12, dtype="float64"):
    return np.random.default_rng(0).standard_normal((count, columns)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kernel", "parameters"),
    [
        ("rbf", {}),
        ("rbf", {"gamma": 3}),
        ("laplacian", {}),
        ("laplacian", {"gamma": 7.5}),
        ("polynomial", {}),
        ("polynomial", {"gamma": 0.1, "degree": 2, "coef0": 0}),
        ("polynomial", {"degree": 1}),
        ("linear", {}),
    ],
)
def test_kernels_equal_those_of_scikit_learn(kernel, parameters, dtype):
    X = points(dtype=dtype)
    expected = pairwise_kernels(X.astype(float), metric=kernel, **parameters)
    matrix = ss.kernel_matrix(X, kernel, **parameters)
    assert (matrix.shape, matrix.dtype) == ((700, 700), dtype)
    atol = 200 * np.finfo(dtype).eps * expected.max()
    np.testing.assert_allclose(values_of(matrix, memory=expected.nbytes + 3 * 2**20), expected, atol=atol)


@pytest.mark.parametrize(
    ("dtype", "spread", "atol"), [("f4", 1, 1e-5), ("f4", 1e4, 1e-5), ("f8", 1e8, 1e-12)]
)
def test_rbf_is_right_for_points_far_from_the_origin_and_from_each_other(dtype, spread, atol):
    X = (points(300, 3) + spread * (np.arange(300)[:, None] % 3) + 1000).astype(dtype)
    K = values_of(ss.kernel_matrix(X, gamma=0.5))
    np.testing.assert_allclose(K, np.exp(-0.5 * cdist(X, X, "sqeuclidean")), atol=atol)
    assert (K.diagonal() == 1).all()


@pytest.mark.parametrize(
    "form", [np.array, sp.csr_array, iter, lambda X: lambda: iter(X), lambda X: X.reshape(-1, 3, 4)]
)
def test_points_come_from_any_source(form):
    X = (20 * np.abs(points(50))).astype(np.uint8)
    expected = pairwise_kernels(X.astype(float), metric="rbf", gamma=1e-3)
    np.testing.assert_allclose(values_of(ss.kernel_matrix(form(X), gamma=1e-3)), expected, atol=1e-5)


def test_the_points_are_copied():
    X = points(20)
    matrix, expected = ss.kernel_matrix(X, "linear"), X @ X.T
    X[:] = 0
    np.testing.assert_allclose(values_of(matrix), expected, atol=1e-12)


def test_a_kernel_is_a_matrix_like_any_other():
    X = points()
    matrix, K = ss.kernel_matrix(X), pairwise_kernels(X, metric="rbf")
    np.testing.assert_allclose(values_of(matrix.select(slice(300, None), [5, 400])), K[300:, [5, 400]])
    assert relative_error(ss.pca(matrix, 4).singular_values, lapack_values(K, centred=True)) < 1e-2
    np.testing.assert_allclose(ss.sketch(matrix, 50).svd(3).s, ss.sketch(K, 50).svd(3).s)


def test_a_kernel_is_never_stored():
    X = points(4000, 3, "float32")
    ss.nystrom(ss.kernel_matrix(X[:900]), 5, sketch_size=100)  # compiles what it needs
    tracemalloc.start()
    result = ss.nystrom(ss.kernel_matrix(X), 5, memory="12MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 2**20  # of 61 MiB
    assert result.error.converged


def test_a_checkpoint_tells_kernels_apart():
    X = points(50)
    others = [ss.kernel_matrix(X), ss.kernel_matrix(X, gamma=2), ss.kernel_matrix(X, "laplacian")]
    X[33, 3] += 1
    assert len({matrix.source.fingerprint() for matrix in [*others, ss.kernel_matrix(X)]}) == 4


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (np.eye(3), {"kernel": "sigmoid"}, "one of rbf"),
        (np.eye(3), {"gamma": 0}, "gamma"),
        (np.eye(3), {"gamma": "scale"}, "gamma"),
        (np.eye(3), {"degree": 2.5}, "degree"),
        (np.eye(3), {"coef0": -1}, "coef0"),
        (np.eye(3), {"out": "kernel.zarr"}, "never stored"),
        (np.eye(3, dtype=complex), {}, "real points"),
        (np.diag([1, np.nan, 1]), {}, "row 1, column 1"),
    ],
)
def test_bad_kernels_are_refused(X, arguments, message):
    with pytest.raises(ss.InputError, match=message):
        ss.kernel_matrix(X, **arguments)


def test_points_too_large_for_memory_are_refused():
    for source in (points(20000), iter([points(20000)])):
        with pytest.raises(ss.BudgetError, match="memory"):
            ss.kernel_matrix(source, memory="1MiB")

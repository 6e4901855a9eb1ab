import numpy as np
import pytest

from streamsketch.linalg.bases import combine, new_directions, orthonormalize, thin_qr, thin_svd
from tests.matrices import assert_orthonormal, lapack_values, prescribed

by_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])


@by_dtype
@pytest.mark.parametrize("smallest", [0.5, 1e-2, 1e-4, 1e-7, 1e-20])
@pytest.mark.parametrize("quick", [False, True])
def test_qr_at_any_condition(dtype, smallest, quick):
    for seed in range(3):
        X, eps = (
            prescribed(500, 30, np.geomspace(1, smallest, 30), dtype=dtype, seed=seed),
            np.finfo(dtype).eps,
        )
        Y, C, R = thin_qr(X, quick=quick)
        Q = combine(Y, C)
        assert_orthonormal(Q, 100 * eps)
        assert np.linalg.norm(Q @ R - X) < 1000 * eps
        np.testing.assert_allclose(thin_svd(X, quick)[1], lapack_values(X), atol=1000 * eps)


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("size", [0, 1e-41, 1e-22])
def test_a_column_that_all_but_vanishes(size, quick):
    X = prescribed(500, 30, np.ones(30), dtype="float32")
    X[:, -1] *= size
    assert_orthonormal(orthonormalize(X, quick=quick), 1e-5)


@by_dtype
@pytest.mark.parametrize("novelty", [0, 1e-7, 1e-5, 1])
def test_new_directions_are_orthogonal_however_little_is_new(dtype, novelty):
    V = orthonormalize(prescribed(300, 100, np.ones(100), dtype=dtype))
    candidates = V[:, :40] + novelty * prescribed(300, 40, np.geomspace(1, 1e-3, 10), dtype=dtype, seed=1)
    X = new_directions(V, candidates)
    assert_orthonormal(np.hstack([V, X]), 100 * np.finfo(dtype).eps)
    assert X.shape[1] >= 3 if novelty == 1 else X.shape[1] == 0 or novelty


@by_dtype
@pytest.mark.parametrize("smallest", [1e-2, 1e-4, 1e-7])
def test_svd_of_a_broad_matrix(dtype, smallest):
    X, eps = prescribed(400, 200, np.geomspace(1, smallest, 200), dtype=dtype), np.finfo(dtype).eps
    U, s, Vh = thin_svd(X)
    np.testing.assert_allclose(s, lapack_values(X), atol=100 * eps)
    np.testing.assert_allclose(U * s @ Vh, X, atol=100 * eps)
    assert_orthonormal(U, 100 * eps)
    assert_orthonormal(Vh.T, 100 * eps)

import numpy as np
import pytest
from scipy import sparse

from streamsketch.linalg.sparse_products import sparse_times


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_any_width_and_order_matches_scipy(dtype, layout):
    rng = np.random.default_rng(0)
    for shape, density in (((300, 70), 0.1), ((1, 5), 1), ((9, 600), 0.002), ((4, 4), 0)):
        X = sparse.random_array(shape, density=density, format=layout, dtype=dtype, rng=rng)
        for width, order in zip((1, 7, 8, 16, 17, 50), "CFCFCF", strict=True):
            V = sparse.random_array((shape[1], width), density=1, dtype=dtype, rng=rng).toarray(order)
            found = sparse_times(X.data, X.indices, X.indptr, layout == "csr", V, shape[0])
            assert found.dtype == dtype
            np.testing.assert_allclose(found, X.astype("complex128") @ V, atol=500 * np.finfo(dtype).eps)

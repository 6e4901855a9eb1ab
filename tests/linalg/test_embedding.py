import numpy as np
import pytest
import scipy.sparse

from streamsketch.accumulators.sketches import sketch_columns
from streamsketch.core.block import Block
from streamsketch.core.buffer import Buffer
from streamsketch.linalg.embedding import BandedEmbedding, Embedding
from tests.matrices import lapack_values, orthonormal


def dense(embedding, rows):
    buckets, signs = embedding.entries(np.arange(rows), np.dtype(float))
    S = np.zeros((rows, embedding.size))
    np.put_along_axis(S, buckets, signs, axis=1)
    return S


@pytest.mark.parametrize("nonzeros", [1, 3, 8])
def test_each_row_has_unit_length(nonzeros):
    S = dense(Embedding(50, nonzeros, key=1), 2000)
    assert ((S != 0).sum(axis=1) == nonzeros).all()
    np.testing.assert_allclose(np.linalg.norm(S, axis=1), 1)


@pytest.mark.parametrize("key", range(5))
def test_subspaces_are_kept_even_if_coherent(key):
    S = dense(Embedding(800, 3, key), 3000)
    for basis in (orthonormal(np.random.default_rng(key), 3000, 40), np.eye(3000, 40)):
        values = lapack_values(S.T @ basis)
        assert 0.5 < values[-1] <= values[0] < 1.4


@pytest.mark.parametrize(
    "layout", [np.array, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array]
)
@pytest.mark.parametrize("shape", [(37, 300), (300, 5)])
def test_every_kernel_applies_the_same_matrix(layout, shape):
    X, embedding = np.random.default_rng(0).standard_normal(shape), Embedding(64, 3, key=2)
    block = Block.of(layout(X), slice(0, shape[0]), slice(10, 10 + shape[1]), X.dtype, Buffer())
    np.testing.assert_allclose(
        sketch_columns(block, embedding), X @ dense(embedding, 310)[10:][: shape[1]], atol=1e-12
    )


@pytest.mark.parametrize("height", [20, 90])
def test_each_band_keeps_to_its_own_columns(height):
    bands = (slice(10, 10 + height), slice(300, 300 + height))
    embedding, dtype = BandedEmbedding(60, 3, key=1, bands=bands), np.dtype("float64")

    def rows_of(indices):
        (buckets, signs), S = embedding.entries(indices, dtype), np.zeros((len(indices), 60))
        np.add.at(S, (np.arange(len(indices))[:, None], buckets), signs)
        return S

    S = rows_of(np.arange(500))
    np.testing.assert_allclose(np.linalg.norm(S, axis=1), 1)
    assert not S[bands[0], 30:].any()
    assert not S[bands[1], :30].any()
    np.testing.assert_array_equal(rows_of(np.r_[bands[1]]), S[bands[1]])

"""A dask array as the source: lazy or persisted, with and without a cluster."""

import collections
import os
import weakref
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

import streamsketch as ss
from streamsketch.engine import cluster as cluster_module
from tests.engine.watched import assert_same, decaying
from tests.matrices import lapack_values, relative_error

pytestmark = pytest.mark.usefixtures("small_blocks")

A = decaying(600, 120) + 0.01
PCA = ("scores", "singular_values", "components", "mean")


@pytest.fixture(params=["threads", "cluster"])
def maybe_client(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def logged(array, log):
    """Return ``array``, with a line in ``log`` for each chunk that is computed."""

    def note(chunk, block_id):
        with open(log, "a") as file:
            file.write(f"{block_id}\n")
        return chunk.copy()

    return array.map_blocks(note, meta=array._meta)


def times_computed(log):
    return set(collections.Counter(log.read_text().splitlines()).values())


@pytest.mark.parametrize("chunks", [(50, 120), (200, 50), ((1, 0, 349, 250), 120)])
@pytest.mark.parametrize(("function", "names"), [(ss.svd, ("U", "s", "Vt")), (ss.pca, PCA)])
def test_each_chunk_is_computed_once_per_pass(maybe_client, tmp_path, chunks, function, names):
    lazy = 2 * logged(da.from_array(A, chunks), tmp_path / "log")
    found = function(lazy, 5, method="sketch", client=maybe_client)
    assert_same(found, function(2 * da.from_array(A, chunks), 5, method="sketch", threads=1), names)
    assert relative_error(found.factors[1], lapack_values(2 * A, centred=function is ss.pca)) < 1e-4
    assert times_computed(tmp_path / "log") == {found.report.passes}


def test_work_that_chunks_share_is_done_once_per_pass(maybe_client, tmp_path):
    lazy = logged(da.from_array(A, (600, 20)), tmp_path / "log").rechunk((100, 120))
    found = ss.svd(lazy, 5, method="exact", client=maybe_client)
    assert_same(found, ss.svd(A, 5, method="exact"))
    assert times_computed(tmp_path / "log") == {found.report.passes}


_alive = weakref.WeakValueDictionary()


def tracked_chunk(log, block_id):
    """Return a chunk, and log how many of its kind this process still holds."""
    chunk = _alive[object()] = np.full((100, 50), 1.0 + block_id[0])
    with open(log, "a") as file:
        file.write(f"{len(_alive)}\n")
    return chunk


def test_chunks_are_released(request, maybe_client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "SHORTEST_LAZY_RUN", 0)
    make = partial(tracked_chunk, tmp_path / "log")
    lazy = da.map_blocks(lambda block_id: make(block_id), chunks=((100,) * 120, 50), meta=np.ones((0, 0)))
    found = ss.svd(lazy, 1, client=maybe_client, threads=2)
    np.testing.assert_allclose(found.s, np.sqrt(5000 * (np.arange(1, 121) ** 2).sum()))
    assert max(map(int, (tmp_path / "log").read_text().split())) <= 40
    if maybe_client:
        request.getfixturevalue("cluster").wait_until_empty()


def test_a_persisted_array_is_neither_computed_again_nor_changed(maybe_client, tmp_path):
    lazy = logged(da.from_array(A, (100, 120)), tmp_path / "log")
    persisted = maybe_client.persist(lazy) if maybe_client else lazy.persist(scheduler="threads")
    # The array knows its cluster, so no client= is needed.
    matrix = ss.open_matrix(persisted).log1p().weight(columns=np.full(120, 2.0))
    assert_same(ss.pca(matrix, 5, method="exact"), ss.pca(2 * np.log1p(A), 5, method="exact"), PCA)
    assert times_computed(tmp_path / "log") == {1}
    np.testing.assert_array_equal(persisted.compute(scheduler=maybe_client or "threads"), A)


def test_sparse_chunks(maybe_client):
    sparse = scipy.sparse.random_array((600, 80), density=0.1, format="csr", rng=0)
    lazy = da.from_array(sparse.toarray(), (100, 80)).map_blocks(scipy.sparse.csr_array)
    found = ss.pca(lazy, 3, method="exact", client=maybe_client)
    assert_same(found, ss.pca(sparse.toarray(), 3, method="exact"), PCA, atol=1e-7)


@pytest.mark.parametrize("persist", [False, True])
def test_a_dask_array_inside_xarray(maybe_client, tmp_path, persist):
    lazy = logged(da.from_array(A, (100, 120)), tmp_path / "log")
    if persist:
        lazy = maybe_client.persist(lazy) if maybe_client else lazy.persist(scheduler="threads")
    field = xr.DataArray(lazy.reshape(600, 10, 12), dims=("time", "y", "x"))
    found = ss.svd(field, 5, method="exact", client=maybe_client)
    assert_same(found, ss.svd(A, 5, method="exact"))
    assert times_computed(tmp_path / "log") == {1 if persist else found.report.passes}


def test_a_users_exception_comes_through_and_frees_the_cluster(cluster, client):
    def fail(chunk):
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        ss.svd(da.ones((400, 20), chunks=(50, 20)).map_blocks(fail, dtype=float), 3, client=client)
    cluster.wait_until_empty()


def test_the_client_computes_no_chunk(client):
    def where(chunk):
        assert os.getpid() != here
        return chunk

    here = os.getpid()
    lazy = da.from_array(A, (100, 120)).map_blocks(where, meta=A[:0])
    assert_same(ss.svd(lazy, 5, method="exact", client=client), ss.svd(A, 5, method="exact"))

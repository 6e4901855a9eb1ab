"""NumPy, .npy and dask arrays."""

import os

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

from streamsketch import InputError
from streamsketch.sources.opening import open_matrix
from tests.sources.reading import assert_reads, numbers, read

A = numbers((23, 17))


@pytest.mark.parametrize("values", [A, A.T, A[::2, ::-1], A.astype(">f8"), np.matrix(A), pd.DataFrame(A)])
def test_arrays_in_memory(values):
    assert assert_reads(np.asarray(values), values).in_memory


def test_nested_lists():
    assert_reads(np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]])


def test_the_users_array_cannot_be_overwritten():
    part = open_matrix(A).source.open().read((slice(0, 5), slice(0, 17)))
    assert np.shares_memory(part, A)
    assert A.flags.writeable
    assert not part.flags.writeable


def test_masked_values_are_nan():
    masked = np.ma.masked_greater(A.astype("i2"), 80)
    assert_reads(masked.astype("f4").filled(np.nan), masked)


@pytest.mark.parametrize(("shape", "changed"), [((23, 17), (11, 3)), ((2048, 1024), (slice(None), 77))])
def test_the_fingerprint_follows_the_values(shape, changed):
    values = numbers(shape)
    before = open_matrix(values).source.fingerprint()
    assert open_matrix(values.copy()).source.fingerprint() == before
    values[changed] += 1
    assert open_matrix(values).source.fingerprint() != before


@pytest.mark.parametrize(
    "shape", [(23, 17), (3000, 3), (5, 20000), (7, 90, 130), (3, 4, 9000), (4, 600, 600)]
)
@pytest.mark.parametrize("order", "CF")
def test_npy(shape, order):
    np.save("a.npy", values := np.asarray(numbers(shape), order=order))
    assert assert_reads(values, "a.npy").column_major == (order == "F")


def test_a_truncated_or_replaced_npy():
    np.save("a.npy", A)
    source = open_matrix("a.npy").source
    os.truncate("a.npy", 1000)
    for action in (lambda: source.open().read((slice(0, 23), slice(0, 17))), lambda: open_matrix("a.npy")):
        with pytest.raises(InputError, match="damaged"):
            action()
    np.save("a.npy", A.T.copy())
    with pytest.raises(InputError, match="not the array that was opened"):
        source.open()


def test_npy_of_pickles_is_refused():
    np.save("a.npy", A.astype(object))
    with pytest.raises(InputError, match="not numbers"):
        open_matrix("a.npy")


@pytest.mark.parametrize(
    "view", [lambda m: m, lambda m: m[5:], np.transpose, lambda m: m[::2, 3:], np.asarray]
)
def test_memory_maps(view):
    np.save("a.npy", A)
    source = assert_reads(view(A), view(np.load("a.npy", mmap_mode="r")))
    assert source.paths == (os.path.abspath("a.npy"),)


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_unsaved_changes_to_a_memory_map_are_seen(mode):
    np.save("a.npy", A)
    mapped = np.load("a.npy", mmap_mode=mode)
    mapped[3] = -1
    assert_reads(np.array(mapped), mapped)


def test_a_memory_map_whose_file_was_replaced():
    np.save("a.npy", A)
    mapped = np.load("a.npy", mmap_mode="r")
    os.remove("a.npy")
    np.save("a.npy", -A)
    assert_reads(A, mapped)


@pytest.mark.parametrize("chunks", [(10, 8), ((1, 0, 20, 2), (16, 1)), -1])
def test_dask_arrays(chunks):
    assert_reads(2 * A, 2 * da.from_array(A, chunks))


def test_a_dask_array_follows_the_files_that_it_reads():
    stored = zarr.create_array("a.zarr", data=numbers((6, 4)))
    with h5py.File("a.h5", "w") as file:
        file["a"] = numbers((6, 4))
    with h5py.File("a.h5") as file:
        source = open_matrix(da.from_zarr("a.zarr") + 2 * da.from_array(file["a"])).source
        before, stored[0] = source.fingerprint(), 0
        assert source.fingerprint() != before
    assert set(source.paths) == {os.path.abspath("a.zarr"), os.path.abspath("a.h5")}


def test_dask_arrays_of_masked_or_sparse_blocks():
    array = da.from_array(A, (10, 8))
    assert_reads(np.where(A > 80, np.nan, A), da.ma.masked_greater(array, 80))
    assert assert_reads(A, array.map_blocks(scipy.sparse.csr_matrix)).entries is not None


def test_dask_arrays_that_misdescribe_their_chunks():
    array = da.from_array(A, (10, 8))
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        open_matrix(array[array[:, 0] > 50])
    with pytest.raises(InputError, match="right chunks"):
        read(array.map_blocks(lambda block: block[1:], dtype="f4"))
    with pytest.raises(InputError, match="right dtype"):
        read(array.map_blocks(np.sqrt, dtype=int))


def test_a_persisted_array_knows_its_cluster():
    from distributed import Client

    settings = {
        "processes": False,
        "n_workers": 1,
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": "127.0.0.1:0",
    }
    with Client(**settings, set_as_default=False) as client:
        array = client.persist(da.from_array(A, (10, 8)) + 1)
        assert open_matrix(array).source.client is client
        np.testing.assert_array_equal(read(array), A + 1)

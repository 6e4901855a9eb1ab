"""Shapes and chunkings that other tools get wrong, through the public functions."""

import h5py
import numpy as np
import pytest
import zarr

import streamsketch as ss
from tests.matrices import prescribed
from tests.workflows.checks import METHODS

SPECTRUM = [5, 4, 3, 2, 1]


def test_images_need_no_reshaping():
    images = prescribed(200, 49152, SPECTRUM, dtype="f4").reshape(200, 3, 128, 128)
    zarr.create_array("a.zarr", data=images, chunks=(7, 3, 128, 128), compressors=None)
    np.testing.assert_allclose(ss.svd("a.zarr", 5).s, SPECTRUM, rtol=1e-4)


def test_more_entries_than_32_bits_count():
    array = zarr.create_array("a.zarr", shape=(50000, 50000), chunks=(2000, 2000), dtype="i1")
    array[0, 0], array[-1, -1] = 3, 4
    U, s, Vt = result = ss.svd("a.zarr", 2)
    np.testing.assert_allclose([*s, U[-1, 0], Vt[0, -1]], [4, 3, 1, 1], rtol=1e-5)
    assert result.report.missing_chunks == 25 * 25 - 2


@pytest.mark.parametrize("method", METHODS)
def test_unwritten_chunks_and_a_short_last_one(method):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("A", (119, 8), "f8", chunks=(10, 8))
        dataset[0, 0], dataset[118, 7] = 1, 100
    np.testing.assert_allclose(ss.svd("a.h5", 2, method=method).s, [100, 1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("chunks", [(50, 64), (210, 1), (1, 330), None])
def test_any_chunks_are_read_once_per_pass(chunks, method):
    with h5py.File("a.h5", "w") as file:
        options = {"chunks": chunks, "compression": "gzip"} if chunks else {}
        stored = file.create_dataset(
            "A", data=prescribed(210, 330, SPECTRUM), **options
        ).id.get_storage_size()
    result = ss.svd("a.h5", 5, method=method)
    np.testing.assert_allclose(result.s, SPECTRUM, rtol=1e-8)
    assert result.report.bytes_read == result.report.passes * stored

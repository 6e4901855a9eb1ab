"""The stored format, as this package and as other programs read it."""

import json
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import streamsketch as ss
from streamsketch.storage.destination import save
from streamsketch.storage.record import Record, StoredArray, read_record
from tests.matrices import prescribed

pytestmark = pytest.mark.filterwarnings("error")

A = prescribed(60, 12, [3.0, 2, 1])


@pytest.fixture(params=["r.zarr", "r.h5"])
def path(request, tmp_path):
    return tmp_path / request.param


def open_plainly(path, mode="r"):
    return zarr.open_group(path, mode=mode) if path.is_dir() else h5py.File(path, mode)


def test_arrays_of_every_kind_come_back_as_they_were(path):
    record = Record("test", {"text": "<é>", "nothing": None, "infinite": float("inf")})
    arrays = {str(dtype): np.arange(6).reshape(2, 3).astype(dtype) for dtype in map(np.dtype, "?BhQefdFD")}
    arrays |= {"fortran": np.asfortranarray(A), "empty": np.zeros((0, 3)), "zeros": np.zeros(5)}
    record.add_part("part", arrays | {"text": np.array(["", "é", "細胞 1"])})
    save(record, path)
    loaded = read_record(path)
    assert (loaded.kind, loaded.metadata) == (record.kind, record.metadata)
    for name, array in record.arrays.items():
        np.testing.assert_array_equal(loaded.arrays[name], array, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_zarr_h5py_and_xarray_open_a_result(path, dtype):
    result = ss.svd(prescribed(60, 12, [3.0, 2, 1], dtype=dtype), 3, out=path)
    group = open_plainly(path)
    assert (group.attrs["streamsketch_format"], group.attrs["kind"]) == (1, "svd")
    assert json.loads(group.attrs["metadata"])["report"]["passes"] == result.report.passes
    # The netCDF library takes complex numbers only when asked to.
    engines = [{"engine": "h5netcdf"}, {"auto_complex": True} if dtype == "complex128" else {}]
    for options in [{}] if path.is_dir() else engines:
        with xr.open_dataset(path, **options) as dataset:
            assert {name: array.dims for name, array in dataset.items()} == result.arrays
            for name in result.arrays:
                np.testing.assert_array_equal(group[name][...], getattr(result, name), strict=True)
                np.testing.assert_array_equal(dataset[name].values, getattr(result, name), strict=True)


def test_xarray_opens_the_other_kinds(path):
    field = xr.DataArray(A, coords={"time": np.arange(60), "station": list("abcdefghijkl")})
    for result, name in [
        (ss.pca(field, 2, scale=True, groups=np.array(["a", "b"] * 30)), "scores"),
        (ss.nystrom(A.T @ A, 2), "eigenvectors"),
        (ss.sample_rows(A, 5), "rows"),
        (ss.sketch(A, 6, samples=3), "AS"),
    ]:
        result.save(path, overwrite=True)
        with xr.open_dataset(path) as dataset:
            np.testing.assert_array_equal(dataset[name], result.record().arrays[name][:, :])


INDICES = [
    *(3, -1, ..., (..., 1), (2, 1), (None, 4), slice(5, 5), slice(None, None, -7), slice(50, 500, 3), []),
    *([5, 2, 2, -1], np.arange(60) % 7 == 0, (slice(3), [2, 0]), ([4, 1], [2, 0]), np.ix_([9, 3], [2, 0])),
    *((slice(None, None, -1), slice(None, None, -1)), (4, [2, 0]), (np.int64(7), slice(1, None))),
]


def test_a_factor_on_disk_is_indexed_like_an_array(path):
    result = ss.svd(A, 3, out=path)
    U = ss.load(path, memory=1000).U
    assert isinstance(U, StoredArray)
    assert (U.shape, U.T.shape, U.dtype, len(U)) == ((60, 3), (3, 60), np.float64, 60)
    for index in INDICES:
        np.testing.assert_array_equal(U[index], result.U[index], strict=True, err_msg=str(index))
    for index in (..., 1, (..., 4), (slice(2), [7, 3]), ([2, 0], slice(None, None, -9))):
        np.testing.assert_array_equal(U.T[index], result.U.T[index], strict=True, err_msg=str(index))
    for index in (60, [60], (0, 0, 0)):
        with pytest.raises(IndexError):
            U[index]


def test_a_factor_on_disk_never_reads_another_result(path):
    expected = ss.svd(A, 3, out=path).U
    loaded = ss.load(path, memory=1000)
    loaded.save(path, overwrite=True)
    np.testing.assert_array_equal(loaded.U, expected)
    ss.svd(A[::-1], 3, out=path, overwrite=True)
    with pytest.raises(ss.InputError, match="another result"):
        loaded.U[0]
    shutil.rmtree(path.parent)
    with pytest.raises(ss.InputError, match="moved or deleted"):
        loaded.U[0]


def flip_a_value(path, values):
    for file in [path / "U/c/0/0"] if path.is_dir() else [path]:
        content = bytearray(file.read_bytes())
        content[content.index(values.tobytes()) + 9] ^= 1
        file.write_bytes(content)


@pytest.mark.parametrize("memory", [None, 1000], ids=["loaded", "on disk"])
def test_a_changed_bit_is_noticed(path, memory):
    flip_a_value(path, ss.svd(A, 3, out=path).U)
    with pytest.raises(ss.InputError, match="damaged"):
        np.asarray(ss.load(path, memory=memory).U)


def test_a_half_copied_result_does_not_load(path):
    ss.svd(A, 3, out=path)
    if path.is_dir():
        (path / "U/c/0/0").unlink()
    else:
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ss.InputError, match=r"damaged|not a complete"):
        ss.load(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_later_version_asks_for_an_upgrade(path):
    ss.svd(A, 3, out=path)
    open_plainly(path, "r+").attrs["streamsketch_format"] = 2
    with pytest.raises(ss.InputError, match=r"version 2\. Upgrade"):
        ss.load(path)


def test_what_is_not_a_result_is_refused_and_nothing_is_created(tmp_path):
    with pytest.raises(ss.InputError, match="does not exist"):
        ss.load(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.csv").write_text("1,2")
    zarr.create_array(tmp_path / "a.zarr", data=A)
    # Version 2 of Zarr can name a codec that unpickles, so it is never opened as a result.
    zarr.open_group(tmp_path / "v2.zarr", zarr_format=2).update_attributes(Record("svd", {}).attributes())
    for path in [tmp_path, *tmp_path.iterdir()]:
        with pytest.raises(ss.InputError, match="not a complete streamsketch result"):
            ss.load(path)

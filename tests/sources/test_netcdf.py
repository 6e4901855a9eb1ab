import os
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from streamsketch import InputError
from streamsketch.sources.annotations import annotation
from streamsketch.sources.opening import open_matrix
from tests.sources.fields import field
from tests.sources.reading import assert_reads, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::xarray.SerializationWarning")

FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET"]
ENCODINGS = {
    "packed": ("i2", {"scale_factor": np.float32(0.01), "add_offset": np.float32(280), "_FillValue": -5}),
    "negative scale": ("i2", {"scale_factor": -0.5}),
    "unsigned": ("i2", {"_Unsigned": "true", "scale_factor": 0.3, "_FillValue": -1}),
    "unsigned bytes": ("i1", {"_Unsigned": "true"}),
    "two markers": ("i2", {"_FillValue": -1, "missing_value": np.int16(3)}),
    "wide": ("i4", {"add_offset": 1e9, "missing_value": np.int32(3)}),
    "float marker": ("f4", {"missing_value": np.float32(3)}),
    "float markers": ("f8", {"_FillValue": -1, "missing_value": [3.0, 4.0]}),
    "scaled float": ("f4", {"scale_factor": np.float32(2), "_FillValue": 3}),
}


def write_raw(raw, attrs, kind="NETCDF4", records=None):
    with netCDF4.Dataset("a.nc", "w", format=kind) as file:
        file.createDimension("time", None)
        file.createDimension("x", raw.shape[1])
        file.createVariable("time", "f8", ("time",))[:] = np.arange(records or len(raw))
        variable = file.createVariable("v", raw.dtype, ("time", "x"), fill_value=attrs.get("_FillValue"))
        variable.set_auto_maskandscale(False)
        variable.setncatts({name: value for name, value in attrs.items() if name != "_FillValue"})
        variable[: len(raw)] = raw


@pytest.mark.parametrize("kind", FORMATS[:2])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_values_are_decoded_as_xarray_does(encoding, kind):
    dtype, attrs = ENCODINGS[encoding]
    write_raw(np.arange(-17, 18).reshape(5, 7).astype(dtype), attrs, kind)
    expected = xr.load_dataset("a.nc")["v"].values
    assert assert_reads(expected, "a.nc").dtype == expected.dtype


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_coordinates_and_bounds_are_labels_not_candidates(kind, unlimited):
    data = field().assign_coords(area=(("lat", "lon"), np.ones((5, 6)))).to_dataset()
    data["lat_bounds"] = (("lat", "ends"), np.zeros((5, 2)))
    data["lat"].attrs["bounds"] = "lat_bounds"
    data.to_netcdf("a.nc", format=kind.removesuffix("_OFFSET"), unlimited_dims=unlimited)
    labels = assert_reads(data["sst"].values, "a.nc").labels()
    assert labels.dims == ("time", "lat", "lon")
    assert set(labels.coords) == {"time", "lat", "lon", "area"}
    assert labels.coords["lat"].attrs == {"units": "degrees_north"}
    np.testing.assert_array_equal(labels.coords["lat"].values, data["lat"])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{}, {"_FillValue": -999.0}, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 9, "_FillValue": -1}],
)
def test_xarray_stores(version, encoding):
    field().to_dataset().to_zarr(
        "a.zarr", zarr_format=version, encoding={"sst": {"chunks": (6, 5, 6), **encoding}}
    )
    os.remove("a.zarr/sst/" + ("1.0.0" if version == 2 else "c/1/0/0"))
    source = assert_reads(xr.open_zarr("a.zarr")["sst"].values, "a.zarr")
    assert set(source.labels().coords) == {"time", "lat", "lon"}


def test_a_plain_fill_value_is_not_a_mask():
    zarr.create_array("a.zarr", data=np.eye(3), zarr_format=2, fill_value=0)
    assert_reads(np.eye(3), "a.zarr")


@pytest.mark.parametrize("kind", FORMATS[:2])
def test_the_default_fill_value_is_missing(kind):
    raw = np.ones((4, 3), "f4")
    raw[:, 1] = netCDF4.default_fillvals["f4"]
    write_raw(raw, {}, kind)
    expected = np.where(raw == 1, raw, np.nan)
    with xr.open_dataset("a.nc") as data:
        for source in ("a.nc", data["v"], data["v"].chunk(time=2), data["v"].compute()):
            assert_reads(expected, source)


def test_a_variable_shorter_than_its_unlimited_dimension():
    write_raw(np.ones((4, 3), "f4"), {}, records=6)
    with pytest.raises(InputError, match="only 4 of the file's 6 records"):
        open_matrix("a.nc")


def test_a_truncated_netcdf3_file():
    field().to_netcdf("a.nc", format="NETCDF3_CLASSIC")
    os.truncate("a.nc", 1500)
    with pytest.raises(InputError, match="damaged"):
        open_matrix("a.nc")


def test_packed_values_are_never_read_raw(monkeypatch):
    write_raw(np.ones((4, 3), "i2"), {"scale_factor": 0.5})
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match=r"streamsketch\[xarray\]"):
        open_matrix("a.nc")


def test_data_arrays():
    field().to_netcdf("a.nc", encoding={"sst": {"zlib": True, "chunksizes": (6, 5, 3)}})
    with xr.open_dataset("a.nc") as data:
        for array in (
            field(),
            field().chunk(time=5),
            data["sst"],
            data["sst"][3:, ::2].transpose("lat", ...),
        ):
            assert assert_reads(array.copy().values, array).labels().dims == array.dims
        np.testing.assert_array_equal(read(data), field())
        assert not data["sst"].variable._in_memory
        first, second = (open_matrix(data["sst"][start : start + 5]).source for start in (0, 5))
        assert first.fingerprint() != second.fingerprint()


def test_rows_by_dimension_name():
    matrix = open_matrix(field(), row_dims=["lon", "lat"])
    assert (matrix.shape, matrix.row_side.dims) == ((30, 24), ("lon", "lat"))
    with pytest.raises(InputError, match="time, lat, lon"):
        open_matrix(field(), row_dims="depth")


def test_annotations_line_up_by_dimension():
    field().to_netcdf("a.nc")
    matrix = open_matrix("a.nc")
    np.testing.assert_array_equal(annotation(matrix, "time.month"), field()["time.month"])
    assert annotation(matrix, "time.season")[0] == "DJF"
    assert np.cos(np.deg2rad(annotation(matrix, "lat"))).dims == ("lat",)
    for name, fault in {
        "depth": "It has: time",
        "lat.month": "not a part of a date",
        "obs/a": "AnnData",
    }.items():
        with pytest.raises(InputError, match=fault):
            annotation(matrix, name)

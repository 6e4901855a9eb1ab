import numpy as np
import pytest
import xarray as xr

import streamsketch as ss
from streamsketch.sources.annotations import annotation
from tests.matrices import lapack_values, prescribed
from tests.sources.fields import field
from tests.workflows.checks import assert_same_modes

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def run(seed=0, calendar="standard"):
    """Four years of a seasonal cycle, three modes, and land."""
    time = xr.date_range("2000-01-01", periods=48, freq="MS", calendar=calendar)
    values = prescribed(48, 56, [30, 20, 10], seed=seed).reshape(48, 7, 8)
    values += 285 + 5 * np.cos(np.arange(48) * np.pi / 6)[:, None, None]
    values[:, 2:4, :3] = np.nan
    coords = {
        "time": time,
        "lat": ("lat", np.linspace(-75, 75, 7), {"units": "degrees_north"}),
        "lon": np.arange(8) * 45.0,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst")


def write_years(data, prefix, **options):
    """Each file has its own packing and its own origin of time. Return what xarray reads back."""
    for year in range(4):
        packing = {
            "dtype": "i2",
            "scale_factor": 1e-3 * (year + 1),
            "add_offset": 280.0 + year,
            "_FillValue": -32768,
        }
        data[12 * year : 12 * year + 12].to_netcdf(f"{prefix}{year}.nc", encoding={"sst": packing}, **options)
    return xr.concat([xr.load_dataarray(f"{prefix}{year}.nc") for year in range(4)], "time")


def area(data):
    return np.sqrt(np.cos(np.deg2rad(data["lat"])))


def anomalies(data, reference):
    monthly = reference.groupby("time.month").mean()
    return ((data.groupby("time.month") - monthly) * area(data)).drop_vars("month")


def ocean(data):
    return data.stack(cell=["lat", "lon"]).dropna("cell").values


@pytest.mark.parametrize("kind", ["NETCDF3_64BIT", "NETCDF4", "zarr", "memory", "dask"])
def test_weighted_monthly_anomalies(kind):
    source = data = run()
    if kind == "zarr":
        data.to_zarr(source := "run.zarr")
    elif kind == "dask":
        source = data.chunk(time=10)
    elif kind != "memory":
        source, data = "run*.nc", write_years(data, "run", format=kind)
    matrix = ss.open_matrix(source).weight(columns=area(data))
    result = ss.pca(matrix, 3, groups=data["time.month"], memory="32MiB")
    expected, found = anomalies(data, data), result.to_xarray()
    np.testing.assert_allclose(result.singular_values, lapack_values(ocean(expected))[:3], rtol=1e-5)
    assert (found["components"].dims, found["scores"].dims) == (("mode", "lat", "lon"), ("time", "mode"))
    xr.testing.assert_allclose(
        (found["scores"] * found["components"]).sum("mode", skipna=False).transpose("time", ...),
        expected,
        atol=1e-2,
    )
    np.testing.assert_allclose(found["mean"].sel(group=7), (data * area(data))[6::12].mean("time"))
    assert found["lat"].attrs["units"] == "degrees_north"


@pytest.mark.parametrize(("saved", "calendar"), [("eofs.zarr", "standard"), ("eofs.h5", "360_day")])
def test_a_loaded_result_has_its_coordinates_and_projects_another_run(saved, calendar):
    data, other = write_years(run(0, calendar), "run"), write_years(run(1, calendar), "other")
    matrix = ss.open_matrix("run*.nc")
    weights, months = np.sqrt(np.cos(np.deg2rad(annotation(matrix, "lat")))), annotation(matrix, "time.month")
    found = ss.pca(matrix.weight(columns=weights), 3, groups=months, out=saved).to_xarray()
    assert found.indexes["time"].equals(data.indexes["time"])
    on_disk = ss.load(saved, memory=4).to_xarray()
    assert on_disk["components"].chunks
    xr.testing.assert_identical(on_disk.compute(), found)
    found.to_netcdf("patterns.nc")
    xr.testing.assert_equal(xr.load_dataset("patterns.nc"), found)

    projected = ss.load(saved).transform("other*.nc", groups=other["time.month"])
    np.testing.assert_allclose(
        projected, ocean(anomalies(other, data)) @ ocean(found["components"]).T, atol=1e-6
    )


def test_a_run_on_another_grid_is_refused():
    data = write_years(run(), "run")
    result = ss.pca("run*.nc", 2)
    data.assign_coords(lon=data["lon"] - 180).drop_encoding().to_netcdf("run4.nc")
    with pytest.raises(ss.InputError, match=r"run4\.nc.*'lon'"):
        ss.pca("run*.nc", 2)
    with pytest.raises(ss.InputError, match="lon"):
        result.transform("run4.nc")


def test_a_selection_shortens_time_and_leaves_gaps_in_the_grid():
    data = run()
    result = ss.pca(
        ss.open_matrix(data).select(data["time.season"] == "DJF", data["lat"] > 30), 2, scale=True
    )
    found = result.to_xarray()
    assert set(found["time.month"].values) == {12, 1, 2}
    assert (found["components"].notnull() == (data["lat"] > 30)).all()
    assert found["scale"].dims == found["mean"].dims == ("lat", "lon")


def test_rows_of_several_dimensions_and_a_curvilinear_grid():
    data = xr.concat([field(), 2 * field()], "mode").rename(lat="y", lon="x")
    data.coords["depth"] = (("x", "y"), np.arange(30.0).reshape(6, 5))
    result = ss.pca(data, 2, row_dims=["time", "mode"])
    found = result.to_xarray()
    assert found["scores"].dims == ("time", "mode", "mode_")
    np.testing.assert_array_equal(found["scores"][3, 1], result.scores[7])
    xr.testing.assert_equal(found["depth"], data["depth"])


def test_an_input_without_names():
    matrix = ss.open_matrix(run().values).select(rows=[5, 3, 8])
    found = ss.pca(matrix, 2).to_xarray()
    assert found["components"].sizes == {"mode": 2, "column_0": 7, "column_1": 8}
    assert found["row"].values.tolist() == [5, 3, 8]
    assert "scores" not in ss.pca(matrix, 2, compute_u=False).to_xarray()


def test_agrees_with_eofs_on_sea_surface_temperatures(real_data):
    from eofs.xarray import Eof

    path = real_data / "climate/sst_ndjfm_anom.nc"
    sst = xr.load_dataset(path)["sst"]
    weights = np.sqrt(np.cos(np.deg2rad(sst["latitude"])))
    theirs = Eof(sst, weights=weights.values[:, None])
    result = ss.pca(ss.open_matrix(path).weight(columns=weights), 10)
    ours = result.to_xarray()
    np.testing.assert_allclose(ours["explained_variance"], theirs.eigenvalues(10), rtol=1e-6)
    np.testing.assert_allclose(ours["explained_variance_ratio"], theirs.varianceFraction(10), rtol=1e-6)
    assert_same_modes(ours["components"], theirs.eofs(neofs=10), 1e-6)
    assert_same_modes(ours["scores"].T, theirs.pcs(npcs=10).T, 1e-6)
    assert ours.indexes["time"].equals(sst.indexes["time"])
    later = sst[30:]
    assert_same_modes(result.transform(later).T, theirs.projectField(later - sst.mean("time"), 10).T, 1e-6)

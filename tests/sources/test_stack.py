import os

import h5py
import numpy as np
import psutil
import pytest
import scipy.sparse
import zarr

from streamsketch import InputError
from streamsketch.sources.annotations import annotation
from streamsketch.sources.coordinates import to_variable
from streamsketch.sources.opening import open_matrix
from tests.sources.fields import cells, field
from tests.sources.reading import assert_reads, boxes, numbers, scan

A = numbers((30, 12))


def test_a_glob_is_in_natural_order_and_holds_one_file_open():
    values = numbers((300, 2, 3))
    for step, snapshot in enumerate(values):
        np.save(f"step{step}.npy", snapshot)
    assert_reads(values.reshape(600, 3), "step*.npy")
    source = assert_reads(values, "step*.npy", row_dims=0)
    before, reader = len(psutil.Process().open_files()), source.open()
    reader.read(tuple(slice(0, length) for length in values.shape))
    assert len(psutil.Process().open_files()) <= before + 1
    assert (len(source.paths), reader.bytes_read) == (300, values.nbytes)


def test_each_vector_is_a_row():
    for step, row in enumerate(A):
        np.save(f"{step}.npy", row)
    assert_reads(A, "*.npy")
    assert_reads(A, list(A))


def test_a_file_named_like_a_glob():
    np.save("a[1].npy", A)
    assert_reads(A, "a[1].npy")


def test_any_mix_of_formats_chunks_and_types_decodes_each_chunk_once():
    zarr.create_array("a.zarr", data=A[:11], chunks=(4, 2))
    with h5py.File("b.h5", "w") as file:
        file.create_dataset("b", data=A[11:20].astype(">f8"), chunks=(5, 3), compression="gzip")
    np.save("c.npy", np.asfortranarray(A[20:]))
    parts = ["a.zarr", A[:0], "b.h5", "c.npy"]
    source = assert_reads(A, parts)
    assert (source.dtype, source.chunks) == (np.float64, ((4, 4, 3, 5, 4, 10), 6))
    alone = sum(scan(open_matrix(part).source)[1].bytes_read for part in parts if len(part))
    assert scan(source)[1].bytes_read == alone


@pytest.mark.parametrize("layouts", ["csr csr", "csc csc", "csr csc"])
def test_sparse_members(layouts):
    values = numbers((900, 700)) * (np.arange(700) % 7 > 0)
    parts = zip((values[:500], values[500:]), layouts.split(), strict=True)
    source = assert_reads(values, [scipy.sparse.coo_array(part).asformat(layout) for part, layout in parts])
    reader = source.open()
    for box in boxes(source) + boxes(source, group=2):
        block = reader.read(box)
        assert block.nnz <= source.entries_in(block.shape)


def test_members_that_do_not_fit_are_named():
    np.save("a.npy", A)
    np.save("b.npy", A[:, 1:])
    with pytest.raises(InputError, match=r"b\.npy has shape \(30, 11\)"):
        open_matrix("*.npy")
    with pytest.raises(InputError, match="only one is sparse"):
        open_matrix(["a.npy", scipy.sparse.csr_array(A)])
    with pytest.raises(InputError, match="No file matches"):
        open_matrix("*.nc")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda f: f.assign_coords(lat=f.lat[::-1].values), "coordinate 'lat'"),
        (lambda f: f.rename(lon="x"), "dimensions"),
        (lambda f: f.rename("rain"), "holds 'rain'"),
    ],
)
def test_grids_that_disagree_are_named(change, fault):
    field().to_netcdf("a.nc")
    change(field()).to_netcdf("b.nc")
    with pytest.raises(InputError, match=rf"b\.nc.*{fault}"):
        open_matrix("*.nc")


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_times_in_different_units_are_joined(calendar):
    whole = field(calendar)
    whole[:10].to_netcdf("a.nc", encoding={"time": {"units": "days since 1990-01-01"}})
    whole[10:].to_netcdf(
        "b.nc", format="NETCDF3_CLASSIC", encoding={"time": {"units": "hours since 2000-06-01"}}
    )
    times = assert_reads(whole.values, "*.nc").labels().coords["time"]
    np.testing.assert_array_equal(to_variable(times, "").values, whole["time"].values)


def test_files_are_joined_along_the_named_row_dimension():
    whole = field().transpose("lat", "time", "lon")
    assert_reads(whole.values, [whole[:, :10], whole[:, 10:]], row_dims="time")


def test_the_time_of_each_snapshot_labels_its_row():
    for step in range(3):
        field()[step].to_netcdf(f"{step}.nc")
    matrix = open_matrix("*.nc", row_dims=0)
    assert annotation(matrix, "time.month").tolist() == [1, 2, 3]
    assert (matrix.row_side.dims, matrix.column_side.dims) == (("file",), ("lat", "lon"))


def test_cells_are_joined_and_genes_must_agree():
    adata = cells()
    adata[:15].copy().write_h5ad("a.h5ad")
    adata[15:].copy().write_h5ad("b.h5ad")
    assert assert_reads(adata.X.toarray(), "*.h5ad").labels().coords["obs"].values.tolist() == list(
        adata.obs_names
    )
    assert annotation(open_matrix("*.h5ad"), "obs/batch").tolist() == list(adata.obs["batch"])
    os.remove("b.h5ad")
    adata[:, ::-1].copy().write_h5ad("b.h5ad")
    with pytest.raises(InputError, match="coordinate 'var'"):
        open_matrix("*.h5ad")

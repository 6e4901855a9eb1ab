"""Files written by other programs give their reference library's matrix and LAPACK's singular values."""

import anndata
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import streamsketch as ss
from tests.matrices import lapack_values
from tests.sources.reading import assert_reads, dense

pytestmark = pytest.mark.filterwarnings(
    "ignore:Duplicate name", "ignore:Both zarr.json", "ignore::xarray.SerializationWarning"
)


def by_xarray(path, key):
    return xr.load_dataset(path, decode_times=False)[key].values


def by_scipy(path, key):
    return scipy.io.loadmat(path if "_v7" in path.name else path.with_stem(f"{path.stem}_v7"))[key]


def by_h5py(path, key):
    with h5py.File(path) as file:
        values = file[key][...].T
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def by_anndata(path, key):
    if path.suffix == ".zip":
        root = zarr.open_group(zarr.storage.ZipStore(path, mode="r"), mode="r", use_consolidated=False)
        return anndata.io.read_elem(root[key])
    with h5py.File(path) as file:
        return anndata.io.read_elem(file[key]) if file[key].attrs else file[key][...]


def by_scanpy(path, key):
    import scanpy

    return scanpy.read_10x_h5(path, genome=None if key == "matrix" else key).X


def by_zarr(path, key):
    return zarr.open_array(path, path=key, mode="r")[...]


def by_mmread(path, key):
    return scipy.io.mmread(path)


def by_numpy(path, key):
    return np.load(path)


SPARSE = ["sparse_random", "sparse_complex", "sparse_logical", "sparse_eye", "sparse_zeros"]
LAYERS = ["layers/csc_counts", "layers/counts", "layers/dense_X", "layers/dense_counts"]
# The reference, the key that may be left out, and the others.
FILES = {
    "climate/20171025_2056.Cloud_Top_Height.nc": (by_xarray, None, ["HT"]),
    "climate/A1B_north_america.nc": (by_xarray, "air_temperature", []),
    "climate/issue671.nc": (by_xarray, None, ["soil_moisture"]),
    "climate/sst_ndjfm_anom.nc": (by_xarray, "sst", []),
    "matlab/matjl_array.mat": (by_scipy, None, ["a1x2", "a2x2", "a2x2x2"]),
    "matlab/matjl_array_v7.mat": (by_scipy, None, ["a1x2", "a2x2", "a2x2x2"]),
    "matlab/matjl_complex.mat": (by_h5py, "imaginary", []),
    "matlab/matjl_logical.mat": (by_h5py, "logical_mat", []),
    "matlab/matjl_sparse.mat": (by_scipy, None, SPARSE),
    "matlab/matjl_sparse_v7.mat": (by_scipy, None, SPARSE),
    "mtx/bcsstk13.mtx": (by_mmread, "", []),
    "mtx/karate.mtx": (by_mmread, "", []),
    "mtx/west0067.mtx": (by_mmread, "", []),
    "npy/COVID19_data.npy": (by_numpy, "", []),
    "npy/IL2_Response_Tensor.npy": (by_numpy, "", []),
    "singlecell/10x_v2_multiple_genomes.h5": (by_scanpy, None, ["hg19_chr21", "another_genome"]),
    "singlecell/10x_v3.h5": (by_scanpy, "matrix", []),
    "singlecell/10x_v3_matrix.mtx.gz": (by_mmread, "", []),
    "singlecell/anndataR_example.h5ad": (by_anndata, "X", LAYERS),
    "singlecell/anndata_v0.7.0.h5ad": (by_anndata, "X", ["raw/X", "layers/array"]),
    "singlecell/loompy_test.loom": (by_h5py, "matrix", []),
    "singlecell/pbmc68k_reduced.zarr.zip": (by_anndata, "X", ["layers/counts"]),
    "zarr/jzarr_example_3.zarr": (by_zarr, "", []),
    "zarr/zarrjava_sharding_index_location_start.zarr": (by_zarr, "", []),
    "zarr/zarrjava_v2_sample_double.zarr": (by_zarr, "", []),
    "zarr/zarrs_array_write_read.zarr": (by_zarr, "group/array", []),
    "zarr/zarrs_sharded_array_write_read.zarr": (by_zarr, "group/array", []),
    "zarr/zarrs_v2_array_blosc_F.zarr": (by_zarr, "", []),
    "zarr/zarrs_v3_array_blosc_transpose.zarr": (by_zarr, "", []),
}
MATRICES = [(name, None) for name, (_, default, _) in FILES.items() if default is not None]
MATRICES += [(name, key) for name, (_, _, keys) in FILES.items() for key in keys]


@pytest.mark.parametrize(("name", "key"), MATRICES)
def test_values_and_singular_values(real_data, name, key):
    path, (reference, default, _) = real_data / name, FILES[name]
    expected = dense(reference(path, key or default))
    assert_reads(expected, path, key)
    values = expected.reshape(len(expected), -1)
    values = values[:, ~np.isnan(values).all(axis=0)]
    options = {}
    if np.isnan(values).any():
        with pytest.raises(ss.InputError, match=r"row \d+"):
            ss.svd(path, 1, key=key)
        values = np.where(np.isnan(values), np.nanmean(values, axis=0, dtype=float), values)
        options["missing"] = "mean"
    true = lapack_values(values)[:5]
    found = ss.svd(path, len(true), key=key, tol=1e-4, **options).s
    np.testing.assert_allclose(found, true, rtol=1e-4, atol=1e-6 * true[0])


@pytest.mark.parametrize(
    ("name", "key", "fault"),
    [
        ("matlab/matjl_array.mat", None, r"a2x2 \(2 x 2\)"),
        ("matlab/matjl_array.mat", "empty", "empty"),
        ("matlab/matjl_array.mat", "string", "text"),
        ("matlab/matjl_array_v7.mat", "string", "strings"),
        ("matlab/matjl_sparse.mat", "sparse_empty", "no rows"),
        ("matlab/matjl_sparse_v7.mat", "sparse_empty", "no rows"),
        ("maxcut/G1.txt", None, "text file"),
        ("maxcut/G14.txt", None, "text file"),
        ("singlecell/10x_v2_multiple_genomes.h5", None, "another_genome.*hg19_chr21"),
        ("singlecell/anndata_v0.11.4.h5ad", None, "no single matrix"),
        ("singlecell/pbmc68k_reduced.zarr.zip", "raw/X", "no array 'raw/X'"),
    ],
)
def test_where_there_is_no_one_matrix(real_data, name, key, fault):
    with pytest.raises(ss.InputError, match=fault):
        ss.svd(real_data / name, 1, key=key)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["anndataR_example.h5ad", "anndata_v0.7.0.h5ad"])
def test_writing_to_files_of_other_programs(real_data, tmp_path, name):
    path = tmp_path / name
    path.write_bytes((real_data / "singlecell" / name).read_bytes())
    before, result = anndata.read_h5ad(path), ss.pca(path, 3)
    result.write_anndata(path)
    after = anndata.read_h5ad(path)
    np.testing.assert_array_equal(after.obsm["X_pca"], result.scores.astype("f4"))
    assert (after.X != before.X).nnz == 0
    assert after.uns.keys() == {*before.uns, "pca"}

import pickle

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse

from streamsketch import InputError
from streamsketch.sources.annotations import annotation
from streamsketch.sources.opening import list_arrays, open_matrix
from tests.sources.fields import cells, write_zarr
from tests.sources.reading import assert_reads

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNTS = cells().layers["dense"]


def stored(adata, form):
    if form == "memory":
        return adata
    if form.startswith("zarr"):
        write_zarr(adata, "a.zarr", int(form[-1]))
        return "a.zarr"
    adata.write_h5ad("a.h5ad", compression="gzip")
    return anndata.read_h5ad("a.h5ad", backed="r") if form == "backed" else "a.h5ad"


@pytest.mark.parametrize("form", ["memory", "h5ad", "backed", "zarr2", "zarr3"])
def test_anndata(form):
    adata = cells()
    adata.raw = adata
    adata = adata[:, :8].copy()
    target = stored(adata, form)
    for key, genes in {None: 8, "layers/by_gene": 8, "layers/dense": 8, "raw/X": 12}.items():
        labels = assert_reads(COUNTS[:, :genes], target, key).labels()
        assert labels.dims == ("obs", "var")
        assert labels.coords["obs"].values.tolist() == list(adata.obs_names)
        assert labels.coords["var"].values.tolist() == list(adata.raw.var_names[:genes])
    matrix = open_matrix(target)
    assert annotation(matrix, "obs/batch").tolist() == list(adata.obs["batch"])
    assert annotation(matrix, "var/variable").tolist() == list(adata.var["variable"])
    with pytest.raises(InputError, match="It has: batch"):
        annotation(matrix, "obs/donor")


@pytest.mark.parametrize("form", ["memory", "h5ad", "backed"])
def test_without_x_a_layer_is_offered_but_not_guessed(form):
    adata = cells()
    adata.X = None
    del adata.layers["by_gene"]
    with pytest.raises(InputError, match="layers/dense"):
        open_matrix(stored(adata, form))


@pytest.mark.parametrize("form", ["memory", "h5ad"])
def test_a_column_with_missing_values_is_refused(form):
    adata = cells()
    adata.obs.loc["cell2", "batch"] = np.nan
    with pytest.raises(InputError, match="missing values"):
        annotation(open_matrix(stored(adata, form)), "obs/batch")


def test_names_stay_out_of_pickles():
    source = open_matrix(stored(cells(), "h5ad")).source
    assert source.labels() is source.labels()
    assert b"c\0\0\0e\0\0\0l\0\0\0l" not in pickle.dumps(source)
    assert "[X]" in source.name


def test_the_layout_before_anndata_0_7():
    counts = scipy.sparse.csr_array(COUNTS)
    with h5py.File("a.h5ad", "w") as file:
        file["X"] = COUNTS[:, :2]
        file["obs"] = np.array([(f"c{i}", i % 2) for i in range(40)], [("index", "S3"), ("batch", "i1")])
        file["var"] = np.array([("a",), ("b",)], [("index", "S1")])
        file["raw.var"] = np.array([(f"g{i}",) for i in range(12)], [("index", "S3")])
        file["uns/batch_categories"] = np.array(["x", "y"], "S1")
        raw = file.create_group("raw.X")
        raw.attrs.update({"h5sparse_format": "csr", "h5sparse_shape": counts.shape})
        raw.update({"data": counts.data, "indices": counts.indices, "indptr": counts.indptr})
    assert assert_reads(COUNTS, "a.h5ad", "raw.X").labels().coords["var"].values[-1] == "g11"
    assert annotation(open_matrix("a.h5ad"), "obs/batch")[:3].tolist() == ["x", "y", "x"]


def test_10x_is_cells_by_genes():
    by_cell = scipy.sparse.csc_array(COUNTS.T)
    with h5py.File("a.h5", "w") as file:
        parts = {
            "data": by_cell.data,
            "indices": by_cell.indices,
            "indptr": by_cell.indptr,
            "shape": (12, 40),
        }
        file.create_group("matrix").update(parts)
        file["matrix/barcodes"] = np.arange(40).astype("S")
        file["matrix/features/name"] = np.arange(12).astype("S")
    coords = assert_reads(COUNTS, "a.h5").labels().coords
    assert (coords["obs"].values[-1], coords["var"].values[-1]) == ("39", "11")


def test_loom_is_cells_by_genes():
    with h5py.File("a.loom", "w") as file:
        file.create_dataset("matrix", data=COUNTS.T, chunks=(5, 16), compression="gzip")
        file["layers/spliced"] = 2 * COUNTS.T
        file["row_attrs/Gene"], file["col_attrs/CellID"] = np.arange(12).astype("S"), np.arange(40)
    assert assert_reads(COUNTS, "a.loom").labels().coords["obs"].values[-1] == "39"
    assert_reads(2 * COUNTS, "a.loom", "layers/spliced")
    assert {info.key: info.shape for info in list_arrays("a.loom")}["matrix"] == (40, 12)
    with h5py.File("a.loom") as file:
        assert_reads(COUNTS.T, file["matrix"])

import errno
import itertools
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
import zarr

import streamsketch as ss
from streamsketch.storage.transaction import _PendingFile
from tests.sources.fields import cells, write_zarr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(zarr|anndata)", "ignore:.*names are not unique")

FILES = ["a.h5ad", "v2.zarr", "v3.zarr"]
CELLS, GENES = [30, 2, 17, 8, 9, 21, 39], [11, 0, 4, 7]


def write(adata, name):
    if name.endswith(".h5ad"):
        adata.write_h5ad(name)
    else:
        write_zarr(adata, name, int(name[1]))
    return name


def read(name):
    return anndata.read_h5ad(name) if name.endswith(".h5ad") else anndata.read_zarr(name)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_holds(adata, result):
    np.testing.assert_array_equal(adata.obsm["X_pca"], result.scores)
    np.testing.assert_array_equal(adata.varm["PCs"], np.asarray(result.components).T)
    np.testing.assert_array_equal(adata.uns["pca"]["variance"], result.explained_variance)
    np.testing.assert_array_equal(adata.uns["pca"]["variance_ratio"], result.explained_variance_ratio)
    assert adata.uns["pca"]["params"]["zero_center"]


@pytest.mark.parametrize("name", FILES)
def test_a_file_gains_the_result_and_keeps_the_rest(name):
    adata = cells()
    adata.obsm["X_umap"], adata.uns["note"] = np.ones((40, 2)), "kept"
    write(adata, name)
    for rank in (3, 5):  # the second replaces the first
        result = ss.pca(name, rank)
        result.write_anndata(name)
        assert_holds(stored := read(name), result)
    assert (stored.X != adata.X).nnz == 0
    assert (stored.uns["note"], stored.obsm["X_umap"].sum()) == ("kept", 80)
    assert [path.name for path in Path().iterdir()] == [name]


def test_x_is_not_written(monkeypatch):
    write(cells(4000, 100), "a.h5ad")
    written, put = [], _PendingFile._put
    monkeypatch.setattr(
        _PendingFile, "_put", lambda f, start, data: written.append(len(data)) or put(f, start, data)
    )
    ss.pca("a.h5ad", 2).write_anndata("a.h5ad")
    assert 4000 * 2 * 4 < sum(written) < Path("a.h5ad").stat().st_size / 20


@pytest.mark.parametrize("name", ["a.h5ad", "v3.zarr"])
def test_groups_that_the_file_lacks_are_made(name):
    write(cells(), name)
    root = h5py.File(name, "r+") if name == "a.h5ad" else zarr.open_group(name, use_consolidated=False)
    del root["obsm"], root["uns"], root
    result = ss.pca(name, 2)
    result.write_anndata(name)
    assert_holds(read(name), result)


@pytest.mark.parametrize("saved", ["pcs.zarr", "pcs.h5"])
def test_a_loaded_result_whose_factors_stay_on_disk(saved):
    result = ss.pca(ss.open_matrix(write(cells(), "a.h5ad")).select(CELLS, GENES), 3, out=saved)
    loaded = ss.load(saved, memory=4)
    assert not isinstance(loaded.scores, np.ndarray)
    loaded.write_anndata("a.h5ad")
    assert_holds(read("a.h5ad")[CELLS, GENES], result)


@pytest.mark.parametrize("named", [True, False])
def test_a_selection_goes_to_the_whole_or_to_the_selected_part(named):
    whole, part = cells(), cells()[CELLS, GENES].copy()
    result = ss.pca(ss.open_matrix(whole if named else whole.X).select(CELLS, GENES), 2)
    result.write_anndata(whole)
    result.write_anndata(part)
    assert_holds(whole[CELLS, GENES], result)
    assert_holds(part, result)
    assert np.isnan(np.delete(whole.obsm["X_pca"], CELLS, axis=0)).all()
    assert not np.delete(whole.varm["PCs"], GENES, axis=0).any()


def test_cells_are_matched_by_name():
    adata = cells()
    files = write(adata[:25].copy(), "a.h5ad"), write(adata[25:].copy(), "b.h5ad")
    result = ss.pca(files, 2)
    result.write_anndata("b.h5ad")
    np.testing.assert_array_equal(read("b.h5ad").obsm["X_pca"], result.scores[25:])
    result.write_anndata(backwards := adata[::-1, ::-1].copy())
    assert_holds(backwards[::-1, ::-1], result)


def test_repeated_gene_names_that_were_made_unique():
    adata = cells()
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    result = ss.pca(ss.open_matrix(adata).select(columns=[1, 2, 3]), 2)
    adata.var_names_make_unique()
    result.write_anndata(filtered := adata[:, :6].copy())
    assert_holds(filtered[:, [1, 2, 3]], result)


def test_a_target_that_does_not_fit_is_refused_and_untouched():
    result, other = ss.pca(cells(), 2), cells()
    other.obs_names = [f"other{i}" for i in range(40)]
    write(other, "other.h5ad")
    np.save("a.npy", np.eye(3))
    shutil.make_archive("zipped", "zip", write(cells(), "v2.zarr"))
    before = contents()
    for fitted, target, fault in [
        (result, "other.h5ad", "other cells.*cell0"),
        (result, "a.npy", "not an AnnData"),
        (result, "typo.h5ad", "does not exist"),
        (result, "zipped.zip", "Unzip"),
        (result, "memory://a.zarr", "local copy"),
        (result, np.eye(3), "not a ndarray"),
        (ss.pca([cells(), cells()], 2), cells(), "repeated names"),
        (ss.pca(cells(20).X, 2), cells(), "40 cells"),
        (ss.pca(cells(), 2, compute_u=False), cells(), "no scores"),
    ]:
        with pytest.raises(ss.InputError, match=fault):
            fitted.write_anndata(target)
    assert contents() == before


def test_a_file_that_is_open_is_refused():
    result = ss.pca(write(cells(), "a.h5ad"), 2)
    with h5py.File("a.h5ad"), pytest.raises(ss.InputError, match="open elsewhere"):
        result.write_anndata("a.h5ad")


def failing(function, call, error):
    calls = itertools.count()

    def wrapper(*arguments, **options):
        if next(calls) == call:
            raise error
        return function(*arguments, **options)

    return wrapper


@pytest.mark.parametrize(
    ("name", "owner", "step", "stride"),
    [
        ("a.h5ad", _PendingFile, "_put", 3),
        ("v2.zarr", Path, "rename", 1),
        ("v3.zarr", zarr, "consolidate_metadata", 1),
    ],
)
def test_a_full_disk_at_any_step_leaves_every_byte(name, owner, step, stride, monkeypatch):
    ss.pca(write(cells(), name), 2).write_anndata(name)
    result, before, original = ss.pca(name, 3), contents(), getattr(owner, step)
    for call in itertools.count(0, stride):
        monkeypatch.setattr(owner, step, failing(original, call, OSError(errno.ENOSPC, "No space left")))
        try:
            result.write_anndata(name)
            break
        except ss.StreamsketchError:
            assert contents() == before
    assert call > 0
    assert_holds(read(name), result)


def test_an_interrupt_leaves_every_byte(monkeypatch):
    result, before = ss.pca(write(cells(), "a.h5ad"), 2), contents()
    monkeypatch.setattr(anndata.io, "write_elem", failing(None, 0, KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        result.write_anndata("a.h5ad")
    assert contents() == before


@pytest.mark.parametrize("earlier", [False, True])
def test_a_kill_after_any_write_leaves_a_file_that_opens(earlier, monkeypatch):
    adata = cells()
    adata.uns["note"], adata.obsm["X_umap"] = "kept", np.ones((40, 2))
    result, states, put = ss.pca(write(adata, "a.h5ad"), 2), [], _PendingFile._put
    if earlier:
        result.write_anndata("a.h5ad")
    before = Path("a.h5ad").read_bytes()
    monkeypatch.setattr(
        _PendingFile, "_put", lambda *a: put(*a) or states.append(Path("a.h5ad").read_bytes())
    )
    result.write_anndata("a.h5ad")
    appending = [state for state in states if state.startswith(before)]
    for state in states[len(appending) - 1 :]:
        Path("killed.h5ad").write_bytes(state)
        assert (read("killed.h5ad").X != adata.X).nnz == 0

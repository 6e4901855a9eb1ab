"""The same calls, and the same answers, on a cluster."""

import os

import h5py
import numpy as np
import pytest
import scipy.sparse
import tqdm
import zarr

import streamsketch as ss
from streamsketch.engine import cluster as cluster_module
from tests.engine.watched import Watch, assert_same, decaying, stored
from tests.matrices import lapack_values, prescribed, relative_error

pytestmark = pytest.mark.usefixtures("small_blocks")

SVD = ("U", "s", "Vt")
PCA = ("scores", "singular_values", "components", "mean")
SAMPLE = ("indices", "probabilities", "rows")
ANY_ERROR = {"tol": 10.0}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    tall, points = decaying(600, 120) + np.linspace(0, 1, 120), decaying(240, 30)
    holed = tall.copy()
    holed[:, 7], holed[rng.integers(600, size=9), rng.integers(120, size=9)] = np.nan, np.nan
    graph = np.triu(rng.random((60, 60)), 1)
    counts = scipy.sparse.random_array((600, 120), density=0.2, format="csr", rng=rng)
    with h5py.File(folder / "sparse.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": counts.shape})
        for name in ("data", "indices", "indptr"):
            group[name] = getattr(counts, name)
    return {
        "tall": stored(folder / "tall.zarr", tall, (100, 120)),
        "tiled": stored(folder / "tiled.zarr", tall, (200, 40)),
        "wide": stored(folder / "wide.zarr", tall.T, (40, 200)),
        "complex": stored(folder / "complex.zarr", decaying(600, 120, "complex128"), (100, 120)),
        "holed": stored(folder / "holed.zarr", holed, (100, 120)),
        "points": stored(folder / "points.zarr", points, (40, 30)),
        "psd": stored(folder / "psd.zarr", points @ points.T, (80, 80)),
        "graph": stored(folder / "graph.zarr", graph + graph.T, (20, 20)),
        "sparse": str(folder / "sparse.h5"),
    }


def every_call(f, **on):
    """Yield the name of each call, and the arrays that it returns."""

    def parts(result, names):
        return [np.asarray(getattr(result, name)) for name in names]

    for method in ("sketch", "exact", "sample", "classic"):
        yield f"svd, {method}", parts(ss.svd(f["tall"], 5, method=method, **on), SVD)
    for name in ("tiled", "wide", "complex"):
        yield f"svd, {name}", parts(ss.svd(f[name], 5, method="sketch", **on), SVD)
        yield f"pca, {name}", parts(ss.pca(f[name], 5, method="sketch", **on), PCA)
    yield "one pass", parts(ss.svd(f["tiled"], 5, passes=1, sketch_size=60, **ANY_ERROR, **on), SVD)
    yield "energy", parts(ss.svd(f["complex"], energy=0.99, **on), SVD)
    yield "groups", parts(ss.pca(f["tall"], 5, scale=True, groups=np.arange(600) % 3, **on), PCA)
    yield "missing", parts(ss.pca(f["holed"], 5, missing="mean", **on), PCA)
    cells = ss.open_matrix(f["sparse"]).normalize_rows(100).log1p().select(columns=slice(0, 120, 2))
    yield "sparse", parts(ss.pca(cells, 5, **on), PCA)
    kernel = ss.kernel_matrix(f["points"], gamma=20.0, **on)
    for name, matrix in (("stored", f["psd"]), ("kernel", kernel)):
        yield f"nystrom, {name}", parts(ss.nystrom(matrix, 5, **on), ("eigenvalues", "eigenvectors"))
    sketch = ss.sketch(f["tall"], 60, samples=20, **on)
    yield "sketch", parts(sketch.svd(5, **ANY_ERROR), SVD) + parts(sketch.sample, SAMPLE)
    for passes in (1, 2):
        yield f"sample, {passes}", parts(ss.sample_rows(f["tiled"], 20, passes=passes, **on), SAMPLE)
    for model in (ss.svd(f["tall"], 5), ss.pca(f["tall"], 5)):
        yield f"transform, {model.kind}", [model.transform(f["tiled"], **on)]
    yield "reconstruct", [ss.svd(f["tall"], 5).reconstruct(**on)]
    for sample in (None, 12):
        yield f"spectral norm, {sample}", [ss.spectral_norm(f["graph"], sample=sample, **on).value]
        yield f"cut norm, {sample}", [ss.cut_norm(f["graph"], sample=sample, **on).value]
        yield (
            f"max cut, {sample}",
            parts(ss.max_cut(f["graph"], sample=sample, **on), ("value", "assignment")),
        )
    yield "max 2-CSP", parts(ss.max_2csp({(0, 1): f["graph"]}, sample=12, **on), ("value", "assignment"))
    yield "plan", [ss.plan(f["tall"], 5, **on).passes]


@pytest.fixture(scope="module")
def on_threads(files):
    return dict(every_call(files))


@pytest.mark.parametrize("workers", [1, 3, 2])
def test_every_public_function_gives_the_single_machine_answer(cluster, files, on_threads, workers):
    for name, arrays in every_call(files, client=cluster.scale(workers)):
        for found, expected in zip(arrays, on_threads[name], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8, err_msg=name)
    cluster.wait_until_empty()


def test_gzip_hdf5_in_a_subgroup_by_relative_path_and_as_an_open_handle(client, tmp_path, monkeypatch):
    A = prescribed(400, 60, [5.0, 4, 3, 2, 1])
    monkeypatch.chdir(tmp_path)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("group/A", data=A, chunks=(50, 30), compression="gzip")
    expected = ss.svd(A, 5)
    assert_same(ss.svd("a.h5", 5, key="group/A", client=client), expected)
    with h5py.File("a.h5") as file:
        assert_same(ss.svd(file["group/A"], 5, client=client), expected)


def test_workers_load_the_hdf5_plugins(client, tmp_path):
    import hdf5plugin

    A = decaying(400, 60)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("A", data=A, chunks=(50, 60), **hdf5plugin.Bitshuffle())
    assert_same(ss.svd(tmp_path / "a.h5", 5, client=client), ss.svd(A, 5))


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_the_workers_share_the_reading_and_the_client_reads_nothing(
    cluster, client, files, tmp_path, function
):
    watch = Watch(tmp_path / "log")
    result = function(watch.matrix(files["tall"]), 5, method="sketch", client=client)
    assert watch.reads == 6 * result.report.passes
    assert set(watch.readers) == {process.pid for process in cluster.workers.values()}


def test_a_long_pass_goes_in_rounds(client, files, monkeypatch):
    monkeypatch.setattr(cluster_module, "SHORTEST_RUN", 96_000)
    monkeypatch.setattr(cluster_module, "READ_PER_STATE", 0)
    found, expected = (ss.pca(files["tall"], 5, method="sketch", client=c) for c in (client, None))
    assert_same(found, expected, PCA)
    assert found.report.bytes_read == expected.report.bytes_read


def test_a_rewritten_file_gives_the_new_answer(client, tmp_path):
    for scale in (1, 2):
        path = stored(tmp_path / "a.zarr", scale * prescribed(200, 20, [3.0, 2, 1]), (50, 20))
        np.testing.assert_allclose(ss.svd(path, 3, client=client).s, scale * np.array([3, 2, 1]))


def test_absent_chunks_are_counted_once(client, tmp_path):
    A = decaying(400, 20)
    A[100:200] = 0
    assert ss.svd(stored(tmp_path / "a.zarr", A, (50, 20)), 3, client=client).report.missing_chunks == 2


def test_data_in_the_clients_memory_stays_there(client):
    A = decaying(300, 40)
    for source in (A, lambda: iter(np.array_split(A, 4))):
        assert relative_error(ss.svd(source, 3, client=client).s, lapack_values(A)) < 1e-9


def test_task_names_say_the_pass_and_what_it_computes(client, files):
    ss.svd(files["tall"], 5, method="sketch", client=client)
    names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"operands", "pass1-survey-left-sketch", "pass2-product"} <= set(names)


def test_the_bar_moves_while_the_runs_go_on(client, tmp_path, monkeypatch):
    watch, reads_at_update = Watch(tmp_path / "log"), []
    monkeypatch.setattr(tqdm.tqdm, "update", lambda *_: reads_at_update.append(watch.reads))
    matrix = watch.matrix(stored(tmp_path / "a.zarr", decaying(400, 10), (10, 10)), delay=0.2)
    ss.sample_rows(matrix, 5, client=client, threads=1, progress=True)
    assert len(reads_at_update) == 40
    assert reads_at_update[0] < 40


@pytest.mark.parametrize(("name", "wide"), [("u.zarr", False), ("u.h5", False), ("u.zarr", True)])
def test_a_factor_too_large_for_memory_is_written_by_the_workers(client, tmp_path, monkeypatch, name, wide):
    A = decaying(40_000, 24, "float32")
    path = stored(tmp_path / "a.zarr", A.T if wide else A, (24, 4000) if wide else (4000, 24))
    options = {"memory": "6MiB", "method": "exact"}
    expected = ss.svd(path, 20, out=tmp_path / "local.zarr", **options)
    write = zarr.Array.__setitem__

    def write_small(array, index, values):
        assert array.size < 10_000, "the client wrote the long factor"
        write(array, index, values)

    monkeypatch.setattr(zarr.Array, "__setitem__", write_small)
    found = ss.svd(path, 20, out=tmp_path / name, client=client, **options)
    assert not isinstance(found.Vt if wide else found.U, np.ndarray)
    for result in (found, ss.load(tmp_path / name)):
        assert_same(result, expected, atol=1e-4)
    assert set(os.listdir(tmp_path)) == {"a.zarr", "local.zarr", name}


def test_a_client_must_be_one_and_be_open(cluster, files):
    from distributed import Client

    with pytest.raises(ss.InputError, match=r"Client\(address\)"):
        ss.svd(files["tall"], 5, client=cluster.address)
    with Client(cluster.address, set_as_default=False) as closed:
        pass
    with pytest.raises(ss.StreamsketchError, match="closed"):
        ss.svd(files["tall"], 5, client=closed)

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

from streamsketch import InputError
from streamsketch.core.source import box_shape
from streamsketch.sources.opening import open_matrix
from tests.sources.reading import boxes, numbers, scan

A = numbers((6, 5, 4))


def run(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


def test_rows_are_the_leading_axes():
    assert open_matrix(A).shape == (6, 20)
    assert open_matrix(A, row_dims=2).shape == (30, 4)
    assert open_matrix(A, row_dims=0).shape == (1, 120)


def test_a_matrix_passes_through():
    matrix = open_matrix(A)
    assert open_matrix(matrix) is matrix
    with pytest.raises(InputError, match="open Matrix"):
        open_matrix(matrix, "X")


def test_an_iterator_is_not_consumed():
    blocks = iter(A)
    open_matrix(blocks)
    assert len(list(blocks)) == 6


@pytest.mark.parametrize(
    ("source", "options", "fault"),
    [
        (np.zeros((0, 3)), {}, "no rows"),
        (np.zeros((3, 0)), {}, "no columns"),
        (np.array([["a", "b"]]), {}, "strings"),
        ([[1, 2], [3]], {}, "rectangular"),
        (np.ones(3), {}, "1-D"),
        (None, {}, "NoneType"),
        (A, {"key": "X"}, "inside a file"),
        (A, {"row_dims": 3}, "below 3"),
        (A, {"row_dims": "time"}, "no names"),
        ("typo.zarr", {}, "typo.zarr does not exist"),
        (".", {}, "is empty"),
    ],
)
def test_bad_input_is_named_and_creates_nothing(source, options, fault):
    with pytest.raises(InputError, match=fault):
        open_matrix(source, **options)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("content", "fault"), [(b"1,2\n3,4\n", "CSV"), (b"", "empty"), (b"\0\1" * 999, "not a Zarr")]
)
def test_files_are_recognised_by_content(content, fault):
    Path("a.h5").write_bytes(content)
    with pytest.raises(InputError, match=fault):
        open_matrix("a.h5")


def test_several_matrices_are_listed_with_their_shapes():
    with h5py.File("a.h5", "w") as file:
        file["a"], file["deep/b"], file["times"] = A, A[0], np.arange(6)
    for key in (None, "c"):
        with pytest.raises(InputError, match=r"a \(6 x 5 x 4\), deep/b \(5 x 4\)\."):
            open_matrix("a.h5", key)
    assert open_matrix("a.h5", "deep").shape == (5, 4)


def test_reading_zarr_imports_no_heavy_library_and_agrees_on_the_fingerprint():
    zarr.create_array("a.zarr", data=A)
    printed = run(
        "import sys; from streamsketch.sources.opening import open_matrix\n"
        "heavy = {'zarr', 'h5py', 'dask', 'scipy', 'xarray', 'fsspec'}\n"
        "source = open_matrix('a.zarr').source; source.open().read((slice(0, 1),) * 3)\n"
        "print(source.fingerprint(), *heavy & set(sys.modules))"
    )
    assert printed == [open_matrix("a.zarr").source.fingerprint()]


@pytest.mark.parametrize("view", ["", "[:, 1:]"])
def test_a_memory_map_does_not_become_resident(view):
    np.save("a.npy", np.ones((4000, 8000), "f4"))
    (growth,) = run(
        "import numpy, psutil; from streamsketch.sources.opening import open_matrix\n"
        f"source = open_matrix(numpy.load('a.npy', mmap_mode='r'){view}).source\n"
        "reader, before = source.open(), psutil.Process().memory_info().rss\n"
        "for row in range(0, 4000, 100): reader.read((slice(row, row + 100), slice(0, 7999))).sum()\n"
        "print(psutil.Process().memory_info().rss - before)"
    )
    assert int(growth) < 32e6


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder, values = tmp_path_factory.mktemp("large"), numbers((2500, 1000))
    zarr.create_array(folder / "rows", data=values, chunks=(1000, 1000))
    zarr.create_array(folder / "tiles", data=values, chunks=(600, 600), compressors=zarr.codecs.BloscCodec())
    np.save(folder / "flat.npy", values)
    sparse = scipy.sparse.csr_array(values)
    with h5py.File(folder / "a.h5", "w") as file:
        options = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
        file.create_dataset("gzip", data=values, chunks=(1000, 1000), **options)
        file.create_dataset("packed", data=values.astype("i4"), chunks=(1000, 1000)).attrs["scale_factor"] = (
            0.5
        )
        group = file.create_group("sparse")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": sparse.shape})
        group.update({"data": sparse.data, "indices": sparse.indices.astype("i8"), "indptr": sparse.indptr})
    return folder


@pytest.mark.parametrize("name", ["rows", "tiles", "flat.npy", "a.h5 gzip", "a.h5 packed", "a.h5 sparse"])
@pytest.mark.parametrize("copies", [1, 2])
def test_reader_bytes_bounds_what_a_reader_allocates(large, name, copies):
    path, *key = name.split()
    source = open_matrix([large / path] * copies, *key).source
    cover = boxes(source, group=2)
    source.open().read(cover[0])  # compiles and imports
    tracemalloc.start()
    reader = source.open()
    for box in cover:
        reader.read(box)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= source.reader_bytes(tuple(np.max([box_shape(box) for box in cover], axis=0).tolist()))


def test_a_large_zstd_chunk_costs_little_more_than_its_values():
    zarr.create_array("a.zarr", shape=(2500, 15000), dtype="f4", chunks=(1000, 15000))
    assert open_matrix("a.zarr").source.reader_bytes((1000, 15000)) < 1.2 * 60e6


def test_paths_survive_a_change_of_folder(monkeypatch, tmp_path):
    np.save("a.npy", A)
    source = open_matrix("a.npy").source
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(scan(source)[0], A)
    os.remove(tmp_path / "a.npy")
    with pytest.raises(InputError, match=r"a\.npy does not exist"):
        source.open()

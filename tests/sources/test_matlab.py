from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from streamsketch import InputError
from streamsketch.sources.opening import list_arrays, open_matrix
from tests.sources.reading import assert_reads, dense, numbers

VARIABLES = {
    "cube": numbers((5, 4, 3), "f8"),
    "waves": numbers((5, 4), "c16"),
    "links": scipy.sparse.random_array((5, 4), density=0.5, format="csc", rng=0),
    "zeros": scipy.sparse.csc_array((5, 4)),
}


def write_v7():
    scipy.io.savemat("a.mat", {**VARIABLES, "title": "text", "empty": np.zeros((0, 0))}, do_compression=True)


def write_v73():
    links, waves = VARIABLES["links"], VARIABLES["waves"].T.copy()
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.create_dataset("cube", data=VARIABLES["cube"].T, chunks=(2, 3, 2), compression="gzip")
        file["waves"] = waves.view([("real", "f8"), ("imag", "f8")])
        file["links/data"], file["links/ir"] = links.data, links.indices.astype("u8")
        file["links/jc"], file["zeros/jc"] = links.indptr.astype("u8"), np.zeros(5, "u8")
        file["title"], file["empty"] = np.ones((4, 2), "u2"), np.zeros(2, "u8")
        for name, item in file.items():
            item.attrs["MATLAB_class"] = np.bytes_("char" if name == "title" else "double")
        file["links"].attrs["MATLAB_sparse"] = file["zeros"].attrs["MATLAB_sparse"] = np.uint64(5)
        file["empty"].attrs["MATLAB_empty"] = np.uint8(1)
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "c8", "i2"])
def test_a_series_of_v7_files_is_loaded_a_file_at_a_time(dtype, compressed):
    series = numbers((3, 5, 4), dtype)
    for step, values in enumerate(series):
        scipy.io.savemat(f"step{step}.mat", {"z": 1j, "u": values}, do_compression=compressed)
    source = assert_reads(series, "step*.mat", row_dims=0)
    assert (source.dtype, source.in_memory) == (dtype, False)


def test_v7_variables_are_unpacked_to_disk_in_batches(monkeypatch):
    monkeypatch.setattr("streamsketch.sources.unpacked.BATCH", 7)
    monkeypatch.setattr("streamsketch.sources.unpacked._SMALL_BYTES", 1)
    links = VARIABLES["links"]
    variables = {
        "cube": VARIABLES["cube"],
        "waves": links * 1j,
        "edges": links > 0,
        "mask": links.toarray() > 0,
    }
    scipy.io.savemat("a.mat", {"options": {"a": [1, "b"]}, **variables}, do_compression=True)
    for key, values in variables.items():
        assert_reads(dense(values), "a.mat", key)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_v7_file_is_refused(damage):
    scipy.io.savemat("a.mat", {"cube": VARIABLES["cube"]}, do_compression=True)
    Path("a.mat").write_bytes(damage(Path("a.mat").read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        open_matrix("a.mat")


def test_a_shape_that_the_file_cannot_hold_is_refused_before_unpacking():
    scipy.io.savemat("a.mat", {"A": np.ones((5, 4))})
    data = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(data.replace(np.int32([5, 4]).tobytes(), np.int32([500, 400]).tobytes()))
    with pytest.raises(InputError, match="cannot have the shape"):
        open_matrix("a.mat")


@pytest.mark.parametrize("write", [write_v7, write_v73])
def test_variables_are_as_matlab_shows_them(write):
    write()
    for key, values in VARIABLES.items():
        assert_reads(values.toarray() if scipy.sparse.issparse(values) else values, "a.mat", key)
    listed = {info.key: (info.shape, info.sparse) for info in list_arrays("a.mat") if all(info.shape)}
    assert listed == {key: (values.shape, scipy.sparse.issparse(values)) for key, values in VARIABLES.items()}
    for key in ("title", "empty"):
        with pytest.raises(InputError, match=r"text|strings|no rows"):
            open_matrix("a.mat", key)

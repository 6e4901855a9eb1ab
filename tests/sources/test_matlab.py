import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from streamsketch import InputError
from streamsketch.sources.opening import list_arrays, open_matrix
from tests.sources.reading import assert_reads, numbers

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

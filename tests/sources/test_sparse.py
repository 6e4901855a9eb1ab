import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from streamsketch import InputError
from streamsketch.sources.opening import open_matrix
from tests.sources.reading import assert_reads, boxes, read

S = scipy.sparse.random_array((40, 30), density=0.2, format="csr", rng=0)


def write_group(data, indices, indptr, shape, **options):
    with h5py.File("a.h5", "w") as file:
        group = file.create_group("counts")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": shape})
        for name, values in {"data": data, "indices": indices, "indptr": indptr}.items():
            group.create_dataset(name, data=values, **options)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "bsr"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_scipy_formats(layout, kind):
    source = assert_reads(S.toarray(), kind(S).asformat(layout))
    assert (source.entries, source.column_major) == (S.nnz, layout == "csc")


@pytest.mark.parametrize("by_row", [True, False])
def test_chunks_hold_about_equal_entries_and_are_not_copied(by_row):
    skewed = scipy.sparse.csr_array(np.tril(np.ones((1400, 1400), "f4")))
    matrix = skewed if by_row else skewed.T
    source = assert_reads(matrix.toarray(), matrix)
    reader = source.open()
    counts = [reader.read(box).nnz for box in boxes(source)]
    assert len(counts) > 6
    assert max(counts) < 1.3 * min(counts[:-1])
    for box in boxes(source, group=2):
        block = reader.read(box)
        assert block.nnz <= source.entries_in(block.shape)
        assert np.shares_memory(block.T.data, matrix.data)


def test_duplicates_are_summed_without_changing_the_users_matrix():
    matrix = scipy.sparse.csr_array(([1.0, 2, 3, 4, 5], [2, 0, 2, 1, 0], [0, 3, 5]), shape=(2, 3))
    block = open_matrix(matrix).source.open().read((slice(0, 2), slice(0, 3)))
    assert sorted(block.data) == [2, 4, 4, 5]
    assert matrix.data.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("values", "index"), [(">f4", ">i8"), ("f2", "u2"), ("i8", "u8")])
def test_stored_types(values, index):
    data = (100 * S.data).astype(values)
    write_group(
        data, S.indices.astype(index), S.indptr.astype(index), S.shape, chunks=(16,), compression="gzip"
    )
    assert_reads(scipy.sparse.csr_array((data.astype(float), S.indices, S.indptr)).toarray(), "a.h5")


@pytest.mark.parametrize(
    ("indices", "indptr", "fault"),
    [
        ([0] * 12, [0, 5, -2147483640, 12], "indptr does not rise"),
        ([0] * 12, [0, 5, 9, 13], "indptr does not rise"),
        ([0] * 12, [1, 5, 9, 12], "indptr starts at 1"),
        ([0] * 12, [0, 5, 12], "do not fit"),
        ([0] * 11 + [6], [0, 5, 9, 12], "index 6"),
        ([0] * 11 + [-1], [0, 5, 9, 12], "index -1"),
    ],
)
def test_corrupt_groups_are_refused(indices, indptr, fault):
    write_group(np.ones(12), np.int32(indices), np.int32(indptr), (3, 6))
    with pytest.raises(InputError, match=f"corrupt.*{fault}"):
        read("a.h5")


def test_entries_beyond_32_bits():
    last = 2**31 + 2
    with h5py.File("a.h5", "w") as file:
        file.attrs.update({"encoding-type": "csr_matrix", "shape": (2, 2**32)})
        file["indptr"] = [0, last - 2, last]
        file.create_dataset("data", (last,), "f4", chunks=(1024,))[-2:] = 3, 4
        file.create_dataset("indices", (last,), "i8", chunks=(1024,))[-2:] = 1, 2**31 + 5
    block = open_matrix("a.h5").source.open().read((slice(1, 2), slice(0, 2**32)))
    assert (block.data.tolist(), block.indices.tolist()) == ([3, 4], [1, 2**31 + 5])


@pytest.mark.parametrize("matrix", [S, S.T @ S, S * 1j, S.toarray()])
def test_matrix_market(matrix):
    scipy.io.mmwrite("a.mtx", matrix)
    Path("packed").write_bytes(gzip.compress(Path("a.mtx").read_bytes()))
    for path in ("a.mtx", "packed"):
        assert_reads(scipy.sparse.csr_array(matrix).toarray(), path)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_matrix_market_is_unpacked_to_disk_in_batches(layout, symmetry, monkeypatch):
    monkeypatch.setattr("streamsketch.sources.unpacked.BATCH", 7)
    monkeypatch.setattr("streamsketch.sources.unpacked._SMALL_BYTES", 1)
    monkeypatch.setattr("streamsketch.sources.formats.matrix_market._BLOCK_BYTES", 100)
    A = np.arange(81).reshape(9, 9) % 5 * (1 + 2j)
    A += {"general": 0, "symmetric": A.T, "skew-symmetric": -A.T, "hermitian": A.conj().T}[symmetry]
    scipy.io.mmwrite("a.mtx", layout(A), symmetry=symmetry)
    assert_reads(A, "a.mtx")


def test_matrix_market_that_ends_in_a_space_and_no_line_break():
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 7 ")
    assert read("a.mtx").tolist() == [[0, 7]]


@pytest.mark.parametrize(("field", "number"), [("integer", "1e+05"), ("real", "1.0D+05")])
def test_matrix_market_as_r_and_fortran_write_it(field, number):
    Path("a.mtx").write_text(
        f"%%MatrixMarket matrix coordinate {field} general\n% a, b\n1 2 1\n1 2 {number}\n"
    )
    assert read("a.mtx").tolist() == [[0, 100000]]


@pytest.mark.parametrize(
    ("entries", "fault"),
    [
        ("1 1 1,5\n2 2 1", "1,5"),
        ("1 1 1", "1 of its 2"),
        ("3 1 1\n1 1 1", "bounds"),
        ("1 1 1.234.5\n2 2 1", "1.234.5"),
        ("1 1 1.5-300\n2 2 1", "1.5-300"),
        ("1 1 1 2\n2 2 1 2", "4 numbers"),
    ],
)
def test_damaged_matrix_market(entries, fault):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n2 2 2\n{entries}\n")
    with pytest.raises(InputError, match=fault):
        open_matrix("a.mtx")

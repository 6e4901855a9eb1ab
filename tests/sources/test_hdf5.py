import io
import os
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from streamsketch import InputError
from streamsketch.sources.chunked import ChunkedSource
from streamsketch.sources.opening import open_matrix
from tests.sources.reading import assert_reads, numbers, read, scan

A = numbers((23, 17))
DIRECT = {
    "contiguous": {"chunks": None},
    "chunked": {},
    "gzip": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "all three": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": dict(hdf5plugin.Zstd()),
    "blosc": dict(hdf5plugin.Blosc()),
}
THROUGH_H5PY = {"bitshuffle": dict(hdf5plugin.Bitshuffle())}


def write(path="a.h5", data=A, userblock_size=None, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("group/a", data=data, **{"chunks": (10, 8), **options})


def write_virtual():
    layout = h5py.VirtualLayout(A.shape, A.dtype)
    for name, rows in (("top.h5", slice(0, 10)), ("bottom.h5", slice(10, 23))):
        write(name, A[rows], compression="gzip")
        layout[rows] = h5py.VirtualSource(name, "group/a", A[rows].shape)
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("a", layout)


@pytest.mark.parametrize("layout", DIRECT | THROUGH_H5PY)
@pytest.mark.parametrize("user_block", [None, 2**14])
def test_layouts(layout, user_block):
    write(userblock_size=user_block, **(DIRECT | THROUGH_H5PY)[layout])
    assert isinstance(assert_reads(A, "a.h5"), ChunkedSource) == (layout in DIRECT)


@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
@pytest.mark.parametrize("chunks", [(1, 300), (1, 100), (7, 11), (400, 300)])
def test_many_small_chunks_with_gaps_and_repeats(chunks, compression):
    values = np.repeat(numbers((700, 30), "i2"), 10, axis=1)
    values[100:300], values[400:500] = 5, numbers((100, 300), "i2") * 300  # long matches, and none
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset(
            "a", values.shape, "i2", chunks=chunks, compression=compression, fillvalue=5
        )
        dataset[300:], dataset[:100] = values[300:], values[:100]
        stored, written = dataset.id.get_storage_size(), dataset.id.get_num_chunks()
    found, reader = scan(assert_reads(values, "a.h5"), group=1000)
    np.testing.assert_array_equal(found, values)
    assert (reader.bytes_read, reader.missing_chunks + written) == (
        stored,
        -(-700 // chunks[0]) * -(-300 // chunks[1]),
    )


@pytest.mark.parametrize(
    "data", [b"\x1f\1", b"\0\1\xe0\xff\0\xe0\xff\0", b"\0\1\x3f\xff", b"\0\1\xe0", b"\0\1"]
)
def test_damaged_lzf(data):
    write(compression="lzf")
    with h5py.File("a.h5", "r+") as file:
        file["group/a"].id.write_direct_chunk((10, 8), data)
    with pytest.raises(InputError, match="damaged"):
        read("a.h5")


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">f4", "f2", "f8", "c16", "g"])
def test_types(dtype):
    write(data=(values := numbers((23, 17), dtype)), compression="gzip", shuffle=True)
    assert_reads(values, "a.h5", "/group/a")


@pytest.mark.parametrize("seed", range(15))
def test_random_shapes_and_chunks(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 14, random.integers(2, 5)).tolist()
    chunks = tuple(int(random.integers(-(-n // 4), n + 1)) for n in shape)
    write(data=(values := numbers(shape)), chunks=chunks, compression="gzip" if seed % 2 else None)
    assert_reads(values, "a.h5")


def test_a_filter_skipped_on_one_chunk():
    write(compression="gzip")
    with h5py.File("a.h5", "a") as file:
        file["group/a"].id.write_direct_chunk((10, 8), A[10:20, 8:16].tobytes(), filter_mask=1)
    assert_reads(A, "a.h5")


def test_an_integer_of_unusual_precision_is_left_to_h5py():
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(12)
    kind.set_offset(4)
    with h5py.File("a.h5", "w") as file:
        h5py.h5d.create(file.id, b"a", kind, h5py.h5s.create_simple(A.shape))
        file["a"][:] = -A.astype("i2")
    assert_reads(-A.astype("i2"), "a.h5")


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_unwritten_chunks_are_filled_counted_or_refused(compression):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset(
            "a", A.shape, "f4", chunks=(10, 8), fillvalue=7, compression=compression
        )
        dataset[10:20, :8] = 1
        expected = dataset[:]
    values, reader = scan(open_matrix("a.h5").source)
    np.testing.assert_array_equal(values, expected)
    assert reader.missing_chunks == 8
    with pytest.raises(InputError, match="strict"):
        read("a.h5", strict=True)


def test_an_unwritten_dataset_after_a_user_block():
    write(data=None, shape=(30, 20), dtype="f4", chunks=None, fillvalue=3, userblock_size=512)
    values, reader = scan(open_matrix("a.h5").source)
    assert (values == 3).all()
    assert reader.missing_chunks == 1


def test_virtual_datasets_need_all_their_sources(tmp_path, monkeypatch):
    write_virtual()
    monkeypatch.chdir(tmp_path.parent)
    source = assert_reads(A, tmp_path / "a.h5")
    assert str(tmp_path / "top.h5") in source.paths
    with open(tmp_path / "a.h5", "rb") as stream, pytest.raises(InputError, match="other files"):
        open_matrix(h5py.File(stream))
    os.remove(tmp_path / "top.h5")
    for action in (source.open, lambda: open_matrix(tmp_path / "a.h5")):
        with pytest.raises(InputError, match=r"top\.h5 is missing"):
            action()


def test_short_external_storage_is_refused():
    write(chunks=None, external=[("a.raw", 0, h5py.h5f.UNLIMITED)])
    assert_reads(A, "a.h5")
    os.truncate("a.raw", 100)
    with pytest.raises(InputError, match="too short"):
        open_matrix("a.h5")


def test_external_broken_and_circular_links():
    write("other.h5", compression="gzip")
    with h5py.File("a.h5", "w") as file:
        file["a"] = h5py.ExternalLink("other.h5", "group/a")
        file["broken"] = h5py.ExternalLink("gone.h5", "a")
        file["loop"] = file["/"]
    assert set(assert_reads(A, "a.h5").paths) == {os.path.abspath(name) for name in ("a.h5", "other.h5")}
    with pytest.raises(InputError, match="no array 'broken'"):
        open_matrix("a.h5", "broken")


@pytest.mark.parametrize("layout", ["contiguous", "gzip", "lzf"])
def test_a_file_truncated_after_it_was_opened(layout):
    write(data=numbers((200, 80)), **(DIRECT | THROUGH_H5PY)[layout])
    reader = open_matrix("a.h5").source.open()
    os.truncate("a.h5", os.path.getsize("a.h5") - 500)
    with pytest.raises(InputError, match="damaged"):
        reader.read((slice(0, 200), slice(0, 80)))
    reader.close()
    with pytest.raises(InputError, match="damaged"):
        open_matrix("a.h5")


def test_a_file_rewritten_between_runs_is_indexed_again():
    write(compression="gzip")
    source = assert_reads(A, "a.h5")
    write(data=A.round(), compression="gzip")
    np.testing.assert_array_equal(scan(source)[0], A.round())
    write(data=A[:20], compression="gzip")
    with pytest.raises(InputError, match="not the array that was opened"):
        source.open()


def test_a_handle_is_read_by_its_path_when_that_is_safe():
    write(compression="gzip")
    with h5py.File("a.h5") as file:
        assert not assert_reads(A, file["group/a"]).in_memory
        assert_reads(A, file["group"], "a")
        os.remove("a.h5")
        write(data=-A)
        assert assert_reads(A, file["group/a"]).in_memory


@pytest.mark.parametrize("target", [io.BytesIO, lambda: "a.h5"])
def test_writable_and_file_like_handles(target):
    with h5py.File(target(), "w") as file:
        dataset = file.create_dataset("a", data=A, chunks=(10, 8), compression="gzip")
        source = assert_reads(A, dataset)
    for action in (source.open, lambda: open_matrix(dataset)):
        with pytest.raises(InputError, match="closed"):
            action()


def test_a_writer_in_another_process():
    write()
    hold = "import h5py; file = h5py.File('a.h5', 'a', locking=True); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="open for writing"):
            open_matrix("a.h5")
        writer.communicate(b"\n")

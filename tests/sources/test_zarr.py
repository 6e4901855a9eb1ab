import json
import os
import pickle
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from streamsketch import InputError
from streamsketch.sources.opening import list_arrays, open_matrix
from tests.sources.reading import assert_reads, numbers, read, scan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

A = numbers((23, 17))
START = codecs.ShardingCodec(chunk_shape=(5, 4), index_location="start")
LAYOUTS = {
    "zstd": {},
    "raw": {"compressors": None},
    "gzip": {"compressors": codecs.GzipCodec()},
    "blosc": {"compressors": codecs.BloscCodec(shuffle="bitshuffle")},
    "checksums": {"compressors": [codecs.ZstdCodec(checksum=True), codecs.Crc32cCodec()]},
    "two compressors": {"compressors": [codecs.GzipCodec(), codecs.ZstdCodec()]},
    "transposed": {"filters": codecs.TransposeCodec(order=(1, 0))},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "sharded": {"shards": (20, 16)},
    "index first": {"serializer": START, "compressors": None},
    "rare codecs in shards": {"shards": (20, 16), "compressors": [codecs.GzipCodec()] * 2},
    "compressed shards": {"serializer": START},
    "v2": {"zarr_format": 2},
    "v2 Fortran": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
    "v2 nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v2 shuffle": {"zarr_format": 2, "filters": numcodecs.Shuffle(4), "compressors": numcodecs.Zlib()},
    "v2 narrow shuffle": {"zarr_format": 2, "filters": numcodecs.Shuffle(2)},
    "v2 bz2 Fortran": {"zarr_format": 2, "order": "F", "compressors": numcodecs.BZ2()},
}


def write(store="a.zarr", data=A, chunks=(10, 8), **options):
    return zarr.create_array(store, data=data, chunks=chunks, **options)


def edit(path, **changes):
    document = json.loads(Path(path).read_text()) | changes
    Path(path).write_text(json.dumps({name: value for name, value in document.items() if value is not ...}))


class Counting(zarr.storage.WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.reads = Counter()

    async def get(self, key, prototype, byte_range=None):
        self.reads[key] += key.startswith("c/")
        return await super().get(key, prototype, byte_range)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    write(**LAYOUTS[layout])
    assert_reads(A, "a.zarr")


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "f2", ">f8", "c8", "c16"])
@pytest.mark.parametrize("version", [2, 3])
def test_types(dtype, version):
    write(data=(values := numbers((23, 17), dtype)), zarr_format=version)
    assert_reads(values, "a.zarr")


@pytest.mark.parametrize("seed", range(15))
def test_random_shapes_chunks_and_axis_orders(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 10, random.integers(2, 5)).tolist()
    chunks = random.integers(2, 9, len(shape)).tolist()
    order = codecs.TransposeCodec(order=random.permutation(len(shape)).tolist())
    shards = tuple(2 * side for side in chunks) if seed % 2 else None
    write(data=(values := numbers(shape)), chunks=chunks, shards=shards, filters=order)
    assert assert_reads(values, "a.zarr").chunks == tuple(map(min, chunks, shape))


@pytest.mark.parametrize("layout", ["zstd", "gzip", "blosc", "raw", "v2 shuffle"])
def test_chunks_larger_than_one_read(layout):
    write(data=(values := numbers((1500, 600))), chunks=(1000, 600), **LAYOUTS[layout])
    source = assert_reads(values, "a.zarr")
    assert (source.chunks[0] < 1000) == (layout == "raw")


@pytest.mark.parametrize("shards", [None, (20, 16)])
def test_absent_chunks_are_filled_counted_or_refused(shards):
    array = zarr.create_array(
        "a.zarr", shape=A.shape, dtype="f4", chunks=(10, 8), shards=shards, fill_value=7
    )
    array[:10, :8] = 1
    values, reader = scan(open_matrix("a.zarr").source)
    np.testing.assert_array_equal(values, array[:])
    assert reader.missing_chunks == 8
    with pytest.raises(InputError, match=r"Chunk \(0, 1\).*strict"):
        read("a.zarr", strict=True)


def test_an_absent_chunk_that_is_read_in_parts_counts_once():
    zarr.create_array("a.zarr", shape=(2000, 600), dtype="f4", chunks=(1000, 600), compressors=None)
    values, reader = scan(open_matrix("a.zarr").source, group=20)
    assert (reader.missing_chunks, values.any()) == (2, False)


def test_an_absent_chunk_without_a_fill_value_is_refused():
    write(zarr_format=2, fill_value=None)
    os.remove("a.zarr/1.1")
    with pytest.raises(InputError, match="no fill value"):
        read("a.zarr")


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "v2" not in name and "dotted" not in name])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_chunk_or_shard_is_damage(layout, share):
    write(**LAYOUTS[layout])
    os.truncate("a.zarr/c/0/0", int(share * os.path.getsize("a.zarr/c/0/0")))
    with pytest.raises(InputError, match="damaged"):
        read("a.zarr")


@pytest.mark.parametrize("layout", ["zstd", "gzip", "blosc", "raw"])
@pytest.mark.parametrize("rows", [5, 20])
def test_a_chunk_of_another_size_is_damage(layout, rows):
    write(**LAYOUTS[layout])
    write("b.zarr", chunks=(rows, 8), **LAYOUTS[layout])
    shutil.copy("b.zarr/c/0/0", "a.zarr/c/0/0")
    with pytest.raises(InputError, match=r"chunk \(0, 0\)"):
        read("a.zarr")


def test_nested_keys_without_a_declared_separator():
    write(**LAYOUTS["v2 nested"])
    edit("a.zarr/.zarray", dimension_separator=...)
    assert_reads(A, "a.zarr")


def test_stale_consolidated_metadata_is_ignored():
    array = zarr.open_group("a.zarr").create_array("deep/a", data=A[:10], chunks=(10, 8))
    zarr.consolidate_metadata("a.zarr")
    array.append(A[10:])
    assert_reads(A, "a.zarr")
    assert [(info.key, info.shape, info.chunks) for info in list_arrays("a.zarr")] == [
        ("deep/a", A.shape, (10, 8))
    ]


def test_the_pickle_codec_is_refused():
    write(zarr_format=2)
    edit("a.zarr/.zarray", filters=[{"id": "pickle"}])
    with pytest.raises(InputError, match="pickle"):
        open_matrix("a.zarr")


def test_damaged_metadata():
    write()
    os.truncate("a.zarr/zarr.json", 40)
    with pytest.raises(InputError, match="metadata"):
        open_matrix("a.zarr")


@pytest.mark.parametrize("top", ["", "a.zarr/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zips_with_duplicates_and_a_top_folder(top, method):
    write(shards=(20, 16))
    with zipfile.ZipFile("archive", "w", method) as archive:
        archive.writestr(f"{top}c/0/0", b"replaced later")
        for path in filter(Path.is_file, Path("a.zarr").rglob("*")):
            archive.write(path, top + path.relative_to("a.zarr").as_posix())
    assert_reads(A, "archive")


def test_a_zip_that_is_open_for_writing_is_never_pickled():
    with zarr.storage.ZipStore("a.zip", mode="w") as store:
        source = assert_reads(A, write(store))
        with pytest.raises(InputError, match="open for writing"):
            pickle.dumps(source)
    assert_reads(A, zarr.open_array(zarr.storage.ZipStore("a.zip"), mode="r"))


@pytest.mark.parametrize("inner", [zarr.storage.MemoryStore, lambda: zarr.storage.LocalStore("a.zarr")])
def test_a_wrapped_store_serves_each_chunk_once(inner):
    store = Counting(inner())
    array = write(store)
    store.reads.clear()
    source = open_matrix(array).source
    before = source.fingerprint()
    np.testing.assert_array_equal(scan(source)[0], A)
    assert list((+store.reads).values()) == [1] * 9
    array[22, 16] = -1
    assert source.fingerprint() != before


def test_bytes_read_are_the_stored_bytes():
    write()
    stored = sum(path.stat().st_size for path in Path("a.zarr/c").glob("*/*"))
    assert scan(open_matrix("a.zarr").source)[1].bytes_read == stored


def test_a_store_that_vanishes_is_not_read_as_fill():
    write()
    source = open_matrix("a.zarr").source
    reader = source.open()
    shutil.rmtree("a.zarr")
    for action in (source.open, source.fingerprint, lambda: reader.read((slice(0, 10), slice(0, 8)))):
        with pytest.raises(InputError, match=r"a\.zarr does not exist"):
            action()


def test_another_array_at_the_same_path_is_refused():
    write()
    source = open_matrix("a.zarr").source
    write(chunks=(8, 10), overwrite=True)
    with pytest.raises(InputError, match="not the array that was opened"):
        scan(source)


def test_a_rewritten_chunk_changes_the_fingerprint():
    write()
    source = open_matrix("a.zarr").source
    before = source.fingerprint()
    os.utime("a.zarr/c/1/1", ns=(0, 0))
    assert source.fingerprint() != before

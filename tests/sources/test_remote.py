import asyncio
import functools
import http.server
import threading
import traceback
import uuid

import fsspec
import h5py
import numpy as np
import pytest
import s3fs
import zarr

from streamsketch import InputError
from streamsketch.core.secrets import public
from streamsketch.sources.opening import list_arrays, open_matrix
from tests.sources.reading import assert_reads, numbers, read, scan

A = numbers((20, 16))
WHOLE = (slice(0, 20), slice(0, 16))


@pytest.fixture
def upload(s3):
    """Return a function that copies a local file or store to the server, and gives its URL."""
    folder = f"s3://data/{uuid.uuid4().hex}"

    def upload(name):
        s3fs.S3FileSystem(**s3).put(name, f"{folder}/{name}", recursive=True)
        return f"{folder}/{name}"

    return upload


@pytest.fixture
def web_folder(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("shards", [None, (20, 8)])
def test_zarr_on_s3(s3, upload, shards):
    values = A.copy()
    values[10:, 8:] = 0
    zarr.create_array("a.zarr", data=values, chunks=(10, 8), shards=shards)
    source = assert_reads(values, url := upload("a.zarr"), storage_options=s3)
    assert (source.remote, source.name, scan(source)[1].missing_chunks) == (True, url, 1)
    before = source.fingerprint()
    array = zarr.open_array(url, storage_options=s3)
    array[0, 0] = values[0, 0] = -1
    assert source.fingerprint() != before
    opened = open_matrix(array).source
    np.testing.assert_array_equal(scan(opened)[0], values)
    assert opened.fingerprint() == source.fingerprint()


def test_hdf5_on_s3(s3, upload):
    with h5py.File("a.h5", "w") as file:
        file["plain"] = A
        for compression in ("gzip", "lzf"):
            file.create_dataset(compression, data=A, chunks=(10, 8), compression=compression)
    url = upload("a.h5")
    for info in list_arrays(url, s3):
        np.testing.assert_array_equal(read(url, info.key, storage_options=s3), A)


def test_a_glob_on_s3(s3, upload):
    for step, part in ((2, A[:5]), (10, A[5:])):
        np.save(f"step{step}.npy", part)
        url = upload(f"step{step}.npy")
    np.testing.assert_array_equal(read(url.replace("step10", "step*"), storage_options=s3), A)


def test_the_chunks_of_a_box_are_requested_together(s3, upload, monkeypatch):
    zarr.create_array("a.zarr", data=A, chunks=(10, 8))
    reader = open_matrix(upload("a.zarr"), storage_options=s3).source.open()
    original, everyone = s3fs.S3FileSystem._cat_file, asyncio.Barrier(4)

    async def wait_for_the_others(*arguments, **options):
        await asyncio.wait_for(everyone.wait(), 20)
        return await original(*arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", wait_for_the_others)
    np.testing.assert_array_equal(reader.read(WHOLE), A)


def test_a_failed_request_is_an_error_without_credentials(s3, upload, monkeypatch):
    zarr.create_array("a.zarr", data=A, chunks=(10, 8))
    matrix = open_matrix(upload("a.zarr"), storage_options=s3)
    shown = f"{matrix!r} {matrix.source.paths} {matrix.source.fingerprint()}"

    async def refuse(*arguments, **options):
        raise PermissionError(f"denied for {s3['key']} with {s3['secret']}")

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", refuse)
    with pytest.raises(InputError, match="PermissionError: denied") as caught:
        scan(matrix.source)
    assert caught.value.__context__ is None
    shown += "".join(traceback.format_exception(caught.value))
    assert s3["key"] not in shown
    assert s3["secret"] not in shown


def test_a_deleted_or_misspelt_store_is_not_read_as_fill(s3, upload):
    zarr.create_array("a.zarr", data=A, chunks=(10, 8))
    source = open_matrix(url := upload("a.zarr"), storage_options=s3).source
    s3fs.S3FileSystem(**s3).rm(url, recursive=True)
    for action in (lambda: scan(source), lambda: open_matrix(url, storage_options=s3)):
        with pytest.raises(InputError, match="does not exist"):
            action()


def test_memory_and_file_urls(tmp_path):
    zarr.create_array("a.zarr", data=A, chunks=(10, 8), shards=(20, 8))
    fsspec.filesystem("memory").put("a.zarr", url := f"memory://{uuid.uuid4().hex}", recursive=True)
    assert assert_reads(A, url).in_memory
    assert assert_reads(A, f"file://{tmp_path}/a.zarr").paths == (str(tmp_path / "a.zarr"),)


def test_a_web_address_with_a_password(web_folder):
    zarr.create_array("a.zarr", data=A, chunks=(10, 8))
    source = assert_reads(A, f"http://ada:hunter22@{web_folder}/a.zarr")
    assert source.name == f"http://{web_folder}/a.zarr"
    with pytest.raises(InputError) as caught:
        open_matrix(f"http://ada:hunter22@{web_folder}/b.zarr")
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://token@host/a.h5?X-Amz-Signature=abc&b=1", "https://host/a.h5"),
        ("https://host:8080/run@2/a.h5", "https://host:8080/run@2/a.h5"),
    ],
)
def test_credentials_are_removed_from_urls(url, shown):
    assert public(url) == shown

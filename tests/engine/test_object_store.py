"""Input from and output to S3, on threads and on a cluster."""

import io
import logging
import threading
import traceback
import uuid

import h5py
import numpy as np
import pytest
import s3fs
import xarray as xr
import zarr

import streamsketch as ss
from tests.engine.watched import assert_same, decaying, stored

pytestmark = pytest.mark.usefixtures("small_blocks")

A = decaying(400, 40)


class Gateway:
    """A second door to the test's S3 server, which can refuse requests and then echoes the credentials."""

    def __init__(self, s3):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        self.moto, self.secrets = DomainDispatcherApplication(create_backend_app), (s3["key"], s3["secret"])
        self.refuses, self.status = lambda method, path: False, "403 Forbidden"
        self.server = make_server("127.0.0.1", 0, self.answer, threaded=True)
        self.options = s3 | {"endpoint_url": f"http://127.0.0.1:{self.server.port}"}
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, environ, respond):
        if not self.refuses(environ["REQUEST_METHOD"], environ["PATH_INFO"]):
            return self.moto(environ, respond)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        respond(self.status, [("Content-Type", "application/xml")])
        code = "AccessDenied" if self.status.startswith("403") else "SlowDown"
        return [f"<Error><Code>{code}</Code><Message>Not for {self.secrets}</Message></Error>".encode()]


@pytest.fixture
def gateway(s3):
    gateway = Gateway(s3)
    yield gateway
    gateway.server.shutdown()


@pytest.fixture
def bucket(s3):
    return s3fs.S3FileSystem(**s3, use_listings_cache=False)


@pytest.fixture
def folder():
    return f"s3://data/{uuid.uuid4().hex}"


@pytest.fixture(params=["threads", "cluster"])
def maybe_client(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def upload_zarr(bucket, url, tmp_path, values=A, rows=100):
    bucket.put(stored(tmp_path / "upload.zarr", values, (rows, values.shape[1])), url, recursive=True)
    return url


def names_in(bucket, folder):
    return {path.removeprefix(f"{folder[5:]}/").split("/")[0] for path in bucket.find(folder)}


def assert_no_credentials(s3, text):
    assert s3["key"] not in text
    assert s3["secret"] not in text


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_from_s3_to_s3_without_a_trace_of_the_credentials(
    request, s3, bucket, folder, tmp_path, maybe_client, name, caplog
):
    if name == "a.zarr":
        upload_zarr(bucket, f"{folder}/{name}", tmp_path)
    else:
        with h5py.File(content := io.BytesIO(), "w") as file:
            file.create_dataset("group/A", data=A, chunks=(100, 40), compression="gzip")
        bucket.pipe(f"{folder}/{name}", content.getvalue())
    options = {"storage_options": s3, "client": maybe_client, "checkpoint": tmp_path / "state"}
    with caplog.at_level(logging.INFO):
        found = ss.svd(f"{folder}/{name}", 5, method="exact", out=f"{folder}/r.zarr", **options)
    for result in (found, ss.load(f"{folder}/r.zarr", storage_options=s3)):
        assert_same(result, ss.svd(A, 5, method="exact"))
    assert names_in(bucket, folder) == {name, "r.zarr"}
    written = [*bucket.cat(f"{folder}/r.zarr", recursive=True, on_error="omit").values()]
    written += [path.read_bytes() for path in (tmp_path / "state").iterdir()]
    assert_no_credentials(s3, b"".join(written).decode("latin-1") + caplog.text + repr(found))
    if maybe_client:
        assert_no_credentials(s3, request.getfixturevalue("cluster").log.read_text())


def test_a_tall_factor_goes_to_s3_and_stays_there(s3, bucket, folder, tmp_path, maybe_client):
    tall = decaying(40_000, 24, "float32")
    path, out = stored(tmp_path / "a.zarr", tall, (5000, 24)), f"{folder}/r.zarr"
    found = ss.svd(path, 20, method="exact", memory="6MiB", out=out, storage_options=s3, client=maybe_client)
    assert out in repr(found.U)
    assert_no_credentials(s3, repr(found) + repr(vars(found.U)))
    assert_same(found, ss.svd(tall, 20, method="exact"), atol=1e-4)
    assert names_in(bucket, folder) == {"r.zarr"}
    np.testing.assert_array_equal(zarr.open_group(out, mode="r", storage_options=s3)["U"][:9], found.U[:9])
    assert xr.open_zarr(out, storage_options=s3).U.dims == ("row", "mode")


@pytest.mark.parametrize(("method", "part"), [("GET", "a.zarr/c/2/0"), ("PUT", "/panel-"), ("PUT", "/U/c/")])
def test_a_refused_request_is_an_error_without_the_credentials(
    request, s3, gateway, bucket, folder, tmp_path, maybe_client, method, part
):
    url = upload_zarr(bucket, f"{folder}/a.zarr", tmp_path, decaying(40_000, 24, "float32"), 5000)
    source = url if method == "GET" else tmp_path / "upload.zarr"
    gateway.refuses = lambda verb, path: verb == method and part in path
    options = {"storage_options": gateway.options, "client": maybe_client}
    memory = None if method == "GET" else "6MiB"
    with pytest.raises(ss.StreamsketchError, match=r"PermissionError.*storage_options") as caught:
        ss.svd(source, 20, method="exact", memory=memory, out=f"{folder}/r.zarr", **options)
    assert_no_credentials(s3, "".join(traceback.format_exception(caught.value)))
    assert names_in(bucket, folder) == {"a.zarr"}
    if maybe_client:
        assert_no_credentials(s3, request.getfixturevalue("cluster").log.read_text())


def test_a_request_that_fails_once_is_made_again(gateway, bucket, folder, tmp_path):
    url, refused = upload_zarr(bucket, f"{folder}/a.zarr", tmp_path), set()

    def the_first_time(method, path):
        is_new = path.endswith(("a.zarr/c/1/0", "/r.zarr/U/c/0/0")) and path not in refused
        return is_new and not refused.add(path)

    gateway.refuses, gateway.status = the_first_time, "503 Slow Down"
    ss.svd(url, 5, method="exact", out=f"{folder}/r.zarr", storage_options=gateway.options)
    assert len(refused) == 2
    assert_same(ss.load(f"{folder}/r.zarr", storage_options=gateway.options), ss.svd(A, 5, method="exact"))


def test_an_output_that_cannot_be_written_is_refused_before_any_reading(s3, gateway, bucket, folder):
    def unread():
        raise AssertionError("the data was read")

    gateway.refuses = lambda method, path: method == "PUT"
    for out, options in ((f"{folder}/r.zarr", gateway.options), ("s3://no-such-bucket/r.zarr", s3)):
        with pytest.raises(ss.InputError, match="Cannot write s3://") as caught:
            ss.svd(unread, 3, out=out, storage_options=options)
        assert_no_credentials(s3, "".join(traceback.format_exception(caught.value)))
    assert not bucket.exists("no-such-bucket")


@pytest.mark.parametrize("out", ["s3://data/r.h5", "s3://data/r*.zarr", "s3://{key}:{secret}@data/r.zarr"])
def test_unusable_addresses_are_refused(s3, out):
    with pytest.raises(ss.InputError) as caught:
        ss.svd(A, 3, out=out.format(**s3), storage_options=s3)
    assert_no_credentials(s3, str(caught.value))


def test_only_a_result_is_replaced_and_only_when_asked(s3, bucket, folder, tmp_path):
    url, out = upload_zarr(bucket, f"{folder}/a.zarr", tmp_path), f"{folder}/r.zarr"
    ss.pca(A, 3, out=out, storage_options=s3)
    bucket.pipe(f"{out}.txt", b"a neighbour")
    for source, target, overwrite, message in [
        (A, out, False, "overwrite=True"),
        (A, url, True, "not a streamsketch result"),
        (url, f"{url}/r.zarr", True, "inside the input"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            ss.svd(source, 3, out=target, overwrite=overwrite, storage_options=s3)
    expected = ss.svd(A, 4, out=out, overwrite=True, storage_options=s3)
    assert_same(ss.load(out, storage_options=s3), expected, atol=0)
    assert names_in(bucket, out) == {"zarr.json", "U", "s", "Vt"}
    assert names_in(bucket, folder) == {"a.zarr", "r.zarr", "r.zarr.txt"}


def test_an_interrupted_upload_does_not_load_and_can_be_repeated(s3, gateway, folder):
    result, out = ss.svd(A, 3), f"{folder}/r.zarr"
    gateway.refuses = lambda method, path: method == "PUT" and path.endswith("/r.zarr/Vt/c/0/0")
    with pytest.raises(ss.StreamsketchError):
        result.save(out, storage_options=gateway.options)
    with pytest.raises(ss.InputError, match="not a complete"):
        ss.load(out, storage_options=s3)
    result.save(out, storage_options=s3)
    assert_same(ss.load(out, storage_options=s3), result, atol=0)

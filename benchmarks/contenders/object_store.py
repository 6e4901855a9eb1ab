"""streamsketch on an S3 bucket: moto's server on 127.0.0.1, with a delay added to each request."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.contenders import ours
from benchmarks.job import Job

_URL = "s3://benchmark/matrix.zarr"


@contextmanager
def bucket(job: Job, delay: float) -> Iterator[int]:
    """Serve the job's input from this process, and yield the port."""
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto = DomainDispatcherApplication(create_backend_app)

    def delayed(environ, respond):
        time.sleep(delay)
        return moto(environ, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, delayed, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        s3 = s3fs.S3FileSystem(**_storage_options(server.port))
        s3.makedirs(_URL, exist_ok=True)
        s3.pipe({f"{_URL}/{path.relative_to(job.data.path)}": path.read_bytes() for path in job.data.files()})
        yield server.port
    finally:
        server.shutdown()


def from_bucket(job: Job, port: int) -> dict:
    import streamsketch as ss

    ours.warm_up()
    return ours.timed(job, ss.open_matrix(_URL, storage_options=_storage_options(port)))


def _storage_options(port: int) -> dict:
    address = {"endpoint_url": f"http://127.0.0.1:{port}", "client_kwargs": {"region_name": "eu-west-1"}}
    return address | {"key": "testing", "secret": "testing"}

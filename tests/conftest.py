import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def s3():
    """Start an S3 server on this machine, with the bucket ``data``. Return its ``storage_options``."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    options = {
        "key": "test-access-key",
        "secret": "test-secret-key",
        "endpoint_url": endpoint,
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    s3fs.S3FileSystem(**options).mkdir("data")
    yield options
    server.stop()


@pytest.fixture(scope="session")
def real_data():
    """The folder of files written by other programs, which are not part of the repository."""
    if not os.environ.get("STREAMSKETCH_REAL_DATA"):
        pytest.skip("STREAMSKETCH_REAL_DATA is not set")
    return Path(os.environ["STREAMSKETCH_REAL_DATA"])


@pytest.fixture(scope="session", autouse=True)
def references_on_one_thread():
    """LAPACK's threads spin for each other, which makes them many times slower on a busy machine."""
    import scipy.linalg  # noqa: F401 (brings a BLAS of its own)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def glancing(monkeypatch):
    """Make the planner shorten the first pass wherever that applies, on small matrices too."""
    from streamsketch.planning import planner

    cost = planner.cost
    monkeypatch.setattr("streamsketch.methods.glance.FEWEST_ENTRIES", 0)
    monkeypatch.setattr(planner, "SMALL_GRAM_FLOPS", 0)
    monkeypatch.setattr(
        planner, "cost", lambda r, s: cost(r, s) * {"glance": 1e-6, "exact": 1e6}.get(s.method, 1)
    )

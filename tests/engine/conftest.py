import pytest

from streamsketch.engine.tiling import Tiler
from tests.engine.processes import DaskProcesses


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    processes = DaskProcesses(tmp_path_factory.mktemp("cluster"))
    yield processes
    processes.close()


@pytest.fixture
def client(cluster):
    return cluster.scale(2)


@pytest.fixture
def small_blocks(monkeypatch):
    """Make each chunk a block, so that a small matrix has many."""
    monkeypatch.setattr(Tiler, "_pays", lambda *_: False)

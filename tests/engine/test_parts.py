"""A pass in two parts gives one answer on threads, on a cluster and after a crash."""

import numpy as np
import pytest

import streamsketch as ss
from tests.engine.watched import Crash, Watch, assert_same, stored
from tests.matrices import prescribed

pytestmark = pytest.mark.usefixtures("glancing", "small_blocks")

PCA = ("scores", "singular_values", "components", "mean")
BLOCKS = 24


@pytest.fixture(scope="module", params=["alike", "drifting"])
def file(request, tmp_path_factory):
    A = prescribed(7200, 200, 1 / np.arange(1, 201))
    if request.param == "drifting":
        A += np.vstack([prescribed(300, 200, 0.4 / np.arange(1, 4), seed=seed) for seed in range(BLOCKS)])
    return stored(tmp_path_factory.mktemp("parts") / f"{request.param}.zarr", A + 1, (300, 200))


def test_the_answer_is_the_same_everywhere(file, client):
    expected = ss.pca(file, 5, threads=1)
    assert (expected.report.bytes_read / (7200 * 200 * 8) == expected.report.passes) == ("drifting" in file)
    for place in (*[{"threads": 3}] * 8, {"client": client}):  # any thread may set the pilot mean
        found = ss.pca(file, 5, **place)
        assert_same(found, expected, PCA, atol=1e-7)
        assert found.report.bytes_read == expected.report.bytes_read


def test_a_run_resumes_in_each_part(file, tmp_path):
    whole, watch = Watch(tmp_path / "whole"), Watch(tmp_path / "log")
    expected = ss.pca(whole.matrix(file), 5, threads=1)
    options = {"checkpoint": tmp_path / "state", "checkpoint_interval": 0, "threads": 1}
    failures = (3, 15, 29)
    for at in failures:
        with pytest.raises(Crash):
            ss.pca(watch.matrix(file, at), 5, **options)
    assert_same(ss.pca(watch.matrix(file), 5, **options), expected, PCA, atol=1e-7)
    assert watch.reads == whole.reads + len(failures)

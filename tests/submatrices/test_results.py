"""What the four functions share: a file, a summary, a cluster."""

import functools

import numpy as np
import pytest
import zarr
from distributed import Client

import streamsketch as ss

CALLS = [
    pytest.param(functools.partial(function, sample=sample), id=f"{function.__name__}-{sample}")
    for function in (ss.spectral_norm, ss.cut_norm, ss.max_cut)
    for sample in (None, 12)
]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    W, path = np.random.default_rng(0).random((40, 40)), tmp_path_factory.mktemp("graph") / "graph.zarr"
    zarr.create_group(path).create_array("weights", data=W + W.T, chunks=(10, 20))
    return path


@pytest.fixture(scope="module")
def client():
    with Client(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as client:
        yield client


def assert_same(result, expected):
    assert type(result) is type(expected)
    for name in vars(expected).keys() - {"report"}:
        assert getattr(result, name) == pytest.approx(getattr(expected, name))


@pytest.mark.parametrize("name", ["result.zarr", "result.h5"])
@pytest.mark.parametrize("call", CALLS)
def test_out_is_loaded_back_and_never_replaced(graph, tmp_path, call, name):
    result = call(graph, key="weights", out=tmp_path / name)
    assert_same(ss.load(tmp_path / name), result)
    with pytest.raises(ss.InputError, match="exists"):
        call(graph, out=tmp_path / name)


@pytest.mark.parametrize("call", CALLS)
def test_a_cluster_gives_the_same_answer(graph, client, call):
    assert_same(call(graph, client=client), call(graph))


@pytest.mark.parametrize("call", CALLS)
def test_the_summary_is_short_and_shows_the_error(graph, call):
    result = call(graph)
    for text in (repr(result), result._repr_html_()):
        assert str(result.value)[:4] in text
        assert ("±" in text) == (result.standard_error is not None)
    assert len(repr(result).splitlines()) <= 5

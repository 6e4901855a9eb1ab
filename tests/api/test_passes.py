"""Reads of each stored chunk, counted by the store, against the report and the plan."""

from collections import Counter

import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore, WrapperStore

import streamsketch as ss
from tests.matrices import prescribed, relative_error

POLYDECAY = 1 / np.arange(1, 1501)


class CountingStore(WrapperStore):
    reads: Counter

    async def get(self, key, prototype, byte_range=None):
        self.reads[key] += key.startswith("c/")
        return await super().get(key, prototype, byte_range)


@pytest.fixture(scope="module")
def stores():
    A, made = prescribed(4000, 1500, POLYDECAY, centred=True), {}
    for name, values in {"tall": A[:, :200], "wide": A[:200], "polydecay": A}.items():
        made[name] = MemoryStore()
        zarr.create_array(made[name], data=values, chunks=(500, 500), compressors=None)
    return made


def counted(store, function, *arguments, **options):
    """Return the result, having checked that each pass it reports read each chunk once."""
    counter = CountingStore(store.with_read_only(True))
    counter.reads = Counter()
    array = zarr.open_array(counter, mode="r")
    plan = ss.plan(array, *arguments, of=function.__name__, **options)
    assert not counter.reads.total()
    result = function(array, *arguments, **options)
    assert sorted((+counter.reads).values()) == [result.report.passes] * array.nchunks
    assert result.report.bytes_read == result.report.passes * array.nchunks * 500 * 500 * 8
    assert result.report.method == plan.method
    return result, plan


@pytest.mark.parametrize(
    ("name", "options", "method", "passes"),
    [
        ("polydecay", {"method": "sketch"}, "sketch", 2),
        ("polydecay", {"method": "sample"}, "sample", 2),
        ("polydecay", {"method": "classic", "power_iterations": 2}, "classic", 6),
        ("polydecay", {"method": "sketch", "passes": 1, "tol": 0.1}, "sketch", 1),
        ("tall", {}, "exact", 2),
        ("tall", {"compute_u": False}, "exact", 1),
        ("tall", {"passes": 1}, "exact", 1),
        ("wide", {}, "exact", 2),
    ],
)
@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_pass_counts(stores, function, name, options, method, passes):
    result, plan = counted(stores[name], function, 5, **options)
    assert (result.report.method, result.report.passes) == (method, passes)
    assert passes <= plan.passes <= passes + (function is ss.pca)


def test_a_tight_tol_takes_at_most_four_passes(stores):
    result, _ = counted(stores["polydecay"], ss.svd, 40, method="sketch", tol=1e-6)
    assert 2 < result.report.passes <= 4
    assert relative_error(result.s, POLYDECAY) < 1e-6


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
@pytest.mark.parametrize("passes", [1, 2, 3])
def test_the_cap_is_hard_and_a_miss_warns(stores, function, passes):
    with pytest.warns(ss.AccuracyWarning, match="Raise passes"):
        result, _ = counted(stores["polydecay"], function, 40, sketch_size=1000, tol=1e-12, passes=passes)
    assert result.report.passes == passes
    assert not result.error.converged
    assert relative_error(result.factors[1], POLYDECAY) < result.error.singular_values.max()


def test_chunks_outside_a_selection_are_not_read(stores):
    counter = CountingStore(stores["polydecay"].with_read_only(True))
    counter.reads = Counter()
    ss.svd(ss.open_matrix(zarr.open_array(counter, mode="r")).select(rows=[600, 900, 1400]), 1)
    assert set(+counter.reads) == {f"c/{row}/{column}" for row in (1, 2) for column in range(3)}


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
def test_one_large_chunk_is_decoded_once(tmp_path, function):
    s = POLYDECAY[:100]
    A = prescribed(4000, 2500, s, centred=True, dtype="float32")
    zarr.create_array(tmp_path / "a.zarr", data=A, chunks=A.shape)
    plan = ss.plan(tmp_path / "a.zarr", 5, of=function.__name__)
    result = function(tmp_path / "a.zarr", 5)
    assert (result.report.method, result.report.passes) == (plan.method, plan.passes) == ("sketch", 1)
    assert result.report.bytes_read < A.nbytes
    assert relative_error(result.factors[1], s) < 1e-2
    assert function(tmp_path / "a.zarr", 5, memory="100MiB").report.passes > 1

"""Plans are made from metadata: every store here is empty, and ``strict`` would refuse to read it."""

import pytest
import zarr

import streamsketch as ss

GiB = 2**30


def plan(tmp_path, shape, chunks, rank=50, **options):
    zarr.create_array(tmp_path / "a.zarr", shape=shape, chunks=chunks, dtype="float32", overwrite=True)
    return ss.plan(tmp_path / "a.zarr", rank, strict=True, **options)


@pytest.mark.parametrize(
    ("shape", "chunks", "method", "transposed"),
    [
        ((250000, 768), (20000, 768), "exact", False),
        ((768, 250000), (768, 20000), "exact", True),
        ((300000, 20000), (1000, 20000), "sketch", False),
        ((20000, 300000), (20000, 1000), "sketch", True),
    ],
)
def test_the_method_and_side_follow_the_shape(tmp_path, shape, chunks, method, transposed):
    chosen = plan(tmp_path, shape, chunks, memory=GiB)
    assert (chosen.method, chosen.settings.transposed, chosen.passes) == (method, transposed, 2)
    assert chosen.peak_memory <= GiB


def test_tiles_are_used_when_no_band_of_chunks_fits(tmp_path):
    chosen = plan(tmp_path, (100000, 100000), (4000, 4000), memory=GiB)
    assert not chosen.settings.fused
    assert chosen.passes == 2


def test_a_plan_takes_only_what_helps(tmp_path):
    assert plan(tmp_path, (30000, 15000), (1000, 15000), memory=1000 * GiB).peak_memory < GiB


def test_threads_change_the_memory_but_not_the_settings(tmp_path):
    one, many = (plan(tmp_path, (30000, 15000), (1000, 15000), memory=GiB, threads=n) for n in (1, 64))
    assert one.settings == many.settings
    assert one.peak_memory < many.peak_memory <= GiB


def test_expert_options_are_kept(tmp_path):
    options = {"sketch_size": 800, "nonzeros": 1, "oversample": 0, "power_iterations": 15}
    text = str(plan(tmp_path, (30000, 15000), (1000, 15000), 40, method="sketch", **options))
    assert all(f"{name}={value}" in text for name, value in options.items())


def test_a_chunk_larger_than_the_budget_is_refused(tmp_path):
    with pytest.raises(ss.BudgetError, match="raise memory"):
        plan(tmp_path, (30000, 15000), (30000, 15000), memory=GiB)


def test_more_memory_never_turns_a_plan_into_a_refusal(tmp_path):
    for mebibytes in (228, 229, 240, 400):
        memory = mebibytes * 2**20
        assert plan(tmp_path, (200000, 100), (120000, 100), 100, memory=memory).peak_memory <= memory

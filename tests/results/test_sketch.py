import functools
import gc
import itertools
import pickle
import shutil
import tempfile
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import streamsketch as ss
from streamsketch.results.sketch_rows import Runs
from tests.matrices import assert_orthonormal, lapack_values, prescribed, relative_error

DECAY = 1 / np.arange(1, 121)


@functools.cache
def decaying(dtype="float64"):
    A = prescribed(400, 120, DECAY, dtype=dtype)
    A.flags.writeable = False
    return A


def product(result):
    return np.asarray(result.U) * result.s @ np.asarray(result.Vt)


def assert_same_sketch(found, expected, atol=1e-10):
    assert found.shape == expected.shape
    np.testing.assert_allclose(product(found.svd(4)), product(expected.svd(4)), atol=atol)
    np.testing.assert_array_equal(found.sample.indices, expected.sample.indices)
    np.testing.assert_array_equal(found.sample.rows, expected.sample.rows)
    np.testing.assert_allclose(found.sample.probabilities, expected.sample.probabilities, rtol=1e-6)


def empty(**settings):
    return ss.Sketch(120, 60, **{"samples": 20, **settings})


def whole(A=None, **options):
    return ss.sketch(decaying() if A is None else A, 60, **{"samples": 20, **options})


def random_spans(rng, rows, count):
    edges = np.r_[0, np.sort(rng.integers(0, rows, count)), rows].tolist()
    spans = list(itertools.pairwise(edges))
    return [spans[index] for index in rng.permutation(len(spans))]


def test_one_pass_builds_it_and_answers_read_nothing():
    calls = []

    def blocks():
        calls.append(1)
        return iter(np.array_split(decaying(), 7))

    sketch = whole(blocks)
    assert_same_sketch(sketch, whole())
    assert sketch.range(5, oversample=2).shape == (400, 7)
    assert (len(calls), sketch.report.passes, sketch.svd(3).report.passes) == (1, 1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_updates_in_any_order_and_size_equal_the_whole(seed):
    sketch = empty(seed=seed)
    for start, stop in random_spans(np.random.default_rng(seed), 400, 60):
        sketch.update(decaying()[start:stop], start)
    assert_same_sketch(sketch, whole(seed=seed))


def test_rows_go_at_the_end_by_default():
    A = decaying()
    sketch = empty().update(A[100:200], 100).update(A[:100], 0).update([]).update(A[:0])
    for row in A[200:]:
        sketch.update(row)
    assert_same_sketch(sketch, whole())
    assert sketch.report.bytes_read == A.nbytes


@pytest.mark.parametrize("seed", range(3))
def test_merged_parts_equal_the_whole_and_stay_as_they_were(seed):
    rng, parts = np.random.default_rng(seed), [empty() for _ in range(4)]
    for index, (start, stop) in enumerate(random_spans(rng, 400, 20)):
        parts[index % 3].update(decaying()[start:stop], start)
    before = pickle.dumps(parts[0].record().part("second")), parts[0].sample.indices
    merged = functools.reduce(ss.Sketch.merge, [parts[index] for index in rng.permutation(4)])
    assert_same_sketch(merged, whole())
    merged.update(100 * decaying())
    assert pickle.dumps(parts[0].record().part("second")) == before[0]
    np.testing.assert_array_equal(parts[0].sample.indices, before[1])


def test_sketches_of_sources_merge_by_their_start():
    top, bottom = whole(decaying()[:150]), whole(decaying()[150:], start=150)
    assert_same_sketch(pickle.loads(pickle.dumps(bottom)).merge(top), whole())


@pytest.mark.parametrize("setting", ["columns", "size", "samples", "nonzeros", "seed"])
def test_merge_refuses_other_settings(setting):
    settings = {"columns": 9, "size": 6, "samples": 2, "nonzeros": 2, "seed": 0}
    with pytest.raises(ss.InputError, match=f"different {setting}"):
        ss.Sketch(**settings).merge(ss.Sketch(**settings | {setting: 5}))


def test_merge_refuses_overlaps_other_preprocessing_and_other_things():
    A = np.abs(decaying())
    with pytest.raises(ss.InputError, match="row 399 is in the sketch already"):
        whole(A).merge(whole(A, start=399))
    with pytest.raises(ss.InputError, match="preprocessed differently"):
        whole(A).merge(whole(ss.open_matrix(A).log1p(), start=400))
    with pytest.raises(ss.InputError, match="Add rows with update"):
        whole(A).merge(A)


def test_rows_with_other_labels_are_refused():
    field = xr.DataArray(decaying().reshape(400, 3, 40), {"lat": [10, 20, 30]}, ("time", "lat", "lon"))
    sketch, flipped = whole(field[:200]), field[200:, ::-1]
    for add in (sketch.update, lambda part: sketch.merge(whole(part, start=200))):
        with pytest.raises(ss.InputError, match="column 0 has lat 30"):
            add(flipped)
    assert_same_sketch(sketch.update(field[200:]), whole())


def spoiled(value, where=(1, 7)):
    block = np.ones((3, 120))
    block[where] = value
    return block


@pytest.mark.parametrize(
    ("block", "start", "message"),
    [
        (np.ones((3, 119)), None, "119 columns"),
        (np.ones((3, 120), complex), 198, "row 198 is in the sketch"),
        (np.ones((3, 120)), -1, "start"),
        (spoiled(np.nan), None, "row 1, column 7"),
        (spoiled(np.inf).astype(complex), None, "row 1, column 7"),
        (sp.csr_array(spoiled(np.inf)), None, "row 1, column 7"),
        (spoiled(np.nan, np.s_[:, 7]), None, "Column 7"),
        (spoiled(1e200), None, "too large"),
        ([["a"] * 120], None, "numeric"),
        ([[1.0] * 120, [1.0]], None, "numeric"),
        (3.0, None, "numeric"),
    ],
)
def test_a_refused_update_changes_nothing(block, start, message):
    sketch = empty().update(decaying()[:200])
    with pytest.raises(ss.InputError, match=message):
        sketch.update(block, start)
    assert_same_sketch(sketch.update(decaying()[200:]), whole())
    assert sketch.svd(2).U.dtype == np.float64


@pytest.mark.parametrize("size", [60, 200])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_block_is_neither_changed_nor_kept(size, order):
    A = decaying().copy()
    A[:, 3] = np.nan
    sketch, buffer = ss.Sketch(120, size, samples=20), np.empty((100, 120), order=order)
    for part in np.split(A, 4):
        buffer[:] = part
        sketch.update(buffer)
        np.testing.assert_array_equal(buffer, part)
    buffer[:] = 0
    sketch.sample.rows[:] = 0
    sketch.range(2)[:] = 0
    assert_same_sketch(sketch, ss.sketch(A, size, samples=20))
    assert np.isnan(sketch.svd(2).Vt).any(axis=0).nonzero()[0].tolist() == [3]


def test_an_update_allocates_no_more_as_the_sketch_grows():
    def allocated(sketch):
        peaks = []
        for _ in range(5):  # a list that happens to grow does not count
            tracemalloc.start()
            sketch.update(np.ones(4), sketch.shape[0] + 1)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        return min(peaks)

    sketch = ss.Sketch(4, 2)
    at_first = allocated(sketch)
    for start in range(20, 2000, 2):
        sketch.update(np.ones(4), start)
    assert allocated(sketch) < at_first + 2000


def test_runs_agree_with_a_set():
    rng, runs, members = np.random.default_rng(0), Runs(), set()
    for start, length in rng.integers(1, (300, 6), (400, 2)).tolist():
        span = set(range(start, start + length))
        if common := span & members:
            with pytest.raises(ss.InputError, match=f"row {min(common)} "):
                runs.require_absent(start, start + length)
        else:
            runs.require_absent(start, start + length)
        runs.add(start, start + length)
        members |= span
        assert [row for span in runs.spans for row in range(*span)] == sorted(members)
        assert runs.edges == sorted(set(runs.edges))


@pytest.mark.parametrize("name", ["sketch.zarr", "sketch.h5"])
@pytest.mark.parametrize("memory", [None, "100KiB"])
def test_save_load_and_update_again(tmp_path, name, memory):
    A, path = decaying(), tmp_path / name
    empty().save(path)
    ss.load(path).update(A[300:], 300).update(A[100:200], 100).save(path, overwrite=True)
    sketch = ss.load(path, memory=memory)
    assert ("on disk" in repr(sketch)) == bool(memory)
    sketch.update(A[:100], 0).save(path, overwrite=True)  # moves the rows that it reads from that file
    assert_same_sketch(sketch.update(A[200:300], 200), whole())


def test_a_part_far_down_saves_only_its_own_rows(tmp_path):
    ss.Sketch(120, 60).update(decaying(), 10**12).save(tmp_path / "part.zarr")
    assert zarr.open_array(tmp_path / "part.zarr" / "AS").shape == (400, 60)
    part = ss.load(tmp_path / "part.zarr")
    assert part.shape == (10**12 + 400, 120)
    with pytest.raises(ss.BudgetError, match="Merge it with the other parts"):
        part.svd(2)


def test_absent_rows_count_as_zero():
    A = decaying().copy()
    A[:50] = A[200:230] = 0
    sketch = empty().update(A[50:200], 50).update(A[230:], 230)
    assert_same_sketch(sketch, whole(A))
    assert "320; the others count as zero" in repr(sketch)


@pytest.mark.parametrize("way", ["array", "iterator", "update", "merge", "out"])
def test_a_sketch_too_large_for_memory_goes_to_disk(tmp_path, monkeypatch, way):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    A = prescribed(12000, 120, DECAY[:20])
    parts = np.split(A, 60)
    if way == "update":
        sketch = functools.reduce(ss.Sketch.update, parts, empty(memory="3MiB"))
    elif way == "merge":
        halves = whole(A[:6000]), whole(A[6000:], start=6000)
        sketch = functools.reduce(ss.Sketch.merge, halves, empty(memory="3MiB"))
    else:
        out = tmp_path / "sketch.zarr" if way == "out" else None
        sketch = whole(iter(parts) if way == "iterator" else A, memory="3MiB", out=out)
    assert "on disk" in repr(sketch)
    assert sketch.report.passes == 1
    sketch = empty().merge(sketch)  # which must keep the folder alive
    gc.collect()
    assert_same_sketch(sketch, whole(A))
    if way == "out":
        with pytest.raises(ss.InputError, match="overwrite or lie inside the input"):
            sketch.svd(2, out=out, overwrite=True)
    del sketch
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["sketch.zarr"] * (way == "out")


def test_tiles_and_threads_give_the_same_sketch(tmp_path):
    A = prescribed(900, 700, DECAY[:30])
    stored = zarr.create_array(tmp_path / "a.zarr", data=A, chunks=(130, 90))
    expected = product(ss.sketch(A, 40, threads=1).svd(4))
    np.testing.assert_allclose(
        product(ss.sketch(stored, 40, memory="4MiB", threads=2).svd(4)), expected, atol=1e-10
    )


def test_updates_get_the_preprocessing_of_the_source(tmp_path):
    A = np.abs(decaying())

    def prepared(rows):
        return ss.open_matrix(rows).normalize_rows(10).log1p().select(columns=np.arange(119, 20, -1))

    whole(prepared(A[:200]), out=tmp_path / "top.zarr")
    sketch = ss.load(tmp_path / "top.zarr").update(A[200:])
    assert_same_sketch(sketch, whole(prepared(A)))
    result, values = sketch.svd(3), np.log1p(10 * A / A.sum(axis=1, keepdims=True))[:, 119:20:-1]
    np.testing.assert_allclose(result.transform(A), values @ result.Vt.T, atol=1e-12)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_sparse_input_equals_dense(form):
    A = np.where(np.abs(decaying()) > 0.006, decaying(), 0)
    assert_same_sketch(whole(form(A)), whole(A))
    assert_same_sketch(empty().update(form(A[:77])).update(A[77:99]).update(form(A[99:])), whole(A))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", ">f4"])
def test_other_types_are_computed_in_floating_point_and_sampled_as_stored(dtype):
    A = np.kron(np.eye(3), np.ones((100, 40))) * np.repeat([250, 200, 100], 40)
    A = A.astype(dtype)
    for sketch in (whole(A), empty().update(A[:100]).update(A[100:])):
        np.testing.assert_allclose(sketch.svd(3).s, lapack_values(A)[:3], rtol=1e-5)
        assert sketch.sample.rows.dtype == A.dtype.newbyteorder("=")
        np.testing.assert_array_equal(sketch.sample.rows, A[sketch.sample.indices])


def test_a_wider_block_widens_the_sketch():
    A = decaying("complex128").copy()
    A[:100] = A[:100].real.astype(np.float32)
    real = empty().update(A[:100].real.astype(np.float32))
    assert_same_sketch(real.merge(empty().update(A[100:], 100)), whole(A), atol=1e-6)
    assert_same_sketch(real.update(A[100:]), whole(A), atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float64", 1), ("complex128", 1), ("complex64", 1), ("float32", 1e30), ("float32", 1e-30)],
)
@pytest.mark.parametrize("size", [30, 200])
def test_a_low_rank_matrix_is_recovered(dtype, scale, size):
    s = np.array([5.0, 4, 3, 2, 1])
    A, atol = prescribed(300, 100, s * scale, dtype=dtype), 100 * np.finfo(dtype).eps
    sketch = ss.Sketch(100, size).update(A)
    result, Q = sketch.svd(8), sketch.range(8, oversample=0)
    np.testing.assert_allclose(result.s / scale, np.r_[s, 0, 0, 0], atol=5 * atol)
    np.testing.assert_allclose(product(result) / scale, A / scale, atol=atol)
    np.testing.assert_allclose(Q @ (Q.conj().T @ A) / scale, A / scale, atol=atol)
    for basis in (result.U, result.Vt.T, Q):
        assert_orthonormal(basis, atol)
    assert result.error.converged
    assert sketch.numerical_rank == pytest.approx(55 / 25, rel=1e-4)


def test_zeros_and_single_rows():
    zeros = empty().update(np.zeros((9, 120)))
    assert (zeros.numerical_rank, zeros.svd(2).s.tolist()) == (0, [0, 0])
    assert_orthonormal(zeros.range(2), 1e-12)
    with pytest.raises(ss.InputError, match="Every row is zero"):
        _ = zeros.sample
    np.testing.assert_allclose(empty().update(np.full(120, 2.0)).svd(1).s, [480**0.5])


def spectral_norm(E):
    return np.linalg.eigvalsh(E.T @ E)[-1] ** 0.5


@pytest.mark.parametrize("coherent", [False, True])
@pytest.mark.parametrize(
    "s", [1 / np.arange(1, 301), 0.9 ** np.arange(300)], ids=["polynomial", "exponential"]
)
def test_range_and_svd_meet_the_bounds_of_the_paper(s, coherent):
    A, rank = np.eye(400, 300) * s if coherent else prescribed(400, 300, s), 10
    sketches = [ss.sketch(A, 150, seed=seed) for seed in range(5)]

    def range_error(steps):
        bases = [sketch.range(rank, oversample=0, power_iterations=steps) for sketch in sketches]
        return np.mean([spectral_norm(A - Q @ (Q.T @ A)) for Q in bases])

    assert range_error(12) <= ss.bounds.range_finder_error(s, rank, 150)
    assert range_error(12) < 0.7 * range_error(0)
    for sketch in sketches:
        error = spectral_norm(A - product(sketch.svd(2 * rank)))
        assert error <= ss.bounds.generalized_nystrom_error(s, rank)
        assert sketch.numerical_rank == pytest.approx(s @ s, rel=0.1)


@pytest.mark.parametrize("rank", [1, 10, 40, 60])
@pytest.mark.parametrize("steps", [0, 3])
def test_svd_at_any_rank_owns_up_to_its_error(rank, steps):
    result = whole().svd(rank, power_iterations=steps)
    assert_orthonormal(result.U, 1e-8)
    assert_orthonormal(result.Vt.T, 1e-8)
    assert not result.error.converged or relative_error(result.s, DECAY) <= 1e-2
    true = np.linalg.norm(decaying() - product(result)) / np.linalg.norm(decaying())
    assert true < 1.5 * result.error.frobenius


def test_svd_writes_out(tmp_path):
    result = whole().svd(3, out=tmp_path / "svd.h5")
    np.testing.assert_array_equal(product(ss.load(tmp_path / "svd.h5")), product(result))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ss.Sketch(0, 5), "columns"),
        (lambda: ss.Sketch(5, 2.5), "size"),
        (lambda: ss.Sketch(5, 5, samples=-1), "samples"),
        (lambda: ss.Sketch(5, 5, nonzeros=0), "nonzeros"),
        (lambda: empty().svd(1), "empty"),
        (lambda: empty().range(1), "empty"),
        (lambda: empty().sample, "empty"),
        (lambda: whole(samples=0).sample, "samples="),
        (lambda: whole().svd(61), "above 60"),
        (lambda: whole().range(0), "rank"),
        (lambda: whole().range(2, power_iterations=-1), "power_iterations"),
        (lambda: whole().svd(2, checkpoint="folder"), "checkpoint"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ss.InputError, match=message):
        call()


def test_a_second_sketch_too_large_for_memory_is_refused():
    with pytest.raises(ss.BudgetError, match="Lower size"):
        ss.Sketch(10**7, 10**4, memory="1GiB")


def test_a_checkpoint_resumes_only_the_same_sketch(tmp_path):
    for _ in range(2):
        assert_same_sketch(whole(checkpoint=tmp_path / "steps"), whole())
    with pytest.raises(ss.InputError, match="start"):
        whole(checkpoint=tmp_path / "steps", start=400)


@pytest.mark.parametrize("chunks", [(1000, 120), (1000, 60)])
def test_a_sketch_on_disk_outlives_its_checkpoint(tmp_path, chunks):
    A = prescribed(6000, 120, DECAY[:20])
    array = zarr.create_array(tmp_path / "a.zarr", data=A, chunks=chunks, compressors=None)
    sketch = whole(array, memory="5MiB", start=7, checkpoint=tmp_path / "steps")
    assert "on disk" in repr(sketch)
    shutil.rmtree(tmp_path / "steps")
    assert_same_sketch(sketch, whole(A, start=7))


def test_a_cluster_builds_the_same_sketch(tmp_path):
    from distributed import Client

    A = prescribed(9000, 120, DECAY[:20])
    zarr.create_array(tmp_path / "a.zarr", data=A, chunks=(1000, 120))
    local = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", protocol="tcp", **local) as client:
        sketch = whole(tmp_path / "a.zarr", client=client, start=7, memory="8MiB", out=tmp_path / "out.zarr")
    assert "on disk" in repr(sketch)
    assert_same_sketch(sketch, whole(A, start=7))

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from scipy.stats import chi2_contingency, chisquare

import streamsketch as ss
from streamsketch.linalg.sampling import draw_indices, earliest_arrivals
from tests.matrices import lapack_values, prescribed, relative_error

DRAWS = 20000


def uneven_rows(dtype="float64"):
    rng = np.random.default_rng(0)
    A = prescribed(60, 8, np.ones(8), dtype=dtype) * rng.permutation(np.geomspace(1, 8, 60))[:, None]
    A[[0, 17]] = 0
    return A


def law(A):
    squares = (np.abs(A.astype(complex)) ** 2).sum(axis=1)
    return squares / squares.sum()


def assert_follows(indices, probabilities):
    counts, possible = np.bincount(indices, minlength=len(probabilities)), probabilities > 0
    assert not counts[~possible].any()
    assert chisquare(counts[possible], len(indices) * probabilities[possible]).pvalue > 1e-4


def merged(A, count, seed):
    parts = [
        ss.Sketch(A.shape[1], 4, samples=count, seed=seed).update(A[start:stop], start)
        for start, stop in [(41, 60), (0, 1), (1, 41)]
    ]
    return functools.reduce(ss.Sketch.merge, parts).sample


def tiled(A):
    return zarr.create_array({}, data=A, chunks=(17, 3))


WAYS = {
    "array": lambda A, count, seed: ss.sample_rows(A, count, seed=seed),
    "rows": lambda A, count, seed: ss.sample_rows(iter(A), count, seed=seed),
    "function": lambda A, count, seed: ss.sample_rows(lambda: iter(A), count, seed=seed, passes=2),
    "tiles": lambda A, count, seed: ss.sample_rows(tiled(A), count, seed=seed),
    "two passes": lambda A, count, seed: ss.sample_rows(tiled(A), count, seed=seed, passes=2),
    "sparse": lambda A, count, seed: ss.sample_rows(sp.csc_array(A), count, seed=seed),
    "sparse, two passes": lambda A, count, seed: ss.sample_rows(sp.csr_array(A), count, seed=seed, passes=2),
    "sketch": lambda A, count, seed: ss.sketch(A, 4, samples=count, seed=seed).sample,
    "merged": merged,
}


@pytest.mark.parametrize(("seed", "way"), list(enumerate(WAYS)))
def test_draws_follow_the_length_squared_law_whatever_the_chunks(seed, way):
    A = uneven_rows("complex128" if seed % 2 else "float64")
    sample = WAYS[way](A, DRAWS, seed)
    assert_follows(sample.indices, law(A))
    np.testing.assert_array_equal(sample.indices, ss.sample_rows(A, DRAWS, seed=seed).indices)
    np.testing.assert_allclose(sample.probabilities, law(A)[sample.indices])
    assert sample.report.passes == (2 if "two" in way or way == "function" else 1)


def test_draws_are_independent_of_each_other_and_across_seeds():
    weights = np.array([1.0, 2, 0, 5, 9])
    pairs = np.array([draw_indices(key * 7919, weights, 2) for key in range(2000)])
    joint = np.outer(weights, weights).ravel()
    assert_follows(pairs @ [5, 1], joint / joint.sum())
    first, second = (ss.sample_rows(np.diag([1.0, 2, 3]), 5000, seed=seed).indices for seed in (0, 1))
    for one, other in [(first, second), (first[::2], first[1::2])]:
        assert chi2_contingency(np.bincount(3 * one + other).reshape(3, 3)).pvalue > 1e-4


def test_many_rows_draw_the_same_in_slabs_and_in_blocks():
    A = np.random.default_rng(0).standard_normal((600_000, 1))
    times, owners = earliest_arrivals(5, np.arange(len(A)), A[:, 0] ** 2, 300)
    np.testing.assert_array_equal(draw_indices(5, A[:, 0] ** 2, 300), owners[np.argsort(times)])
    one, two = (ss.sample_rows(A, 300, passes=passes, threads=2) for passes in (1, 2))
    np.testing.assert_array_equal(one.indices, two.indices)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_scaled_rows_are_unbiased_for_the_gram_matrix(dtype):
    A, count, trials = uneven_rows(dtype), 20, 150
    samples = [ss.sample_rows(A, count, seed=seed).scaled for seed in range(trials)]
    total, gram = np.linalg.norm(A) ** 2, A.conj().T @ A
    np.testing.assert_allclose(np.linalg.norm(samples[0], axis=1), (total / count) ** 0.5)
    expected = np.sqrt((total**2 - np.linalg.norm(gram) ** 2) / (count * trials))
    assert np.linalg.norm(np.mean([B.conj().T @ B for B in samples], axis=0) - gram) < 1.4 * expected


@pytest.mark.parametrize(
    ("way", "dtype"),
    [
        *itertools.product(WAYS, ["int64", "uint8"]),
        *itertools.product(["rows", "two passes"], ["uint64", "float16", "bool"]),
    ],
)
def test_rows_are_exactly_as_stored(way, dtype):
    bits = np.random.default_rng(0).integers(2**62, size=(60, 8))
    A = {"bool": bits % 2, "float16": bits / 2**50}.get(dtype, bits).astype(dtype)
    sample = WAYS[way](A, 30, 0)
    assert sample.rows.dtype == dtype
    np.testing.assert_array_equal(sample.rows, A[sample.indices])
    np.testing.assert_allclose(sample.probabilities, law(A)[sample.indices])
    assert np.linalg.norm(sample.scaled.astype(float)) == pytest.approx(np.linalg.norm(A.astype(float)))


def test_a_stream_whose_rows_would_be_rounded_is_refused():
    with pytest.raises(ss.InputError, match="one type"):
        ss.sample_rows(iter([[1, 2], [1.5, 2]]), 3)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_scales_and_masked_columns(passes, scale):
    A = (scale * uneven_rows()).astype(np.float32)
    A[:, 2] = np.nan
    sample = ss.sample_rows(A, 40, passes=passes)
    np.testing.assert_array_equal(sample.rows, A[sample.indices])
    np.testing.assert_allclose(sample.probabilities, law(np.nan_to_num(A))[sample.indices])
    assert np.isfinite(np.delete(sample.scaled, 2, axis=1)).all()


@pytest.mark.parametrize("passes", [1, 2])
def test_rows_of_a_preprocessed_matrix(passes):
    A = np.arange(480).reshape(60, 8)
    sample = ss.sample_rows(ss.open_matrix(A).select(rows=slice(None, None, -2)).log1p(), 9, passes=passes)
    np.testing.assert_allclose(sample.rows, np.log1p(A[::-2])[sample.indices])


def test_two_passes_work_where_whole_rows_do_not_fit(tmp_path):
    A = np.random.default_rng(0).standard_normal((200, 10000), np.float32)
    stored = zarr.create_array(tmp_path / "a.zarr", data=A, chunks=(200, 250), compressors=None)
    with pytest.raises(ss.BudgetError, match="passes=2"):
        ss.sample_rows(stored, 5, memory="4MiB")
    np.testing.assert_array_equal(
        ss.sample_rows(stored, 5, memory="4MiB", passes=2).rows, ss.sample_rows(A, 5).rows
    )


@pytest.mark.parametrize("passes", [1, 2])
def test_zeros_and_gaps_are_refused(passes):
    with pytest.raises(ss.InputError, match="Every row is zero"):
        ss.sample_rows(np.zeros((5, 3)), 2, passes=passes)
    with pytest.raises(ss.InputError, match="row 1, column 1"):
        ss.sample_rows(np.diag([1, np.nan, 1]), 2, passes=passes)


@pytest.mark.parametrize("name", ["sample.zarr", "sample.h5"])
def test_a_sample_is_saved_and_loaded(tmp_path, name):
    sample = ss.sample_rows(np.arange(480).reshape(60, 8) + 2**60, 9, out=tmp_path / name)
    loaded = ss.load(tmp_path / name)
    for field in ("indices", "probabilities", "rows", "scaled"):
        np.testing.assert_array_equal(getattr(loaded, field), getattr(sample, field), strict=True)


@pytest.mark.filterwarnings("ignore::streamsketch.AccuracyWarning")
@pytest.mark.parametrize("coherent", [False, True])
@pytest.mark.parametrize("s", [1 / np.arange(1, 81), 0.8 ** np.arange(80)], ids=["polynomial", "exponential"])
def test_the_sampled_svd_meets_the_bound_of_the_paper(s, coherent):
    A, rank, epsilon = np.eye(1500, 80) * s if coherent else prescribed(1500, 80, s), 5, 0.3
    size = ss.bounds.row_sample_size(s @ s, epsilon)
    for seed in range(5):
        result = ss.svd(A, rank, method="sample", sketch_size=size, passes=1, compute_u=False, seed=seed)
        assert result.report.passes == 1
        assert lapack_values(A - A @ result.Vt.T @ result.Vt)[0] <= ss.bounds.row_sample_error(
            s, rank, epsilon
        )
        assert relative_error(result.s, s) <= result.error.singular_values.max()
    refined = ss.svd(A, rank, method="sample")
    assert (refined.report.method, refined.error.converged) == ("sample", True)
    assert relative_error(refined.s, s) < 1e-2

"""Iterators, and functions that return them, as input."""

import contextlib
import itertools
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import streamsketch as ss
from tests.matrices import assert_orthonormal, lapack_values, prescribed, relative_error

S = np.array([5.0, 4, 3, 2, 1])
UNEVEN = (1, 0, 37, 2, 0, 100)


def blocks(A, lengths=UNEVEN):
    """Yield rows as a solver would, in one buffer that is overwritten at every step."""
    buffer, start = np.empty((max(lengths), *A.shape[1:]), A.dtype), 0
    for length in itertools.cycle(lengths):
        part = A[start : start + length]
        buffer[: len(part)] = part
        yield buffer[: len(part)]
        np.testing.assert_array_equal(buffer[: len(part)], part)
        buffer[:] = 77
        if (start := start + length) >= len(A):
            return


def untouchable():
    pytest.fail("the iterator was consumed")
    yield


@contextlib.contextmanager
def allocating_at_most(memory, spare=12 * 2**20):
    """Allow, beyond the budget, only a few temporaries of a fixed size."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= memory + spare
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("lengths", [UNEVEN, (1,), (500,)])
@pytest.mark.parametrize("options", [{}, {"method": "sketch"}, {"method": "exact"}, {"sketch_size": 40}])
def test_svd_of_an_iterator_takes_one_pass(lengths, options):
    A = prescribed(300, 90, S)
    result = ss.svd(blocks(A, lengths), 5, **options)
    np.testing.assert_allclose(result.U * result.s @ result.Vt, A, atol=1e-10)
    assert (result.report.passes, result.rows.size) == (1, 300)


@pytest.mark.parametrize("method", ["auto", "sketch", "exact", "sample", "classic"])
def test_a_function_is_called_once_for_each_pass(method):
    s, calls = 1 / np.arange(1, 91), []
    A = prescribed(700, 90, s)
    result = ss.svd(lambda: calls.append(1) or blocks(A), 5, method=method)
    assert relative_error(result.s, s) < 1e-2
    np.testing.assert_allclose(result.U.T @ A, result.s[:, None] * result.Vt, atol=1e-2)
    assert result.report.passes == len(calls) > 1


@pytest.mark.parametrize("method", ["auto", "sketch"])
def test_pca_of_uneven_blocks_by_energy(method):
    A = prescribed(500, 30, [4, 2, 1, 1], centred=True)
    result = ss.pca(blocks(A), energy=0.9, method=method)
    np.testing.assert_allclose(result.explained_variance_ratio, [16 / 22, 4 / 22])


@pytest.mark.parametrize("method", ["auto", "sketch"])
@pytest.mark.parametrize("lengths", [(100,), (1, 0, 100)])
@pytest.mark.parametrize("repeatable", [False, True])
def test_pca_keeps_short_and_empty_blocks(method, lengths, repeatable):
    s = np.arange(20.0, 0, -1)
    A = prescribed(1001, 60, s, centred=True) + 3
    result = ss.pca((lambda: blocks(A, lengths)) if repeatable else blocks(A, lengths), 20, method=method)
    np.testing.assert_allclose(result.singular_values, s)
    assert result.scores.shape == (1001, 20)
    np.testing.assert_allclose(result.transform(blocks(A)), result.scores, atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "sketch"])
def test_groups_of_an_iterator(method):
    groups = np.arange(300) % 3
    A = prescribed(300, 90, S) + groups[:, None]
    centred = A - np.array([A[groups == group].mean(axis=0) for group in range(3)])[groups]
    result = ss.pca(blocks(A), 5, groups=groups, method=method)
    assert relative_error(result.singular_values, lapack_values(centred)) < 1e-9
    for wrong in (groups[:-1], np.r_[groups, 0]):
        with pytest.raises(ss.InputError, match="label"):
            ss.pca(blocks(A), 5, groups=wrong, method=method)


@pytest.mark.parametrize(
    "stream",
    [
        iter,
        lambda A: iter(A.tolist()),
        lambda A: blocks(A.reshape(-1, 9, 10)),
        lambda A: (np.asfortranarray(block, ">f8") for block in blocks(A)),
        lambda A: map(sp.csc_matrix, blocks(A)),
        lambda A: map(sp.coo_array, A),
        lambda A: iter([sp.csr_array(A)]),
        lambda A: iter([sp.csr_array(A[:1]), A[1:70], sp.csr_array(A[70:])]),
        lambda A: iter([A[:70], sp.csr_array(A[70:])]),
        lambda A: iter([A[:1].astype(int), A[1:]]),
    ],
)
def test_forms_of_blocks(stream):
    A = prescribed(200, 90, S)
    A[0] = 0  # so that the first sparse block promises far too few entries
    for source, options in itertools.product([lambda: stream(A)], [{}, {"passes": 1}, {"memory": "2MiB"}]):
        U, s, Vt = ss.svd(source, 5, **options)
        np.testing.assert_allclose(U * s @ Vt, A, atol=1e-10)


def test_masked_columns_of_masked_arrays():
    A = np.ma.masked_array(prescribed(50, 9, S), np.tile(np.arange(9) == 2, (50, 1)))
    result = ss.svd(iter([A[:20], A[20:]]), 3)
    assert result.masked.nonzero()[0].tolist() == [2]
    assert relative_error(result.s, lapack_values(A.filled(0))) < 1e-10


def long_stream(count, rows, columns):
    """Yield ``count`` multiples of one block of rank 5, whose singular values in all are S."""
    block = prescribed(rows, columns, S, centred=True, dtype="float32")
    weights = np.linspace(1, 2, count)
    for weight in (weights / np.linalg.norm(weights)).tolist():
        yield weight * block


@pytest.mark.parametrize(
    ("columns", "call"),
    [
        (40, lambda stream, **options: ss.svd(stream, 5, compute_u=False, **options).s),
        (40, lambda stream, **options: ss.svd(stream, 5, **options).s),
        (40, lambda stream, **options: ss.pca(stream, 5, **options).singular_values),
        (2000, lambda stream, **options: ss.svd(stream, 5, **options).s),
        (2000, lambda stream, **options: ss.pca(stream, 5, **options).singular_values),
        (2000, lambda stream, **options: ss.sketch(stream, 100, samples=10, **options).svd(5).s),
    ],
)
def test_a_long_stream_stays_within_memory(columns, call):
    rows = 80_000 // columns
    call(long_stream(1, rows, columns))  # compiles and imports what it needs
    with allocating_at_most(16 * 2**20):  # of 61 MiB
        s = call(long_stream(200, rows, columns), memory="16MiB")
    np.testing.assert_allclose(s, S, rtol=1e-3)


def test_short_single_rows_cost_no_more_than_their_values():
    rows = np.random.default_rng(0).standard_normal((20000, 2))
    ss.svd(iter(rows[:9]), 2)
    with allocating_at_most(2 * 2**20, spare=0):
        U, s, _ = ss.svd(iter(rows), 2, memory="2MiB")
    assert relative_error(s, lapack_values(rows)) < 1e-10
    assert_orthonormal(U, 1e-10)


def test_a_long_stream_is_sampled_and_transformed_within_memory(tmp_path):
    model = ss.svd(long_stream(1, 2000, 40), 5)
    model.transform(long_stream(1, 2000, 40), out=tmp_path / "first.zarr")
    ss.sample_rows(long_stream(1, 2000, 40), 50)
    with allocating_at_most(16 * 2**20):
        assert ss.sample_rows(long_stream(100, 2000, 40), 50, memory="4MiB").indices.max() > 150_000
        scores = model.transform(long_stream(200, 2000, 40), memory="16MiB", out=tmp_path / "scores.zarr")
    assert (scores.shape, scores.in_memory) == ((400_000, 5), False)
    np.testing.assert_allclose(np.linalg.norm(np.asarray(scores, float), axis=0), S, rtol=1e-4)


def test_scaling_a_stream_too_long_to_hold_does_not_lose_it():
    A = np.vstack(list(long_stream(12, 50, 3000)))
    result = ss.pca(blocks(A), 5, scale=True, memory="16MiB")
    assert relative_error(result.singular_values, ss.pca(A, 5, scale=True).singular_values) < 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda stream: ss.svd(stream, 3, method="classic"),
        lambda stream: ss.svd(stream, 3, method="sample"),
        lambda stream: ss.svd(stream, 3, method="sketch", missing="mean"),
        lambda stream: ss.pca(stream, 3, method="sketch", scale=True),
        lambda stream: ss.sample_rows(stream, 3, passes=2),
    ],
)
def test_the_need_for_a_second_pass_is_said_before_anything_is_consumed(call):
    with pytest.raises(ss.BudgetError, match="pass"):
        call(untouchable())


@pytest.mark.parametrize(
    "call",
    [
        lambda stream: ss.svd(stream, 0),
        lambda stream: ss.svd(stream, 3, checkpoint="folder"),
        lambda stream: ss.svd(stream, 3, out="result.csv"),
        lambda stream: ss.pca(stream, 3, memory="plenty"),
        lambda stream: ss.nystrom(stream, 3, tol=0),
        lambda stream: ss.plan(stream, 3),
        lambda stream: ss.sketch(stream, 0),
        lambda stream: ss.sketch(stream, 9, samples=-1),
        lambda stream: ss.sample_rows(stream, 0),
        lambda stream: ss.kernel_matrix(stream, "sigmoid"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_consumed(call):
    with pytest.raises(ss.InputError):
        call(untouchable())


@pytest.mark.parametrize("method", ["auto", "sketch"])
@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "no rows"),
        ([np.ones((0, 4)), []], "no rows"),
        ([np.ones((5, 0))], "no columns"),
        ([np.ones((5, 4)), np.ones((5, 3))], "same columns"),
        ([np.ones((5, 4)), np.ones((5, 4), complex)], "one type"),
        ([np.ones((5, 4)), "text"], "numeric"),
        ([(np.ones((5, 4)), np.ones(5))], "tuple"),
        ([np.ones((5, 4)), np.diag([1, 1, np.inf, 1])], "row 7, column 2"),
        ([sp.csr_array(([1.0], [9], [0, 1]), (1, 4))], "corrupt"),
        ([np.ones((1, 4))], "rank 2"),
    ],
)
def test_bad_blocks_are_refused(items, message, method):
    with pytest.raises(ss.InputError, match=message):
        ss.svd(iter(items), 2, method=method)


def test_an_iterator_is_never_continued_from_its_middle():
    A = prescribed(3000, 200, S)
    matrix = ss.open_matrix(blocks(A))
    ss.svd(matrix, 5)
    with pytest.raises(ss.InputError, match="read already"):
        ss.svd(matrix, 5)
    A[3, 3] = np.inf
    matrix = ss.open_matrix(blocks(A))
    with pytest.raises(ss.InputError, match="infinity"):
        ss.sketch(matrix, 20, threads=1, memory="1MiB")
    with pytest.raises(ss.InputError, match="read already"):
        ss.sketch(matrix, 20)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda A: A[:-1], "300 rows on one pass and 299"),
        (lambda A: np.vstack([A, A]), "300 rows on one pass and more"),
        (lambda A: A[:0], "300 rows on one pass and 0"),
        (lambda A: A[::-1], "same order"),
    ],
)
def test_a_function_must_repeat_its_rows(second, message):
    A = prescribed(300, 20, S)
    passes = iter([A, second(A)])
    with pytest.raises(ss.InputError, match=message):
        ss.svd(lambda: [next(passes)], 5)


def test_a_function_must_return_blocks():
    with pytest.raises(ss.InputError, match="not NoneType"):
        ss.svd(lambda: None, 1)


def test_the_error_of_a_generator_comes_through_and_nothing_is_left(tmp_path):
    def failing():
        yield from long_stream(30, 2000, 40)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ss.svd(failing(), 5, memory="8MiB", out=tmp_path / "result.zarr")
    assert not list(tmp_path.iterdir())


def test_a_one_pass_result_that_misses_tol_says_so():
    s = np.arange(1, 201) ** -0.5
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = ss.svd(blocks(prescribed(400, 200, s)), 5, sketch_size=60)
    assert "Pass a function" in str(caught[0].message)
    assert 1e-2 < relative_error(result.s, s) < result.error.singular_values.max()

"""Bad requests get a clear error before anything is read or written."""

import numpy as np
import pytest
import zarr

import streamsketch as ss

A = np.ones((20, 10))
BAD_CALLS = [
    (A, {"rank": 0}, "rank must be a whole number of at least 1"),
    (A, {"rank": -1}, "rank must be"),
    (A, {"rank": 2.5}, "rank must be"),
    (A, {"rank": 11}, "above the smaller side of a 20 x 10"),
    (A, {}, "either rank"),
    (A, {"rank": 2, "energy": 0.9}, "either rank"),
    (A, {"energy": 90}, "energy is a share"),
    (A, {"energy": "0.9"}, "energy is a share"),
    (A, {"rank": 2, "tol": 0}, "tol must be"),
    (A, {"rank": 2, "tol": None}, "tol must be"),
    (A, {"rank": 2, "passes": 0}, "passes must be"),
    (A, {"rank": 2, "method": "fast"}, "method must be one of"),
    (A, {"rank": 2, "missing": "zero"}, "missing must be"),
    (A, {"rank": 2, "memory": "lots"}, "memory must be"),
    (A, {"rank": 2, "threads": 0}, "threads must be"),
    (A, {"rank": 5, "sketch_size": 3}, "sketch_size 3 is below rank 5"),
    (np.ones((0, 10)), {"rank": 1}, "no rows"),
    (np.array([["a", "b"]]), {"rank": 1}, "text|strings"),
    (np.ones(10), {"rank": 1}, "1-D"),
    ("table.csv", {"rank": 1}, "(?i)csv"),
    ("absent.zarr", {"rank": 1}, "absent.zarr"),
]


@pytest.mark.parametrize(("source", "options", "message"), BAD_CALLS)
def test_bad_input_is_named_and_nothing_is_created(tmp_path, monkeypatch, source, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("1,2\n3,4\n")
    with pytest.raises(ss.InputError, match=message):
        ss.svd(source, out="result.zarr", checkpoint="state", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="memroy"):
        ss.svd(A, 2, memroy="1GiB")


def test_factors_that_cannot_fit_are_refused_with_what_would_do(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(40000, 500000), chunks=(1000, 1000), dtype="float32")
    with pytest.raises(ss.BudgetError, match=r'memory to "\d+MiB".*out=.*No data was read'):
        ss.svd(tmp_path / "a.zarr", 4000, memory="2GB", strict=True)


@pytest.mark.parametrize("function", [ss.svd, ss.pca])
@pytest.mark.parametrize("shape", [(9000, 700), (700, 9000)])
def test_the_memory_that_a_refusal_names_is_enough(function, shape):
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    with pytest.raises(ss.BudgetError) as caught:
        function(X, 50, memory="1MiB")
    named = str(caught.value).split('"')[1]
    assert function(X, 50, memory=named, tol=0.5).error.converged


def test_too_few_passes_are_refused_with_the_least_that_would_do():
    with pytest.raises(ss.BudgetError, match="passes=6"):
        ss.svd(A, 2, method="classic", power_iterations=2, passes=3)

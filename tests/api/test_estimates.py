"""A quick part of the calibration bank."""

import numpy as np
import pytest
from scipy.sparse import diags_array

import streamsketch as ss
from benchmarks import calibration
from tests.matrices import lapack_values, relative_error


def test_estimates_cover_the_true_errors():
    rows = [calibration.run(index, real=False) for index in range(1001, 1141, 2)]
    ratios = np.array([row["estimate"] / row["true"] for row in rows])
    assert not [row for row in rows if row["wrongly converged"]]
    assert all(row["converged"] for row in rows if row["call"] in ("defaults", "sketch"))
    assert np.mean([row["covered"] for row in rows]) >= 0.95
    assert np.median(ratios) < 10


@pytest.mark.parametrize("spike", [1.02, 1.1, 1.5])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_value_that_the_sketch_cannot_see_is_found(spike, dtype):
    s = np.r_[spike, np.ones(7999)]
    for seed in range(3):
        result = ss.svd(diags_array(s, dtype=dtype).tocsr(), 3, seed=seed, threads=1)
        assert relative_error(result.s, s) < 1e-2


@pytest.mark.filterwarnings("ignore::streamsketch.AccuracyWarning")
@pytest.mark.parametrize("decay", [0.8, 0.9])
def test_one_pass_owns_up_to_collisions(decay):
    s = decay ** (np.arange(1, 1501) / 2)
    results = [ss.svd(diags_array(s).tocsr(), 8, passes=1, sketch_size=500, seed=seed) for seed in range(40)]
    covered = [relative_error(result.s, s) <= result.error.singular_values.max() for result in results]
    assert np.mean(covered) >= 0.95


def test_a_flat_spectrum_that_the_basis_mostly_covers():
    """Outside the basis are then the directions that the sketch understates most."""
    for seed in range(12):
        A = np.random.default_rng(seed).standard_normal((5000, 120)) * np.linspace(1, 0.55, 120)
        result = ss.svd(
            A.astype("float32"), 40, sketch_size=540, oversample=56, power_iterations=3, seed=seed
        )
        assert relative_error(result.s, lapack_values(A)) < 1e-2

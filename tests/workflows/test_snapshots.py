import h5py
import numpy as np
import pytest
import scipy.io

import streamsketch as ss
from tests.matrices import prescribed
from tests.workflows.checks import assert_same_modes

SPECTRUM = 0.5 ** np.arange(10)  # the first four hold 99.6% of the energy, and three 98.4%
SNAPSHOTS = prescribed(12, 3 * 20 * 30, SPECTRUM).reshape(12, 3, 20, 30)


def write_hdf5(name, values):
    with h5py.File(name, "w") as file:
        file["fields/u"], file["fields/p"] = values, values[0]


WRITERS = {
    "h5": (write_hdf5, "fields/u"),
    "npy": (np.save, None),
    "mat": (lambda name, values: scipy.io.savemat(name, {"u": values, "dt": 0.1}), None),
}


def assert_decomposes(result):
    U, s, Vt = np.linalg.svd(SNAPSHOTS.reshape(12, -1), full_matrices=False)
    np.testing.assert_allclose(result.s, s[:4])
    assert_same_modes(result.U.T, U.T[:4], 1e-6)
    assert_same_modes(result.Vt, Vt[:4], 1e-6)


@pytest.mark.parametrize("suffix", WRITERS)
def test_one_file_per_step(suffix):
    write, key = WRITERS[suffix]
    for step, values in enumerate(SNAPSHOTS):
        write(f"step{step}.{suffix}", values)
    assert_decomposes(ss.svd(f"step*.{suffix}", energy=0.99, key=key, row_dims=0))


def test_a_solver_that_reuses_its_buffer():
    def solver():
        state = np.empty((1, *SNAPSHOTS.shape[1:]))
        for values in SNAPSHOTS:
            state[0] = values
            yield state

    assert_decomposes(ss.svd(solver(), energy=0.99))
    assert_decomposes(ss.svd(solver, energy=0.99))

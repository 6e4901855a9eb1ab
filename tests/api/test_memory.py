"""Peak resident memory, measured in a new process, against the budget and the plan."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr

import streamsketch as ss
from tests.matrices import orthonormal, relative_error

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MiB = 2**20
SCRIPT = """
import json, sys, warnings
import numpy as np
from numba.core import event
import streamsketch as ss

def resident(field):
    return 1024 * int(open("/proc/self/status").read().split(field)[1].split()[0])

function, path, rank, options = json.loads(sys.argv[1])
warnings.simplefilter("ignore", ss.AccuracyWarning)
bare = resident("VmRSS:")
plan = ss.plan(path, rank, of=function, **options)
for order in "CF":  # loads the libraries and kernels, which the budget does not cover
    getattr(ss, function)(np.eye(40, 30, dtype="f4", order=order), 2, method="sketch")
if "out" in options:
    ss.svd(np.eye(3), 1, out=options["out"] + ".zarr", overwrite=True)
loaded = resident("VmRSS:")
with event.install_recorder("numba:compile") as compilations:
    result = getattr(ss, function)(path, rank, **options)
peak = resident("VmHWM:")
print(json.dumps([peak - bare, peak - loaded, plan.peak_memory, result.factors[1].tolist(), len(compilations.buffer)]))
"""


def measure(function, path, rank, budget, **options):
    """Check the promise and the plan. Return the growth of the process, and the singular values."""
    call = json.dumps([function, str(path), rank, {"memory": budget * MiB, "threads": 2, **options}])
    run = subprocess.run([sys.executable, "-c", SCRIPT, call], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    with_libraries, growth, planned, s, compilations = json.loads(run.stdout)
    assert planned <= budget * MiB
    assert with_libraries < (budget + 200) * MiB
    if compilations:  # the promise allows for the compiler's memory, but the plan does not count it
        return measure(function, path, rank, budget, **options | {"overwrite": True})
    assert growth < planned + 32 * MiB
    return growth, s


def write(path, shape, s, chunks, centred=False, compressors=None):
    rng = np.random.default_rng(0)
    U = (orthonormal(rng, shape[0], len(s), centred=centred) * s).astype("float32")
    A = U @ orthonormal(rng, shape[1], len(s)).T.astype("float32")
    if path.suffix == ".zarr":
        zarr.create_array(path, data=A, chunks=chunks, compressors=compressors)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("A", data=A, chunks=chunks)
    return path


def test_twice_the_rows_need_the_same_memory(tmp_path):
    peaks = []
    for rows in (100000, 200000):
        path = write(tmp_path / f"{rows}.zarr", (rows, 500), [5, 4, 3, 2, 1], (5000, 500))
        growth, s = measure("svd", path, 5, 64)
        assert relative_error(s, [5, 4, 3, 2, 1]) < 1e-4
        peaks.append(growth)
    assert peaks[1] - peaks[0] < 16 * MiB


@pytest.mark.parametrize("method", ["auto", "sketch"])
def test_pca_of_a_very_wide_matrix(tmp_path, method):
    path = write(tmp_path / "a.zarr", (103, 207400), np.arange(10, 0, -1), (10, 207400), centred=True)
    assert relative_error(measure("pca", path, 10, 128, method=method)[1], np.arange(10, 0, -1)) < 1e-4


SLOW_DECAY = np.arange(1, 201) ** -0.5


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("memory") / "a.h5", (8000, 7000), SLOW_DECAY, (1000, 1000), centred=True
    )


@pytest.mark.parametrize(
    ("function", "budget", "options"),
    [
        ("svd", 24, {}),  # no full row or column of chunks fits
        ("svd", 160, {"tol": 1e-4}),
        ("pca", 64, {"scale": False, "missing": "drop"}),
        ("svd", 96, {"method": "sample"}),
        ("svd", 64, {"passes": 1}),
    ],
)
def test_a_matrix_larger_than_the_budget(tiled, function, budget, options):
    _, s = measure(function, tiled, 20, budget, **options)
    assert relative_error(s, SLOW_DECAY) < (0.2 if "passes" in options else 1e-2)


@pytest.mark.parametrize("shape", [(400000, 100), (100, 400000)])
def test_a_factor_larger_than_the_budget_goes_to_disk(tmp_path, shape):
    path = write(tmp_path / "a.h5", shape, SLOW_DECAY[:80], None)
    with pytest.raises(ss.BudgetError, match="out="):
        ss.svd(path, 80, memory="48MiB")
    measure("svd", path, 80, 48, out=str(tmp_path / "result.zarr"))
    U, s, Vt = ss.load(tmp_path / "result.zarr", memory="48MiB")
    with h5py.File(path) as file:
        np.testing.assert_allclose(U[-50:] * s @ Vt[:, -50:], file["A"][-50:, -50:], atol=1e-7)


@pytest.mark.parametrize(("function", "budget"), [("svd", 64), ("pca", 160)])
def test_a_first_pass_that_ends_early(tmp_path, function, budget):
    s = 1 / np.arange(1, 201)
    path = write(tmp_path / "a.zarr", (12000, 4000), s, (200, 4000), centred=True, compressors="auto")
    assert "ends early" in str(ss.plan(path, 20, of=function, memory=budget * MiB))
    assert relative_error(measure(function, path, 20, budget)[1], s) < 1e-2


@pytest.mark.parametrize("chunks", [(300, 100000), (1, 100000)])
def test_a_matrix_that_is_read_into_memory(tmp_path, chunks):
    path = write(tmp_path / "a.zarr", (300, 100000), SLOW_DECAY, chunks, compressors="auto")
    assert "into memory" in str(ss.plan(path, 80, memory="512MiB"))
    assert relative_error(measure("svd", path, 80, 512)[1], SLOW_DECAY) < 1e-2

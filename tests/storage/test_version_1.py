"""Files written in format version 1 must load for ever. Never write those in `version-1/` again."""

import shutil
from pathlib import Path

import numpy as np

import streamsketch as ss

SAVED = Path(__file__).parent / "version-1"
# What they were made from: exact in any arithmetic, and of rank 3.
ROWS, COLUMNS = np.arange(24)[:, None], np.arange(8)
A = 1.0 + (ROWS % 5) * (COLUMNS % 3) + (ROWS**2 % 7) * (COLUMNS % 4)


def test_a_pca_with_labels_and_preprocessing():
    """From ``pca(open_matrix(field).log1p().select(columns=slice(1, None)), 2, scale=True)``."""
    result = ss.load(SAVED / "pca.h5")
    X = np.log1p(A)[:, 1:]
    U, s, Vt = np.linalg.svd((X - X.mean(axis=0)) / X.std(axis=0, ddof=1), full_matrices=False)
    signs = np.sign(Vt[[0, 1], np.abs(Vt[:2]).argmax(axis=1)])
    np.testing.assert_allclose(result.singular_values, s[:2])
    np.testing.assert_allclose(result.explained_variance_ratio, s[:2] ** 2 / (s @ s))
    np.testing.assert_allclose(result.components, Vt[:2] * signs[:, None], atol=1e-12)
    for scores in (result.scores, result.transform(A)):
        np.testing.assert_allclose(scores, U[:, :2] * s[:2] * signs, atol=1e-12)
    labelled = result.to_xarray()
    assert labelled.station.values.tolist() == list("bcdefgh")
    assert labelled.time.values[-1] == np.datetime64("2020-01-24")
    assert (result.report.method, result.error.converged) == ("exact", True)


def test_a_sketch_goes_on_with_the_same_random_matrices():
    """From ``Sketch(8, 7, samples=3, seed=1).update(A[:16])``."""
    loaded = ss.load(SAVED / "sketch.zarr").update(A[16:])
    U, s, Vt = loaded.svd(3)
    np.testing.assert_allclose(s, np.linalg.svd(A, compute_uv=False)[:3])
    np.testing.assert_allclose(U * s @ Vt, A)
    fresh = ss.Sketch(8, 7, samples=3, seed=1).update(A)
    np.testing.assert_array_equal(loaded.sample.indices, fresh.sample.indices)
    np.testing.assert_array_equal(loaded.sample.rows, A[fresh.sample.indices])


def test_a_checkpoint_resumes(tmp_path):
    """From the same call, when the planner chose other widths."""
    rows = np.arange(1200)[:, None]
    tall = 1.0 + (rows % 5) * (COLUMNS % 3) + (rows**2 % 7) * (COLUMNS % 4)
    folder = shutil.copytree(SAVED / "checkpoint", tmp_path / "state")
    result = ss.svd(tall, 2, method="sketch", checkpoint=folder)
    assert result.report.bytes_read == tall.nbytes  # the second pass now measures more
    np.testing.assert_allclose(result.s, np.linalg.svd(tall, compute_uv=False)[:2])

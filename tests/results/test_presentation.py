"""What users see of a result: its summary, and factors that stay on disk."""

import numpy as np
import pytest

import streamsketch as ss
from tests.matrices import prescribed

A = prescribed(60, 40, np.arange(8.0, 0, -1))
MAKERS = {
    "SVD of rank 8 of a 60 x 40 matrix": lambda: ss.svd(A, 8),
    "PCA of rank 2 of a 60 x 40 matrix": lambda: ss.pca(A, 2),
    "Nyström approximation of rank 3 of a 60 x 60 matrix": lambda: ss.nystrom(A @ A.T, 3),
    "Sample of 7 rows of 40 columns": lambda: ss.sample_rows(A, 7),
    "Sketch of a 60 x 40 matrix": lambda: ss.sketch(A, 20),
    "Sketch of a 0 x 40 matrix": lambda: ss.Sketch(40, 20),
}


@pytest.mark.parametrize("title", MAKERS)
def test_a_summary_is_short_and_survives_saving(tmp_path, title):
    result = MAKERS[title]()
    lines = repr(result).splitlines()
    assert lines[0] == title
    assert len(lines) <= 5
    assert title in result._repr_html_()
    result.save(tmp_path / "result.h5")
    assert repr(ss.load(tmp_path / "result.h5")) == repr(result)


def test_a_summary_says_what_went_wrong():
    holed = np.where(np.arange(200) == 3, np.nan, prescribed(300, 200, np.arange(1, 201) ** -0.5))
    with pytest.warns(ss.AccuracyWarning):
        text = repr(ss.svd(holed, 5, passes=1, sketch_size=30))
    assert "NOT converged" in text
    assert "masked columns  1," in text


def test_a_name_stays_text_in_a_page_and_at_a_terminal(tmp_path):
    path = tmp_path / "<b onclick=x>&\x1b[2J.h5"
    ss.svd(A, 8, out=path)
    result = ss.load(path, memory="1KiB")
    assert "&lt;b onclick=x&gt;&amp;" in result._repr_html_()
    assert "<b onclick" not in result._repr_html_()
    assert "\\x1b[2J" in repr(result)
    assert "\x1b" not in repr(result) + repr(result.U)


@pytest.mark.parametrize("name", ["svd.zarr", "svd.h5"])
def test_factors_on_disk_slice_as_arrays_do(tmp_path, name):
    result = ss.svd(A, 8, out=tmp_path / name)
    U, _, Vt = ss.load(tmp_path / name, memory="1KiB")
    indices = np.s_[
        3, -1, 2:7, ::-3, 5:5, [4, 1, 1], ..., (1, 2), (..., 1), (slice(None), [3, 0]), (2, slice(1, 4))
    ]
    for stored, expected in [(U, result.U), (Vt, result.Vt), (Vt.T, result.Vt.T)]:
        assert (stored.in_memory, stored.shape, len(stored)) == (False, expected.shape, len(expected))
        np.testing.assert_array_equal(np.asarray(stored), expected, strict=True)
        for index in [*indices, expected[:, 0] > 0, ([1, 5], [2, 0])]:
            np.testing.assert_array_equal(stored[index], expected[index], strict=True, err_msg=str(index))

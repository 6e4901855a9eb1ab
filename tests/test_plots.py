import io

import numpy as np
import pytest
import xarray as xr

import streamsketch as ss
from tests.matrices import prescribed
from tests.sources.fields import field

S = np.array([8.0, 4, 2, 1])


def panels(result):
    figure = result.plot()
    return {axes.get_title(): axes for axes in figure.axes}


def first_component(result):
    return next(axes for title, axes in panels(result).items() if title.startswith("Component 1"))


def test_spectrum_errors_shares_scores_and_components():
    result = ss.pca(prescribed(300, 20, S, centred=True), 3)
    drawn = panels(result)
    np.testing.assert_allclose(drawn["Singular values"].lines[0].get_ydata().astype(float), S[:3])
    np.testing.assert_allclose(
        drawn["Estimated relative error"].lines[0].get_ydata(), result.error.singular_values
    )
    np.testing.assert_allclose(drawn["Cumulative variance"].lines[0].get_ydata(), np.array([64, 80, 84]) / 85)
    np.testing.assert_allclose(drawn["Scores"].collections[0].get_offsets(), result.scores[:, :2])
    np.testing.assert_allclose(drawn["Component 2 (18.8%)"].lines[-1].get_ydata(), result.components[1])


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("time", "lon", "lat")])
def test_a_field_is_a_map_with_north_up_and_land_masked(dims):
    axes = first_component(ss.pca(field().transpose(*dims), 2))
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_ylim()) == ("lon", "lat", (-75, 75))
    land = axes.collections[0].get_array().mask
    assert land[:2, :2].all()
    assert land.sum() == 4


def test_an_image_has_its_first_row_on_top_and_shows_its_strongest_channel():
    images = np.zeros((5, 3, 8, 9))
    images[:, 2] = np.arange(72).reshape(8, 9)
    axes = first_component(ss.svd(images, 1))
    assert axes.yaxis_inverted()
    assert "index 2 of axis 1" in axes.get_title()
    np.testing.assert_allclose(
        axes.collections[0].get_array(), images[0, 2] / np.linalg.norm(images[0]), atol=1e-12
    )


def test_long_factors_on_disk_are_thinned_and_keep_their_peaks(tmp_path):
    A = prescribed(12001, 6, S)
    A[7777] *= 300
    for name, matrix in {"tall.zarr": A, "wide.zarr": A.T}.items():
        ss.svd(matrix, 2, out=tmp_path / name)
    tall, wide = (ss.load(tmp_path / name, memory=1000) for name in ("tall.zarr", "wide.zarr"))
    assert not isinstance(tall.U, np.ndarray)
    assert len(panels(tall)["Scores, 1 row in 3"].collections[0].get_offsets()) == 4001
    assert first_component(wide).lines[-1].get_ydata().max() == wide.Vt[0].max()


def test_complex_input_without_u():
    drawn = panels(ss.svd(prescribed(30, 20, S, dtype="complex128"), 2, compute_u=False))
    assert "Component 1 (75.3%), real part" in drawn
    assert not any(title.startswith("Scores") for title in drawn)


def test_nystrom_shows_eigenvalues_and_the_trace():
    A = prescribed(40, 40, S)
    drawn = panels(ss.nystrom(A @ A.T, 2))
    np.testing.assert_allclose(drawn["Cumulative trace"].lines[0].get_ydata(), np.array([64, 80]) / 85)
    assert "Eigenvalues" in drawn


@pytest.mark.parametrize("shape", [(6, 5), (6, 3, 4), (6, 2, 3, 4)])
def test_names_stay_text(shape):
    dims = [f"$\\frac{{{axis}$" for axis in range(len(shape))]  # mathtext would refuse these
    figure = ss.svd(xr.DataArray(np.ones(shape), dims=dims), 1).plot()
    figure.savefig(io.BytesIO(), dpi=20)
    assert dims[-1] in [axes.get_xlabel() for axes in figure.axes]


def test_a_zero_matrix_is_shown_in_a_notebook():
    assert ss.svd(np.zeros((3, 1)), 1).plot()._repr_png_().startswith(b"\x89PNG")

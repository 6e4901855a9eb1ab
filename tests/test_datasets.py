import gzip

import h5py
import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from datasets import fashion_mnist, polydecay
from datasets.writing import write
from streamsketch import InputError
from streamsketch.sources.synthetic import KnownSpectrum


def run(script, *arguments):
    return CliRunner().invoke(script.main, [str(argument) for argument in arguments])


def read(path):
    if path.suffix == ".zarr":
        return zarr.open_array(path)[:]
    with h5py.File(path) as file:
        return file["X"][:]


@pytest.mark.parametrize("shape", [(300, 200), (97, 1501), (64, 64), (1, 5), (5, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_the_spectrum_is_the_one_prescribed(shape, seed):
    s = np.sort(np.random.default_rng(seed).random(min(shape)))[::-1]
    matrix = KnownSpectrum(shape, s, np.float64, seed)
    np.testing.assert_allclose(np.linalg.svd(matrix[:], compute_uv=False), s, atol=1e-13)
    np.testing.assert_allclose(np.vstack([matrix[:3], matrix[3:]]), matrix[:], atol=1e-15)


def test_the_singular_vectors_are_dense_and_incoherent():
    U, _, Vt = np.linalg.svd(KnownSpectrum((600, 400), 1 / np.arange(1, 401))[:], full_matrices=False)
    for vectors in (U[:, :20], Vt[:20].T):
        leverage = (vectors**2).sum(axis=1)
        assert leverage.max() < 3 * leverage.mean()


def test_a_spectrum_of_another_length_is_refused():
    with pytest.raises(InputError, match="short side"):
        KnownSpectrum((5, 4), [1, 2])


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_polydecay_is_written_once(tmp_path, name):
    arguments = (tmp_path / name, "--rows=90", "--columns=40", "--chunk-rows=25")
    assert run(polydecay, *arguments).exit_code == 0
    s = np.linalg.svd(read(tmp_path / name).astype(np.float64), compute_uv=False)
    np.testing.assert_allclose(s, 1 / np.arange(1, 41), rtol=1e-5)
    assert "exists" in run(polydecay, *arguments).output


def test_fashion_mnist_comes_from_a_named_folder(tmp_path):
    arguments = (tmp_path / "images.h5", "--folder", tmp_path)
    assert "apt install" in run(fashion_mnist, *arguments).output
    images = np.random.default_rng(0).integers(256, size=(2, 3, 784), dtype=np.uint8)
    for name, part in zip(fashion_mnist.FILES, images, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(bytes(16) + part.tobytes()))
    assert run(fashion_mnist, *arguments).exit_code == 0
    np.testing.assert_array_equal(read(tmp_path / "images.h5"), images.reshape(6, 784))


def test_a_failed_write_leaves_nothing(tmp_path):
    class Failing(KnownSpectrum):
        def __getitem__(self, rows):
            raise OSError("no space")

    with pytest.raises(OSError, match="no space"):
        write(Failing((4, 1), [1]), tmp_path / "a.zarr")
    assert not list(tmp_path.iterdir())

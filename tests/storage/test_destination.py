"""An output appears whole or not at all, and replaces only a result, when asked."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import streamsketch as ss
from streamsketch.storage import destination
from tests.matrices import prescribed

A = prescribed(60, 12, [3.0, 2, 1])
NAMES = ["r.zarr", "r.h5"]


def unread():
    raise AssertionError("the data was read")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name", [*NAMES, "R.ZARR", "r.H5", "r.hdf5", "r.zarr/", "a::b [1]*é.zarr", "a?=b%20.h5"]
)
def test_out_is_all_that_appears(tmp_path, name):
    for scale in (1, 2):
        ss.svd(scale * A, 3, out=f"{tmp_path}/{name}", overwrite=True)
    assert os.listdir(tmp_path) == [name.rstrip("/")]
    assert (tmp_path / name).is_dir() == ("zarr" in name.lower())
    np.testing.assert_allclose(ss.load(tmp_path / name).s, [6, 4, 2])


@pytest.mark.parametrize("name", NAMES)
def test_an_existing_result_is_refused_before_any_reading(tmp_path, name):
    result = ss.svd(A, 3, out=tmp_path / name)
    before = contents(tmp_path)
    for call in (lambda: ss.svd(unread, 2, out=tmp_path / name), lambda: result.save(tmp_path / name)):
        with pytest.raises(ss.InputError, match="overwrite=True"):
            call()
    assert contents(tmp_path) == before


def test_nothing_but_a_result_is_ever_replaced(tmp_path):
    zarr.create_array(tmp_path / "array.zarr", data=A)
    zarr.open_group(tmp_path / "group.zarr").create_array("U", data=A)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["U"] = A
    (tmp_path / "notes.h5").write_text("notes")
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr/thesis.tex").write_text("a thesis")
    before = contents(tmp_path)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ss.InputError, match="never replaced"):
            ss.svd(unread, 2, out=path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", NAMES)
def test_the_input_is_never_replaced_under_any_name(tmp_path, name):
    ss.svd(A, 3, out=(path := tmp_path / name))  # a result, so only its being the input protects it
    (link := tmp_path / f"link{path.suffix}").symlink_to(path)
    before = contents(tmp_path)
    opened = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    pairs = [(path, path), (path, link), (link, path), (path, tmp_path / f"../{tmp_path.name}/{name}")]
    pairs += [(path, path / "inner.zarr")] * path.is_dir()
    for source, out in [*((ss.open_matrix(source, "U"), out) for source, out in pairs), (opened["U"], path)]:
        with pytest.raises(ss.InputError, match="the input"):
            ss.svd(source, 2, out=out, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", NAMES)
def test_a_link_leads_the_output_elsewhere_and_stays(tmp_path, name):
    (tmp_path / "disk").mkdir()
    (tmp_path / name).symlink_to(tmp_path / "disk" / name)
    for _ in range(2):
        ss.svd(A, 3, out=tmp_path / name, overwrite=True)
    assert (tmp_path / name).is_symlink()
    np.testing.assert_allclose(ss.load(tmp_path / "disk" / name).s, [3, 2, 1])


@pytest.mark.parametrize(
    ("out", "message"), [("r.npz", r"\.zarr"), ("r", r"\.zarr"), ("no/r.zarr", "folder")]
)
def test_an_unusable_path_is_refused_before_any_reading(tmp_path, out, message):
    with pytest.raises(ss.InputError, match=message):
        ss.svd(unread, 2, out=tmp_path / out)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("moment", ["flush", "rename"])
def test_ctrl_c_while_saving_leaves_the_earlier_result(tmp_path, monkeypatch, name, moment):
    def interrupt(path, target=None):
        if path.name.startswith("result."):
            raise KeyboardInterrupt
        return target and os.replace(path, target)

    ss.svd(A, 3, out=tmp_path / name)
    before = contents(tmp_path)
    monkeypatch.setattr(*((destination, "flush") if moment == "flush" else (Path, "replace")), interrupt)
    with pytest.raises(KeyboardInterrupt):
        ss.svd(2 * A, 3, out=tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
    assert os.listdir(tmp_path) == [name]


def test_a_file_that_appears_during_the_run_is_not_replaced(tmp_path):
    def blocks():
        yield A
        (tmp_path / "r.h5").write_text("notes")

    with pytest.raises(ss.InputError, match="never replaced"):
        ss.svd(blocks, 3, out=tmp_path / "r.h5", overwrite=True)
    assert contents(tmp_path) == {tmp_path / "r.h5": b"notes"}

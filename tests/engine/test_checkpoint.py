"""The same call resumes; any other is refused."""

import os
import shutil
import time

import h5py
import numpy as np
import pytest

import streamsketch as ss
from streamsketch.accumulators.rows import Product
from streamsketch.engine import checkpoint as checkpoint_module
from streamsketch.engine.session import Session
from tests.engine.watched import Crash, Watch, assert_same, decaying, stored

pytestmark = pytest.mark.usefixtures("small_blocks")

SVD = ("U", "s", "Vt")
PCA = ("scores", "singular_values", "components", "mean")
BLOCKS = 12


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, points = tmp_path_factory.mktemp("files"), decaying(240, 30)
    noisy = np.random.default_rng(0).standard_normal((600, 120)) / np.arange(1, 121) ** 0.5
    return {
        "tall": stored(folder / "tall.zarr", decaying(600, 120) + 0.01, (50, 120)),
        "tiled": stored(folder / "tiled.zarr", decaying(120, 600, "complex128") + 0.01, (40, 150)),
        "noisy": stored(folder / "noisy.zarr", noisy, (50, 120)),
        "psd": stored(folder / "psd.zarr", points @ points.T, (20, 240)),
        "long": stored(folder / "long.zarr", decaying(48_000, 24, "float32"), (4000, 24)),
    }


def sketched_svd(matrix, **options):
    return ss.sketch(matrix, 60, samples=10, **options).svd(5, tol=10.0)


CALLS = {
    "svd": ("tall", lambda A, **o: ss.svd(A, 5, method="sketch", **o), SVD),
    "svd, many passes": ("noisy", lambda A, **o: ss.svd(A, 5, method="sketch", tol=1e-6, **o), SVD),
    "svd, exact": ("tall", lambda A, **o: ss.svd(A, 5, method="exact", **o), SVD),
    "svd, sample": ("tall", lambda A, **o: ss.svd(A, 5, method="sample", **o), SVD),
    "pca": ("tall", lambda A, **o: ss.pca(A, 5, method="sketch", scale=True, **o), PCA),
    "pca, tiles": ("tiled", lambda A, **o: ss.pca(A, 5, method="classic", **o), PCA),
    "nystrom": ("psd", lambda A, **o: ss.nystrom(A, 5, **o), ("eigenvalues", "eigenvectors")),
    "sketch": ("tall", sketched_svd, SVD),
    "sample_rows": ("tall", lambda A, **o: ss.sample_rows(A, 9, **o), ("indices", "rows")),
}


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    """The options of a place to run that takes two blocks at a time."""
    if request.param == "threads":
        return {"threads": 2}
    return {"client": request.getfixturevalue("client"), "threads": 1}


@pytest.mark.parametrize("name", CALLS)
def test_a_run_that_fails_in_every_pass_ends_with_the_same_answer(files, tmp_path, where, name):
    file, call, names = CALLS[name]
    whole, watch = Watch(tmp_path / "whole"), Watch(tmp_path / "log")
    expected = call(whole.matrix(files[file]))
    options = {"checkpoint": tmp_path / "state", "checkpoint_interval": 0, **where}
    failures = range(BLOCKS - 3, min(whole.reads, 3 * BLOCKS), BLOCKS)
    for at in failures:
        with pytest.raises(Crash):
            call(watch.matrix(files[file], at), **options)
    options["checkpoint_interval"] = 60
    assert_same(call(watch.matrix(files[file]), **options), expected, names, atol=1e-7)
    reads = watch.reads
    assert whole.reads < reads <= whole.reads + 2 * len(failures)
    assert_same(call(watch.matrix(files[file]), **options), expected, names, atol=1e-7)
    assert watch.reads == reads


@pytest.mark.parametrize("function", [ss.svd, ss.pca, ss.sketch])
def test_factors_on_disk_resume(files, tmp_path, where, function):
    def call(matrix, name, **options):
        more = {} if function is ss.sketch else {"method": "exact"}
        result = function(matrix, 20, memory="6MiB", out=tmp_path / name, **more, **options)
        return np.asarray(result.record().arrays["AS"][:, :] if function is ss.sketch else result.factors[0])

    whole, watch = Watch(tmp_path / "whole"), Watch(tmp_path / "log")
    expected = call(whole.matrix(files["long"]), "expected.zarr")
    options = {"checkpoint": tmp_path / "state", "checkpoint_interval": 0, **where}
    with pytest.raises(Crash):
        call(watch.matrix(files["long"], whole.reads - 3), "found.zarr", **options)
    assert list((tmp_path / "state").glob("panel-*/*"))
    np.testing.assert_allclose(
        call(watch.matrix(files["long"]), "found.zarr", **options), expected, atol=1e-4
    )
    assert watch.reads <= whole.reads + 2


def test_a_run_resumes_on_other_threads_or_on_a_cluster(client, files, tmp_path):
    watch, options = Watch(tmp_path / "log"), {"checkpoint": tmp_path / "state", "checkpoint_interval": 0}
    for at, place in ((5, {"threads": 1}), (11, {"client": client}), (20, {"threads": 3})):
        with pytest.raises(Crash):
            ss.pca(watch.matrix(files["tall"], at), 5, method="sketch", **options, **place)
    found = ss.pca(watch.matrix(files["tall"]), 5, method="sketch", client=client, **options)
    assert_same(found, ss.pca(files["tall"], 5, method="sketch"), PCA)
    assert watch.reads <= BLOCKS * found.report.passes + 6


def test_a_run_resumes_in_any_budget_that_its_plan_fits(tmp_path):
    file, watch = stored(tmp_path / "a.zarr", decaying(1500, 800), (125, 800)), Watch(tmp_path / "log")
    assert (
        ss.plan(file, 5, method="sketch", memory="6MiB").settings
        != ss.plan(file, 5, method="sketch").settings
    )
    options = {"method": "sketch", "checkpoint": tmp_path / "state", "checkpoint_interval": 0, "threads": 1}
    with pytest.raises(Crash):
        ss.svd(watch.matrix(file, 8), 5, memory="6MiB", **options)
    with pytest.raises(ss.InputError, match="sketch_size was"):
        ss.svd(watch.matrix(file), 5, memory="3MiB", **options)
    assert_same(ss.svd(watch.matrix(file), 5, **options), ss.svd(file, 5, method="sketch", memory="6MiB"))
    assert watch.reads == 2 * BLOCKS + 1


def test_state_is_stored_as_often_as_the_interval_says(files, tmp_path, monkeypatch):
    watch, options = Watch(tmp_path / "log"), {"checkpoint": tmp_path / "state", "threads": 1}
    monkeypatch.setattr(time, "monotonic", lambda: float(watch.reads))  # a block takes a second
    monkeypatch.setattr("streamsketch.engine.scan.ASSUMED_RATE", 24_000)
    with pytest.raises(Crash):
        ss.sample_rows(watch.matrix(files["tall"], 11), 5, checkpoint_interval=3, **options)
    ss.sample_rows(watch.matrix(files["tall"]), 5, **options)
    assert watch.reads <= BLOCKS + 3


def test_a_large_step_is_on_disk_when_the_call_ends(files, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_module, "SLOW_TO_FLUSH", 0)
    watch = Watch(tmp_path / "log")
    for _ in range(2):
        ss.svd(watch.matrix(files["tall"]), 5, checkpoint=tmp_path / "state")
        assert watch.reads == 2 * BLOCKS
        assert not list((tmp_path / "state").glob("*partial*"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rank": 4}, "rank was 5, and is now 4"),
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"tol": 0.1}, "tol was 0.01, and is now 0.1"),
        ({"sketch_size": 50}, "sketch_size was"),
        ({"scale": True}, "scale was False"),
        ({"groups": np.arange(600) % 2}, "the groups changed"),
    ],
)
def test_other_settings_are_refused_by_name(files, tmp_path, change, named):
    options = {"rank": 5, "method": "sketch", "checkpoint": tmp_path}
    ss.pca(files["tall"], **options)
    with pytest.raises(ss.InputError, match=f"from another call: .*{named}"):
        ss.pca(files["tall"], **options | change)


def test_other_data_preprocessing_or_function_is_refused(tmp_path):
    path, folder = stored(tmp_path / "a.zarr", decaying(200, 20), (50, 20)), tmp_path / "state"
    ss.svd(path, 3, checkpoint=folder)
    with pytest.raises(ss.InputError, match="the preprocessing changed"):
        ss.svd(ss.open_matrix(path).weight(columns=np.arange(20)), 3, checkpoint=folder)
    with pytest.raises(ss.InputError, match="another function"):
        ss.sketch(path, 10, checkpoint=folder)
    stored(path, decaying(200, 20, seed=1), (50, 20))
    with pytest.raises(ss.InputError, match="the data changed"):
        ss.svd(path, 3, checkpoint=folder)


def test_the_operands_of_a_pass_must_match_too(files, tmp_path):
    def multiply(V):
        with Session(files["tall"], {"checkpoint": tmp_path}) as session:
            session.scan(session.matrix, Product(V, None, gram=True))

    for _ in range(2):
        multiply(np.eye(120, 3))
    with pytest.raises(ss.InputError, match="from another call"):
        multiply(np.eye(120, 3, -1))


def test_one_model_never_gets_what_another_stored(files, tmp_path):
    first, second = (ss.svd(decaying(50, 120, seed=seed), 3) for seed in (1, 2))
    for _ in range(2):
        scores = first.transform(files["tall"], checkpoint=tmp_path / "a")
        np.testing.assert_allclose(scores, first.transform(files["tall"]))
    with pytest.raises(ss.InputError, match="the model changed"):
        second.transform(files["tall"], checkpoint=tmp_path / "a")


@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_source_that_changes_during_a_run_is_an_error(tmp_path, checkpointed):
    path = stored(tmp_path / "a.zarr", decaying(600, 20), (50, 20))
    chunk, aside = tmp_path / "a.zarr/c/11/0", tmp_path / "aside"
    expected, watch = ss.svd(path, 3), Watch(tmp_path / "log")
    options = {"checkpoint": tmp_path / "state", "checkpoint_interval": 0} if checkpointed else {}
    with pytest.raises(ss.InputError, match="changed while"):
        ss.svd(watch.matrix(path, 2, lambda: chunk.rename(aside)), 3, out=tmp_path / "out.zarr", **options)
    assert not (tmp_path / "out.zarr").exists()
    aside.rename(chunk)
    assert_same(ss.svd(watch.matrix(path), 3, **options), expected)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_value(path):
    with h5py.File(path) as file:
        offset = file["1/Z"].id.get_offset()
    content = bytearray(path.read_bytes())
    content[offset + 100] ^= 1
    path.write_bytes(content)


def alter_the_progress(path):
    path.write_bytes(path.read_bytes().replace(b'"done": 12', b'"done": 10'))


@pytest.mark.parametrize(
    "damage", [cut_short, flip_a_value, alter_the_progress, lambda path: path.write_text("")]
)
def test_a_damaged_checkpoint_is_named_and_the_result_stays_whole(files, tmp_path, damage):
    options = {
        "method": "sketch",
        "checkpoint": tmp_path / "state",
        "out": tmp_path / "r.zarr",
        "overwrite": True,
    }
    expected = ss.svd(files["tall"], 5, **options)
    damage(step := tmp_path / "state/streamsketch-step-001.h5")
    with pytest.raises(ss.InputError, match=f"{step} is damaged.*Delete"):
        ss.svd(files["tall"], 5, **options)
    assert_same(ss.load(tmp_path / "r.zarr"), expected, atol=0)
    step.unlink()
    assert_same(ss.svd(files["tall"], 5, **options), expected)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit, os.remove])
def test_a_damaged_factor_in_a_checkpoint_is_named(files, tmp_path, damage):
    options = {
        "memory": "6MiB",
        "checkpoint": tmp_path / "state",
        "out": tmp_path / "r.zarr",
        "overwrite": True,
    }
    ss.svd(files["long"], 20, method="exact", **options)
    damage(next((tmp_path / "state").glob("panel-*/*")))
    with pytest.raises(ss.InputError, match="is damaged: its part panel-"):
        ss.svd(files["long"], 20, method="exact", **options)


def test_two_runs_cannot_share_a_checkpoint(files, tmp_path):
    def run_again():
        ss.svd(files["tall"], 5, checkpoint=tmp_path / "state")

    with pytest.raises(ss.InputError, match="Another run is using"):
        ss.svd(Watch(tmp_path / "log").matrix(files["tall"], 1, run_again), 5, checkpoint=tmp_path / "state")


def test_other_files_in_the_folder_are_left_alone(files, tmp_path):
    (tmp_path / "step-001.h5").write_text("a simulation")
    ss.svd(files["tall"], 5, checkpoint=tmp_path)
    assert (tmp_path / "step-001.h5").read_text() == "a simulation"


def test_a_checkpoint_can_be_moved(files, tmp_path):
    watch = Watch(tmp_path / "log")
    options = {"memory": "6MiB", "method": "exact", "out": tmp_path / "r.zarr", "overwrite": True}
    expected = np.asarray(ss.svd(watch.matrix(files["long"]), 20, checkpoint=tmp_path / "here", **options).U)
    reads = watch.reads
    shutil.move(tmp_path / "here", tmp_path / "there")
    found = ss.svd(watch.matrix(files["long"]), 20, checkpoint=tmp_path / "there", **options)
    shutil.rmtree(tmp_path / "there")
    np.testing.assert_allclose(found.U[:], expected, atol=1e-6)
    assert watch.reads == reads


def test_unusable_arguments_are_refused(files, tmp_path):
    (tmp_path / "file").touch()
    for options, message in [
        ({"checkpoint": True}, "must be a folder"),
        ({"checkpoint": "memory://state"}, "must be a folder"),
        ({"checkpoint": tmp_path / "file"}, "it is a file"),
        ({"checkpoint": f"{files['tall']}/state"}, "inside the input"),
        ({"checkpoint": tmp_path, "checkpoint_interval": "1h"}, "number of seconds"),
    ]:
        with pytest.raises(ss.InputError, match=message):
            ss.svd(files["tall"], 5, **options)

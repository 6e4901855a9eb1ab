import itertools
import json
import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import s3fs
import zarr
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import streamsketch as ss
from streamsketch.cli import demo
from tests.matrices import lapack_values


@pytest.mark.parametrize("out", ["r.zarr", "r.h5"])
def test_svd_saves_what_it_prints(shell, A, out):
    facts = shell.json(f"svd a.npy --rank 3 --out {out}")
    assert_allclose(facts["singular_values"], [5, 4, 3])
    assert facts["singular_values"] == ss.load(out).s.tolist()
    assert facts["error"]["converged"]
    assert (facts["report"]["passes"], facts["out"]) == (2, out)


def test_options_reach_the_library(shell, A):
    np.save("noise.npy", noise := np.random.default_rng(0).standard_normal((90, 80)))
    options = {"method": "sketch", "seed": 7, "tol": 0.9, "threads": 1, "sketch_size": 30, "oversample": 4}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    facts = shell.json(f"svd noise.npy -k 2 {flags}")
    assert_allclose(facts["singular_values"], ss.svd(noise, 2, **options).s, rtol=1e-12)
    assert len(shell.json("svd a.npy --energy 0.9")["singular_values"]) == 3
    assert shell.json("svd a.npy -k 2 --no-u")["report"]["passes"] == 1


def test_the_summary_names_the_key_the_absent_chunks_and_the_output(shell):
    zarr.open_group("g.zarr").create_array("deep/b", shape=(8, 4), dtype="f8", chunks=(2, 4))[:2] = 1
    text = shell.text("svd g.zarr -k 1 -o r.zarr")
    for fact in (
        "g.zarr[deep/b]",
        "exact, 2 passes",
        "peak memory",
        "converged",
        "absent chunks  3",
        "r.zarr",
    ):
        assert fact in text
    assert "--strict" in shell.refusal("svd g.zarr -k 1 --strict")


@pytest.mark.parametrize("command", ["svd", "pca --scale", "nystrom --kernel rbf"])
def test_plan_writes_nothing(shell, A, command):
    assert shell.json(f"{command} a.npy -k 3 --plan --out r.zarr")["peak_memory"] > 0
    assert shell.text(f"{command} a.npy -k 3 --plan").startswith("Plan for rank 3")
    assert os.listdir() == ["a.npy"]


def test_a_checkpoint_belongs_to_one_command(shell, A, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("streamsketch.api.decompositions.deliver", interrupt)
        assert shell.run("svd a.npy -k 2 --checkpoint saved").status == 130
    assert "seed" in shell.refusal("svd a.npy -k 2 --checkpoint saved --seed 1")
    assert_allclose(shell.json("svd a.npy -k 2 --checkpoint saved")["singular_values"], [5, 4])


def test_nystrom_of_a_matrix_and_of_a_kernel(shell, A):
    np.save("psd.npy", A @ A.T)
    assert_allclose(shell.json("nystrom psd.npy -k 2")["eigenvalues"], [25, 16])
    facts = shell.json("nystrom a.npy -k 3 --kernel rbf --gamma 0.2")
    assert_allclose(facts["singular_values"], lapack_values(rbf_kernel(A, gamma=0.2))[:3], rtol=1e-2)


def test_transform_reconstruct_and_plot(shell, A):
    shell.text("pca a.npy -k 5 --whiten -o m.zarr")
    assert "60 x 5" in shell.text("transform m.zarr a.npy -o t.zarr")
    assert_allclose(ss.load("t.zarr"), ss.load("m.zarr").scores, atol=1e-9)
    assert_allclose(ss.load("t.zarr").std(axis=0, ddof=1), 1)
    assert shell.json("reconstruct m.zarr --rows 10:20 -o back.h5")["shape"] == [10, 40]
    assert_allclose(ss.load("back.h5"), A[10:20], atol=1e-12)
    shell.text("plot m.zarr -o m.png")
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in shell.refusal("plot m.zarr -o m.png")
    assert "plain array" in shell.refusal("plot t.zarr -o t.png")


def test_sample_and_norms(shell, A):
    facts = shell.json("sample a.npy --count 7 --seed 3 -o s.zarr")
    assert_allclose(ss.load("s.zarr").rows, A[facts["indices"]])
    assert_allclose(facts["probabilities"], (A[facts["indices"]] ** 2).sum(axis=1) / 55)
    assert_allclose(shell.json("norm a.npy")["value"], 5)
    assert shell.json("norm a.npy --sample 30")["standard_error"] > 0
    cut = shell.json("norm a.npy --cut --rows :6")
    assert_allclose(cut["value"], abs(A[np.ix_(cut["rows"], cut["columns"])].sum()))
    assert "Cut norm" in shell.text("norm a.npy --cut --rows :6")
    assert "7 rows" in shell.text("sample a.npy -n 7")


def test_max_cut(shell):
    W = np.triu(np.random.default_rng(0).random((8, 8)), 1)
    np.save("w.npy", W := W + W.T)
    best = max(W[np.ix_(x, ~x)].sum() for x in map(np.array, itertools.product([False, True], repeat=8)))
    facts = shell.json("max-cut w.npy")
    side = np.array(facts["assignment"])
    assert_allclose([facts["value"], W[np.ix_(side, ~side)].sum()], best)
    assert f"{best:.3f}"[:-1] in shell.text("max-cut w.npy")


def test_info_of_files_stacks_and_results(shell, A):
    with h5py.File("two.h5", "w") as file:
        file["a"] = A
        file.create_dataset("g/b", (9, 4, 3), "i2", chunks=(3, 4, 3))
    text = shell.text("info two.h5")
    assert "--key" in text
    assert " ".join(text.splitlines()[-1].split()) == "g/b 9 x 4 x 3 int16 3 x 4 x 3 216 bytes"
    assert [array["key"] for array in shell.json("info two.h5")["arrays"]] == ["a", "g/b"]
    assert shell.json("info two.h5 --key g/b --row-dims 2")["matrix"]["shape"] == [36, 3]
    assert "120 x 40" in shell.text("info a.npy a.npy")
    shell.text("svd a.npy -k 2 -o r.h5")
    assert shell.text("info r.h5").startswith("SVD of rank 2")
    assert [array["key"] for array in shell.json("info r.h5")["arrays"]] == ["U", "Vt", "s"]


def test_info_does_not_pass_a_damaged_result_off_as_data(shell, A):
    shell.text("svd a.npy -k 2 -o r.zarr")
    next(path for path in Path("r.zarr/s").rglob("0") if path.is_file()).unlink()
    assert "damaged" in shell.refusal("info r.zarr")


def test_demo_meets_its_estimate_and_cleans_up(shell, monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "SHAPE", (1500, 600))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    facts = shell.json("demo")
    assert_allclose(facts["singular_values"], 1 / np.arange(1, 11), rtol=1e-2)
    assert (np.array(facts["true_error"]) <= facts["error"]["singular_values"]).all()
    assert "true error" in shell.text("demo")
    assert not os.listdir()


def test_object_store_in_and_out(shell, A, s3):
    s3fs.S3FileSystem(**s3).put("a.npy", "data/cli/a.npy")
    flags = [
        f"--storage-option={name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in s3.items()
    ]
    assert s3["secret"] not in shell.text("svd s3://data/cli/a.npy -k 2 -o s3://data/cli/r.zarr", *flags)
    assert_allclose(shell.json("info s3://data/cli/r.zarr", *flags)["singular_values"], [5, 4])

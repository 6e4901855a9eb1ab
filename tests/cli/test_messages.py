import os
import re
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from streamsketch.cli.terminal import show_json
from streamsketch.cli.wording import in_options


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("svd typo.zarr -k 2", "does not exist"),
        ("svd folder -k 2", "glob"),
        ("svd cut.npy -k 2", "cut.npy"),
        ("svd table.csv -k 2", "CSV"),
        ("svd a.npy", "--rank"),
        ("svd a.npy -k 0", "at least 1"),
        ("svd a.npy -k 41", "at most 40"),
        ("svd a.npy -k two", "'streamsketch svd --help'"),
        ("svd a.npy --rnak 2", "--rank"),
        ("svd a.npy -k 2 --key X", "leave the key out"),
        ("svd a.npy -k 2 --row-dims 2", "--row-dims 2"),
        ("svd a.npy -k 2 --memory lots", "512MiB"),
        ("svd a.npy -k 2 --memory 1kB", "--memory"),
        ("svd a.npy -k 2 --passes 1 --method classic", "--passes"),
        ("svd a.npy -k 9 --sketch-size 3", "--sketch-size 3"),
        ("svd a.npy -k 2 --out r.txt", ".zarr"),
        ("svd a.npy -k 2 --out nowhere/r.zarr", "folder"),
        ("svd a.npy -k 2 --workers 1 --scheduler 127.0.0.1:1", "either"),
        ("svd a.npy -k 2 --scheduler typo://127.0.0.1", "scheduler"),
        ("svd a.npy -k 2 --workers 0", "--workers"),
        ("svd a.npy -k 2 --checkpoint table.csv", "table.csv"),
        ("nystrom a.npy -k 2", "--kernel"),
        ("nystrom a.npy -k 2 --gamma 2", "--gamma needs --kernel"),
        ("norm a.npy --cut --tol 0.1", "--tol"),
        ("max-cut a.npy", "square"),
        ("info typo.h5", "does not exist"),
        ("transform a.npy a.npy -o t.zarr", "--out"),
        ("reconstruct a.npy -o t.zarr --rows 3", "START:STOP"),
        ("plot a.npy -o a.npy --overwrite", ".png"),
        ("svf", "svf"),
        ("--rank 2", "--rank"),
    ],
)
def test_a_mistake_gets_one_plain_line_and_leaves_nothing(shell, A, line, message):
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:999])
    Path("table.csv").write_text("1,2\n3,4\n")
    Path("folder").mkdir()
    Path("folder/notes.txt").touch()
    before = sorted(os.listdir())
    said = shell.refusal(line)
    assert message in said
    assert not re.search(r"\b(?!delimiter)[a-z_]+=|open_matrix", said)
    assert sorted(os.listdir()) == before


def test_an_output_is_replaced_only_on_request(shell, A):
    shell.text("svd a.npy -k 1 -o r.zarr")
    assert "Pass --overwrite to" in shell.refusal("svd a.npy -k 2 -o r.zarr")
    shell.text("svd a.npy -k 2 -o r.zarr --overwrite")
    assert len(shell.json("info r.zarr")["singular_values"]) == 2


def test_a_miss_of_tol_is_one_line_on_standard_error(shell):
    np.save("noise.npy", np.random.default_rng(0).standard_normal((300, 200)))
    outcome = shell.run("svd noise.npy -k 5 --method sketch --passes 2 --sketch-size 30 --tol 1e-6 --json")
    assert (outcome.status, outcome.err.count("\n"), outcome.out.count("\n")) == (0, 1, 1)
    assert re.match(r"Warning: .*--tol 1e-06.*--passes", outcome.err)
    assert '"converged": false' in outcome.out


def test_names_from_files_stay_text(shell, A):
    name = "b\x1b[2J\x9b\x07\u202e\nforged"
    with h5py.File("one.h5", "w") as file:
        file[name] = A
    for line in ("info one.h5", "info one.h5 --json", "svd one.h5 -k 1", "svd one.h5 -k 1 --key typo"):
        outcome = shell.run(line)
        said = outcome.out + outcome.err
        assert "forged" in said
        assert "\nforged" not in said
        assert said.replace("\n", "").isprintable()


def test_a_malformed_storage_option_is_not_repeated(shell, A):
    assert "hunter2" not in shell.refusal("svd a.npy -k 1 --storage-option hunter2")


def test_a_missing_extra_is_named(shell, A, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "streamsketch[cluster]" in shell.refusal("svd a.npy -k 1 --workers 1")


def test_json_has_no_nan(capsys):
    show_json({"error": {"values": np.array([1, np.nan, np.inf])}})
    assert capsys.readouterr().out == '{"error": {"values": [1.0, null, null]}}\n'


@pytest.mark.parametrize(
    ("python", "shell_words"),
    [
        ('Pass memory="9GiB" or more.', "Pass --memory 9GiB or more."),
        ('fill (memory="1GB"), or not', "fill (--memory 1GB), or not"),
        ("oversample=3, then oversample", "--oversample 3, then --oversample"),
        ("such as energy=0.99.", "such as --energy 0.99."),
        (
            "strict=True refuses that; drop checkpoint=, or not",
            "--strict refuses that; drop --checkpoint, or not",
        ),
        ("Raise memory, or raise sketch_size.", "Raise --memory, or raise --sketch-size."),
        ("memory=2/a.h5 and runs/energy=1 and sketch_size.h5 have no other=3", None),
    ],
)
def test_python_arguments_become_options(python, shell_words):
    options = {"--memory", "--energy", "--strict", "--checkpoint", "--sketch-size", "--oversample"}
    assert in_options(python, options) == (shell_words or python)

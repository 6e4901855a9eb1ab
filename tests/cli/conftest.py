import json
from dataclasses import dataclass

import numpy as np
import pytest

from streamsketch.cli import main
from tests.matrices import prescribed


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Shell:
    """Runs a command in this process. Arguments are split at spaces."""

    def __init__(self, capture):
        self.capture = capture

    def run(self, line, *more):
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), *more])
        return Outcome(stopped.value.code, *self.capture.readouterr())

    def text(self, line, *more):
        outcome = self.run(line, *more)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, line, *more):
        return json.loads(self.text(line, "--json", *more), parse_constant=pytest.fail)

    def refusal(self, line, *more):
        outcome = self.run(line, *more)
        assert (outcome.status, outcome.out) == (2, "")
        assert outcome.err.startswith("Error: ")
        assert outcome.err.count("\n") == 1
        return outcome.err


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


@pytest.fixture
def A(tmp_path):
    """The matrix in a.npy, whose singular values are 5, 4, 3, 2, 1."""
    matrix = prescribed(60, 40, np.arange(5.0, 0, -1))
    np.save(tmp_path / "a.npy", matrix)
    return matrix

"""The benchmarks' bookkeeping, with made-up rows in place of timings."""

import numpy as np
import pytest

from benchmarks import process, report, results, targets, tuning
from benchmarks.bench import Bench
from benchmarks.contenders.paper import ExcessError
from benchmarks.inputs.base import Input
from benchmarks.job import Job
from benchmarks.suites import SUITES
from tests.matrices import prescribed

ROW = {"seconds": 2.0, "before_mib": 100, "peak_mib": 200, "error": 1e-7, "reads": 2}
# The others label their own rows, or serve a bucket.
PLAIN_SUITES = ("headline", "real-data", "user-files", "in-memory", "grid", "held-out", "scaling", "huge")


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a function that runs a suite, in which every contender returns ``row``."""
    monkeypatch.setattr(Input, "path", tmp_path)  # it exists, so nothing is built
    monkeypatch.setattr(Job, "spectrum", lambda job: None)
    monkeypatch.setattr(tuning, "predicted", lambda job: {"settings": {}})
    monkeypatch.setattr(tuning, "_search", lambda job: pytest.fail(f"no peer is tuned for {job.name}"))

    def run(suite, row=ROW, **options):
        monkeypatch.setattr(process, "run", lambda *_: dict(row))
        SUITES[suite](Bench(suite, tmp_path, tmp_path / f"{suite}.json", **options))
        return results.read(tmp_path / f"{suite}.json")["jobs"]

    return run


def test_running_one_job_again_replaces_its_rows_only(run):
    before = run("headline")
    after = run("headline", {"failed": "MemoryError"}, only="rank 200")
    assert list(after) == list(before)
    for job, rows in after.items():
        assert (
            all("seconds" not in row for row in rows.values()) if "rank 200" in job else rows == before[job]
        )


def test_the_report_judges_what_was_measured(run, tmp_path):
    suites = {suite: run(suite) for suite in PLAIN_SUITES}
    figures = {target.text: figure for target, figure in targets.figures(suites)}
    assert figures["grid, dense: best peer ÷ ours, geometric mean"] == pytest.approx(1)
    assert figures["with a checkpoint ÷ without"] is None
    report.write(tmp_path, tmp_path)
    page = (tmp_path / report.PAGE).read_text()
    assert "| polydecay in HDF5: dask ÷ ours | ≥ 4 | 1 | **missed** |" in page
    assert "| XLM-R: error | ≤ 1e-05 | 1e-07 | met |" in page
    assert (tmp_path / "headline.png").exists()


def test_a_peer_that_cannot_fit_the_memory_is_given_its_fastest_setting():
    job = Job("", memory=100)
    lean, fast = ROW | {"peak_mib": 500, "seconds": 9}, ROW | {"peak_mib": 900}
    assert min(lean, fast, fast | {"seconds": 1, "error": 0.1}, key=job.standing) is fast


def test_the_papers_error_equals_the_exact_norm():
    s = 1 / np.arange(1, 201)
    A = prescribed(400, 200, s)
    rng = np.random.default_rng(0)
    Q = np.linalg.qr(A @ (A.T @ (A @ rng.standard_normal((200, 5))))).Q
    for X in (Q.T @ A, Q.T @ A + 1e-3 * rng.standard_normal((5, 200))):
        assert ExcessError(A, 5)(Q, X) == pytest.approx(np.linalg.norm(A - Q @ X, 2) / s[5] - 1, rel=1e-3)

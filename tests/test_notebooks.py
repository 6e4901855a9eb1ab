import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
SMALL = {
    "climate": "YEARS, LATITUDES = 4, 12",
    "dask-cluster": "ROWS, COLUMNS, WORKERS = 2000, 100, 1",
    "larger-than-memory": "ROWS, COLUMNS = 1000, 400",
    "two-papers": "ROWS, COLUMNS, SEEDS = 450, 410, 1",
}
every_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@every_notebook
def test_runs_at_a_small_size(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    saved = plots(notebook)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\n{SMALL[path.stem]}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert plots(notebook) == saved > 0
    assert not [output.text for output in outputs(notebook) if "AccuracyWarning" in output.get("text", "")]


@every_notebook
def test_uses_the_public_api_and_shows_no_path(path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(re.search(r"(from|import) streamsketch\.", cell.source) for cell in notebook.cells)
    for output in outputs(notebook):
        assert not re.search(r"/\w+/\w+", output.get("text") or output.data["text/plain"])

"""``sample``, ``norm`` and ``max-cut``."""

from dataclasses import asdict
from typing import Any

import click

from streamsketch import submatrices
from streamsketch.api.sketches import sample_rows
from streamsketch.cli import options
from streamsketch.cli.inputs import open_input
from streamsketch.cli.running import call, report
from streamsketch.core.matrix import Matrix

_shared = options.together(
    options.inputs, options.output(), options.opening, options.preprocessing, options.seed, options.running
)


@click.command()
@click.option("-n", "--count", type=int, metavar="N", required=True, help="The number of draws.")
@click.option("--passes", type=int, metavar="1|2", help="One pass needs whole rows to fit in memory.")
@_shared
def sample(**given: Any) -> None:
    """Draw rows in proportion to their squared length."""
    matrix = open_input(given)
    result = call(sample_rows, given, matrix)
    title, lines = result.summary()
    facts = {
        "indices": result.indices,
        "probabilities": result.probabilities,
        "report": asdict(result.report),
    }
    report(given, matrix, (title, {**lines, **_absences(result)}), facts)


@click.command()
@click.option("--cut", is_flag=True, help="The cut norm, in place of the spectral norm.")
@click.option("--sample", type=int, metavar="Q", help="Estimate it from a random submatrix of this size.")
@options.tol
@_shared
def norm(cut: bool, **given: Any) -> None:
    """Find the spectral norm or the cut norm."""
    if cut and given["tol"] is not None:
        raise click.UsageError("--tol is for the spectral norm. Leave it out with --cut.")
    matrix = open_input(given)
    result = call(submatrices.cut_norm if cut else submatrices.spectral_norm, given, matrix)
    has_block = getattr(result, "rows", None) is not None
    block = {"block": f"{len(result.rows)} rows and {len(result.columns)} columns"} if has_block else {}
    _report("Cut norm" if cut else "Spectral norm", result, block, given, matrix)


@click.command()
@click.option("--sample", type=int, metavar="Q", help="Solve Q random vertices, and extend to the rest.")
@_shared
def max_cut(**given: Any) -> None:
    """Split a graph to cut the most weight.

    INPUT is its symmetric adjacency matrix.
    """
    matrix = open_input(given)
    result = call(submatrices.max_cut, given, matrix)
    sides = f"{result.assignment.sum()} and {len(result.assignment) - result.assignment.sum()} vertices"
    _report("Best cut found", result, {"sides": sides}, given, matrix)


def _report(title: str, result: Any, more: dict[str, str], given: dict[str, Any], matrix: Matrix) -> None:
    facts = asdict(result)
    numbers = {name.replace("_", " "): f"{x:.8g}" for name, x in facts.items() if isinstance(x, float)}
    lines = {**numbers, **more, "run": result.report, **_absences(result)}
    report(given, matrix, ("{} of a {} x {} matrix".format(title, *matrix.shape), lines), facts)


def _absences(result: Any) -> dict[str, object]:
    return {"absent chunks": result.report.missing_chunks or None}

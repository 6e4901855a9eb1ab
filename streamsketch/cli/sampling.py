"""``sample``, ``norm`` and ``max-cut``."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from streamsketch import submatrices
from streamsketch.api.sketches import sample_rows
from streamsketch.cli import options
from streamsketch.cli.inputs import open_input
from streamsketch.cli.running import call, report

_shared = options.together(
    options.inputs, options.output(), options.opening, options.preprocessing, options.seed, options.running
)


@click.command()
@click.option("-n", "--count", type=int, metavar="N", required=True, help="The number of draws.")
@click.option("--passes", type=int, metavar="1|2", help="One pass needs whole rows to fit in memory.")
@_shared
def sample(**given: Any) -> None:
    """Draw rows in proportion to their squared length."""
    _run(sample_rows, given, "indices", "probabilities")


@click.command()
@click.option("--cut", is_flag=True, help="The cut norm, in place of the spectral norm.")
@click.option("--sample", type=int, metavar="Q", help="Estimate it from a random submatrix of this size.")
@options.tol
@_shared
def norm(cut: bool, **given: Any) -> None:
    """Find the spectral norm or the cut norm."""
    if cut and given["tol"] is not None:
        raise click.UsageError("--tol is for the spectral norm. Leave it out with --cut.")
    if cut:
        _run(submatrices.cut_norm, given, "value", "standard_error", "upper", "rows", "columns")
    else:
        _run(submatrices.spectral_norm, given, "value", "standard_error")


@click.command()
@click.option("--sample", type=int, metavar="Q", help="Solve Q random vertices, and extend to the rest.")
@_shared
def max_cut(**given: Any) -> None:
    """Split a graph to cut the most weight.

    INPUT is its symmetric adjacency matrix.
    """
    _run(submatrices.max_cut, given, "value", "estimate", "standard_error", "assignment")


def _run(function: Callable[..., Any], given: dict[str, Any], *printed: str) -> None:
    """``printed`` names the result's attributes that ``--json`` prints."""
    matrix = open_input(given)
    result = call(function, given, matrix)
    title, lines = result.summary()
    facts = {name: getattr(result, name) for name in printed} | {"report": asdict(result.report)}
    report(given, matrix, (title, {**lines, "absent chunks": result.report.missing_chunks or None}), facts)

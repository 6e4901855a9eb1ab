"""``svd``, ``pca`` and ``nystrom``."""

from dataclasses import asdict
from typing import Any, get_args

import click

from streamsketch.api import decompositions as api
from streamsketch.api.sketches import kernel_matrix
from streamsketch.cli import options
from streamsketch.cli.inputs import open_input
from streamsketch.cli.running import call, report
from streamsketch.core.matrix import Matrix
from streamsketch.results.anndata_files import target_names
from streamsketch.results.base import Decomposition
from streamsketch.sources.kernel import KernelName

_shared = options.together(
    options.inputs,
    options.output(),
    options.opening,
    options.preprocessing,
    options.accuracy,
    options.running,
)


@click.command()
@options.rank_or_energy
@click.option("--no-u", is_flag=True, help="Leave U out, which may save a pass.")
@_shared
def svd(no_u: bool, **given: Any) -> None:
    """Find the leading singular values and vectors.

    INPUT is a path, a URL or a quoted pattern. Several are stacked by rows.
    """
    _decompose("svd", open_input(given), given | {"compute_u": not no_u})


@click.command()
@options.rank_or_energy
@click.option("--scale", is_flag=True, help="Divide each column by its standard deviation.")
@click.option("--whiten", is_flag=True, help="Give each column of the scores unit variance.")
@options.groups
@click.option("--no-scores", is_flag=True, help="Leave the scores out, which may save a pass.")
@click.option(
    "--write-anndata",
    "anndata",
    type=click.Path(exists=True, writable=True),
    help="Add the result to this AnnData file, as scanpy would. It may be the input.",
)
@_shared
def pca(no_scores: bool, anndata: str | None, **given: Any) -> None:
    """Find the principal components of the rows.

    INPUT is a path, a URL or a quoted pattern. Several are stacked by rows.
    """
    if anndata:
        if no_scores:
            raise click.UsageError("--write-anndata needs the scores. Leave --no-scores out.")
        target_names(anndata)  # refuses a wrong file now, not after the passes
    _decompose("pca", open_input(given), given | {"compute_u": not no_scores}, anndata)


@click.command()
@click.option("-k", "--rank", type=int, metavar="K", required=True, help="The number of eigenvalues.")
@click.option(
    "--kernel", type=click.Choice(get_args(KernelName)), help="Use this kernel of the input's rows."
)
@click.option("--gamma", type=float, metavar="G", help="The kernel's scale.")
@click.option("--degree", type=int, metavar="N", help="Of the polynomial kernel.")
@click.option("--coef0", type=float, metavar="C", help="The polynomial kernel's constant.")
@_shared
def nystrom(**given: Any) -> None:
    """Find the leading eigenpairs of a PSD matrix or a kernel."""
    matrix, kernel = open_input(given), options.take(given, "kernel", "gamma", "degree", "coef0")
    if kernel:
        if "kernel" not in kernel:
            raise click.UsageError(f"--{next(iter(kernel))} needs --kernel.")
        matrix = kernel_matrix(matrix, **kernel, **options.take(dict(given), "memory", "threads"))
    _decompose("nystrom", matrix, given)


def result_facts(result: Decomposition) -> dict[str, object]:
    """Return what ``--json`` prints."""
    values = result.factors[1]
    extras = ("eigenvalues", "explained_variance", "explained_variance_ratio")
    return {
        "kind": result.kind,
        "shape": (result.rows.size, result.columns.size),
        "singular_values": values,
        **{name: getattr(result, name) for name in extras if hasattr(result, name)},
        "error": result.error.as_json(),
        "report": asdict(result.report),
    }


def _decompose(kind: str, matrix: Matrix, given: dict[str, Any], anndata: str | None = None) -> None:
    if given.pop("plan"):
        plan = call(api.plan, given | {"of": kind}, matrix)
        facts = {name: getattr(plan, name) for name in ("method", "passes", "peak_memory", "shape", "rank")}
        report(given | {"out": None}, matrix, plan.summary(), facts)
        return
    result = call(getattr(api, kind), given, matrix)
    title, lines = result.summary()
    if anndata:
        result.write_anndata(anndata)
        lines["added to"] = anndata
    elif not given["out"]:
        lines["not saved"] = "add --out result.zarr to keep the factors"
    report(given, matrix, (title, lines), result_facts(result))

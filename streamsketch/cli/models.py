"""``transform``, ``reconstruct`` and ``plot``: the commands that use a saved result."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streamsketch.cli import options
from streamsketch.cli.inputs import as_slice, open_input
from streamsketch.cli.running import call, report
from streamsketch.cli.terminal import show
from streamsketch.core.errors import InputError
from streamsketch.core.matrix import Matrix
from streamsketch.results.loading import load

_MAKERS = {"transform": "svd or pca", "reconstruct": "svd or pca", "plot": "svd, pca or nystrom"}


@click.command()
@options.model
@options.inputs
@options.output(required=True)
@options.opening
@options.selecting
@options.groups
@options.running
def transform(**given: Any) -> None:
    """Project new rows on a saved result.

    Give INPUT raw: MODEL applies the preprocessing that it was fitted with.
    """
    method = _method(given, "transform")
    if given["groups"] is not None and method.__self__.kind != "pca":
        raise click.UsageError("--groups needs a MODEL that pca made.")
    _write("Scores", method, given, open_input(given))


@click.command()
@options.model
@options.output(required=True)
@click.option("--rows", metavar="START:STOP", help="Only these rows.")
@options.running
def reconstruct(rows: str | None, **given: Any) -> None:
    """Multiply a saved result's factors back out."""
    if rows is not None:
        given["rows"] = as_slice(rows)
        if given["rows"] is None:
            raise click.BadParameter("give START:STOP, such as 0:100.", param_hint="--rows")
    _write("Reconstruction", _method(given, "reconstruct"), given, None)


@click.command()
@options.model
@click.option(
    "-o", "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="Such as a.png."
)
@click.option("--overwrite", is_flag=True, help="Replace an earlier picture at --out.")
@options.storage
def plot(out: Path, overwrite: bool, **given: Any) -> None:
    """Draw a saved result's spectrum, scores and components."""
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Pass --overwrite to replace it, or choose another path.")
    if not out.parent.is_dir():
        raise InputError(f"Cannot write {out}: its folder does not exist. Create it first.")
    if out.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise InputError(f"Cannot write {out}. End its name with .png, .pdf, .svg or .jpg.")
    drawn = io.BytesIO()  # so that a failure leaves no part of a picture
    _method(given, "plot")().savefig(drawn, format=out.suffix[1:].lower())
    out.write_bytes(drawn.getvalue())
    show("Picture", {"saved to": out})


def _method(given: dict[str, Any], name: str) -> Any:
    """Load MODEL, and return its method of this name."""
    path = given.pop("model")
    model = load(path, **options.take(dict(given), "memory", "storage_options"))
    if not hasattr(model, name):
        held = f"a {model.kind} result" if hasattr(model, "kind") else "a plain array"
        raise InputError(f"{name} needs a result of {_MAKERS[name]}, but {path} holds {held}.")
    return getattr(model, name)


def _write(what: str, method: Callable[..., Any], given: dict[str, Any], matrix: Matrix | None) -> None:
    began = time.perf_counter()
    array = call(method, given, *([] if matrix is None else [matrix]))
    seconds = time.perf_counter() - began
    title = "{} of {} x {} {}".format(what, *array.shape, array.dtype)
    facts = {"shape": array.shape, "dtype": str(array.dtype), "seconds": seconds}
    report(given, matrix, (title, {"time": f"{seconds:.2f} s"}), facts)

"""``info``: what a file holds, from its metadata."""

from dataclasses import asdict
from typing import Any

import click

from streamsketch.cli import options
from streamsketch.cli.decompositions import result_facts
from streamsketch.cli.inputs import open_input
from streamsketch.cli.terminal import one_line, show, show_json
from streamsketch.cli.wording import in_options
from streamsketch.core.errors import InputError, MissingExtraError
from streamsketch.core.matrix import Matrix
from streamsketch.core.sizes import format_size
from streamsketch.results.base import Decomposition, Stored
from streamsketch.results.loading import load
from streamsketch.sources.containers import ArrayInfo
from streamsketch.sources.files import expand
from streamsketch.sources.opening import list_arrays
from streamsketch.storage.location import StoragePath
from streamsketch.storage.record import is_record

_LOADED_BYTES = 2**22  # a summary needs no factor


@click.command()
@options.inputs
@options.opening
@options.storage
@options.as_json
def info(as_json: bool, **given: Any) -> None:
    """List the arrays in a file or a saved result.

    For several files or a pattern, describe the matrix that they make together.
    """
    path, storage = given["inputs"][0], given["storage_options"]
    several = len(given["inputs"]) > 1 or expand(path, storage) is not None
    arrays = [] if several else list_arrays(path, storage)
    must_open = several or given["key"] is not None or given["row_dims"] is not None
    if not must_open and (saved := _saved(path, storage)):
        arrays = [array for array in arrays if "/" not in array.key]
        title, lines = saved.summary()
        facts = result_facts(saved) if isinstance(saved, Decomposition) else {"kind": saved.kind}
    else:
        title, lines, facts = _description(given, must_open)
    if as_json:
        show_json({**facts, "arrays": [asdict(array) | {"dtype": str(array.dtype)} for array in arrays]})
        return
    show(title, lines)
    if arrays:
        _show_table([("key", "shape", "dtype", "chunks", "size"), *map(_cells, arrays)])


def _saved(path: str, storage: Any) -> Stored | None:
    if not is_record(StoragePath.of(path, storage)):
        return None
    saved = load(path, memory=_LOADED_BYTES, storage_options=storage)
    return saved if isinstance(saved, Stored) else None


def _description(given: dict[str, Any], must_open: bool) -> tuple[str, dict[str, str], dict[str, object]]:
    """Describe the matrix that the other commands would read, or say why there is none."""
    try:
        matrix = open_input(given)
    except (InputError, MissingExtraError) as error:
        if must_open:
            raise
        return in_options(str(error), ()), {}, {"matrix": None}
    (m, n), name = matrix.shape, matrix.source.name
    lines = {"input": name, "rows": _axes(matrix), "columns": _axes(matrix.T)}
    facts = {"input": name, "shape": matrix.shape, "dtype": str(matrix.dtype)}
    return f"A {m} x {n} {matrix.dtype} matrix", lines, {"matrix": facts}


def _axes(matrix: Matrix) -> str:
    side = matrix.row_side
    names = f" ({', '.join(side.dims)})" if side.dims else ""
    return _by(side.shape) + names


def _cells(array: ArrayInfo) -> tuple[str, ...]:
    layout = "sparse" if array.sparse else _by(array.chunks) if array.chunks else "contiguous"
    return one_line(array.key or "/"), _by(array.shape), str(array.dtype), layout, format_size(array.nbytes)


def _by(lengths: tuple[int, ...]) -> str:
    return " x ".join(map(str, lengths))


def _show_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo()
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())

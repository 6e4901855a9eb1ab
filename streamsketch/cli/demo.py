"""``demo``: the whole job, on a matrix whose answer is known."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from streamsketch.api.decompositions import svd
from streamsketch.cli import options
from streamsketch.cli.decompositions import result_facts
from streamsketch.cli.terminal import note, show, show_json
from streamsketch.core.sizes import format_size
from streamsketch.engine.options import default_threads
from streamsketch.linalg.arrays import Array

SHAPE, CHUNK_ROWS, RANK, MEMORY = (12000, 4000), 100, 10, "64MiB"


@click.command()
@options.as_json
def demo(as_json: bool) -> None:
    """Decompose a known matrix in less memory than it takes."""
    with tempfile.TemporaryDirectory(prefix="streamsketch-demo-") as folder:
        path = Path(folder, "demo.zarr")
        true = _write(path)[:RANK]
        note(f"Running: streamsketch svd {path} --rank {RANK} --memory {MEMORY}")
        result = svd(path, RANK, memory=MEMORY)
    errors = np.abs(result.s / true - 1)
    if as_json:
        show_json({**result_facts(result), "true_singular_values": true, "true_error": errors})
        return
    show(*result.summary())
    click.echo(f"\n{'found':>12}{'true':>12}{'true error':>14}{'estimated':>12}")
    for row in zip(result.s, true, errors, result.error.singular_values, strict=True):
        click.echo("{:12.7f}{:12.7f}{:14.1e}{:12.1e}".format(*row))
    click.echo("\nThe matrix has been removed. For one of your own: streamsketch svd data.zarr --rank 50")


def _write(path: Path) -> Array:
    """Write the matrix a chunk at a time, and return its singular values."""
    import zarr

    from streamsketch.sources.synthetic import polydecay

    matrix, (m, n) = polydecay(SHAPE), SHAPE
    size = format_size(m * n * matrix.dtype.itemsize)
    note(f"Writing a {m} x {n} matrix ({size}) with singular values 1, 1/2, 1/3, ...")
    array = zarr.create_array(path, shape=SHAPE, dtype=matrix.dtype, chunks=(CHUNK_ROWS, n), compressors=None)

    def write_chunk(start: int) -> None:
        array[start : start + CHUNK_ROWS] = matrix[start : start + CHUNK_ROWS]

    with ThreadPoolExecutor(min(default_threads(), 8)) as pool:
        list(pool.map(write_chunk, range(0, m, CHUNK_ROWS)))
    return matrix.singular_values

"""A dense matrix with singular values 1, 1/2, 1/3, ..., of any size, generated out of core."""

import click

from datasets.writing import target_argument, write
from streamsketch.sources.synthetic import polydecay

POSITIVE = click.IntRange(min=1)


@click.command(help=__doc__, context_settings={"show_default": True})
@target_argument
@click.option("--rows", type=POSITIVE, default=30000)
@click.option("--columns", type=POSITIVE, default=15000)
@click.option("--dtype", type=click.Choice(["float32", "float64"]), default="float32")
@click.option("--chunk-rows", type=POSITIVE, default=1000, help="Rows in a Zarr chunk.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
def main(target, rows, columns, dtype, chunk_rows, seed):
    chunks = (min(rows, chunk_rows), columns) if target.suffix == ".zarr" else None
    write(polydecay((rows, columns), dtype, seed), target, chunks)


if __name__ == "__main__":
    main()

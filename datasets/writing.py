"""Writes a matrix as Zarr or HDF5, a few chunks at a time."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import h5py
import zarr

KEY = "X"  # the dataset's name in an HDF5 file; a Zarr store is the array itself
CHUNK_BYTES = 2**26


def _check_target(_context, _parameter, path: Path) -> Path:
    if path.suffix not in (".zarr", ".h5"):
        raise click.BadParameter(f"{path} must end in .zarr or .h5.")
    if path.exists():
        raise click.BadParameter(f"{path} exists. Remove it, or choose another name.")
    return path


target_argument = click.argument("target", type=click.Path(path_type=Path), callback=_check_target)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path that becomes ``path`` on success: a half-written store would read as zeros."""
    folder = path.parent / f".partial-{os.getpid()}-{path.name}"
    folder.mkdir(parents=True)
    try:
        yield folder / path.name
        (folder / path.name).rename(path)
    finally:
        shutil.rmtree(folder)


def write(matrix, path: Path, chunks: tuple[int, int] | None = None, **layout) -> None:
    """Store anything with a shape, a dtype and slices of rows. ``layout`` goes to zarr or h5py.

    By default, Zarr gets zstd chunks of whole rows, and HDF5 is contiguous and uncompressed.
    """
    m, n = matrix.shape
    rows = max(1, min(m, CHUNK_BYTES // (n * matrix.dtype.itemsize)))
    with staged(path) as partial:
        if path.suffix == ".zarr":
            array = zarr.create_array(
                partial, shape=(m, n), dtype=matrix.dtype, chunks=chunks or (rows, n), **layout
            )
            _fill(array, matrix, (array.shards or array.chunks)[0], rows)
        else:
            with h5py.File(partial, "w") as file:
                array = file.create_dataset(KEY, (m, n), matrix.dtype, chunks=chunks, **layout)
                _fill(array, matrix, chunks[0] if chunks else 1, rows)


def _fill(array, matrix, chunk_rows: int, rows: int) -> None:
    step = chunk_rows * max(1, rows // chunk_rows)  # no two threads share a chunk

    def copy(start: int) -> None:
        array[start : start + step] = matrix[start : start + step]

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        list(pool.map(copy, range(0, matrix.shape[0], step)))

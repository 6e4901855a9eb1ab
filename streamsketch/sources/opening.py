"""The way in: from whatever a user has to a matrix that has not been read."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.core.matrix import Matrix
from streamsketch.sources.containers import ArrayInfo
from streamsketch.sources.conventions.recognition import recognise
from streamsketch.sources.described import Described
from streamsketch.sources.files import Options, contained_source, container_at, locate
from streamsketch.sources.objects import object_source

RowDims = int | str | Sequence[str] | None


def open_matrix(
    source: Any,
    key: str | None = None,
    *,
    row_dims: RowDims = None,
    strict: bool = False,
    storage_options: Options = None,
) -> Matrix:
    """Open a matrix without reading its values.

    Parameters
    ----------
    source
        A path or URL (Zarr, HDF5, NetCDF, h5ad, 10x, loom, MATLAB, .npy, Matrix Market); a glob or
        list of them, stacked by rows; a NumPy, SciPy, h5py, zarr, dask or xarray array; an AnnData;
        an iterator of row blocks, or a function that returns one.
    key
        The array inside a file. Not needed when there is one matrix, or one called ``X``.
    row_dims
        The number of leading axes, or the names of the dimensions, that are flattened into rows.
        The default is the first axis. With 0, each file is one row.
    strict
        Refuse absent chunks, rather than read them as the fill value.
    storage_options
        Passed to fsspec for a URL.
    """
    if isinstance(source, Matrix) or _is_stream(source):
        if key is not None or row_dims is not None:
            raise InputError(
                "key and row_dims apply to files and arrays, not to an open Matrix or an iterator."
            )
        if isinstance(source, Matrix):
            return source
        from streamsketch.sources.stream import StreamSource

        return Matrix(StreamSource(source))
    opened = _open_one(source, key, strict, storage_options)
    return _as_matrix(opened, row_dims)


def list_arrays(path: str | os.PathLike[str], storage_options: Options = None) -> list[ArrayInfo]:
    """Describe the numeric arrays in a file or a store."""
    container = container_at(locate(path, storage_options))
    with container.root() as root:
        return list(recognise(container, root).arrays(root))


def _is_stream(source: Any) -> bool:
    return isinstance(source, Iterator) or (callable(source) and not hasattr(source, "shape"))


def _open_one(source: Any, key: str | None, strict: bool, options: Options) -> Described:
    if isinstance(source, str | os.PathLike):
        return contained_source(container_at(locate(source, options)), key, strict)
    return object_source(source, key, strict)


def _as_matrix(source: Described, row_dims: RowDims) -> Matrix:
    shape = source.shape
    if len(shape) < 2:
        raise InputError(
            f"{source.name} is a 1-D array of {shape[0]} values, not a matrix. "
            "Reshape it to one column with .reshape(-1, 1), or to one row with .reshape(1, -1)."
        )
    rows = _row_axes(source, 1 if row_dims is None else row_dims)
    if not all(shape):
        empty = "rows" if shape.index(0) in rows else "columns"
        raise InputError(f"{source.name} has no {empty}: its shape is {shape}.")
    return Matrix(source, rows, tuple(axis for axis in range(len(shape)) if axis not in rows))


def _row_axes(source: Described, row_dims: int | str | Sequence[str]) -> tuple[int, ...]:
    count = len(source.shape)
    if not isinstance(row_dims, str | Sequence):
        if row_dims not in range(1, count):
            raise InputError(
                f"row_dims={row_dims!r} does not fit {source.name}, whose shape is {source.shape}. "
                f"Give a number of leading axes below {count}, or dimension names."
            )
        return tuple(range(int(row_dims)))
    names = [row_dims] if isinstance(row_dims, str) else list(row_dims)
    dims = source.description.dims if source.description else ()
    if not names or len(set(names)) < len(names) or not set(names) < set(dims):
        known = f"some, but not all, of {', '.join(dims)}" if dims else "a number: its axes have no names"
        raise InputError(f"row_dims={row_dims!r} does not fit {source.name}. Give {known}.")
    return tuple(dims.index(name) for name in names)

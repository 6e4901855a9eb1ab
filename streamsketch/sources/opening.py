"""The way in: from whatever a user has to a matrix that has not been read."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.core.matrix import Matrix
from streamsketch.sources.containers import ArrayInfo
from streamsketch.sources.conventions.recognition import recognise
from streamsketch.sources.described import Described
from streamsketch.sources.files import Options, contained_source, container_at, expand, locate
from streamsketch.sources.objects import object_source
from streamsketch.sources.stack import stack
from streamsketch.sources.stores.base import Location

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
    items, several = _items(source, storage_options)
    members = [_open_one(item, key, strict) for item in items]
    if row_dims == 0 or (several and row_dims in (None, 1) and len(members[0].shape) == 1):
        return _as_matrix(stack(members, None), (0,))
    rows = _row_axes(members[0], 1 if row_dims is None else row_dims)
    return _as_matrix(stack(members, rows[0]), rows)


def list_arrays(path: str | os.PathLike[str], storage_options: Options = None) -> list[ArrayInfo]:
    """Describe the numeric arrays in a file or a store."""
    container = container_at(locate(path, storage_options))
    with container.root() as root:
        return list(recognise(container, root).arrays(root))


def _is_stream(source: Any) -> bool:
    return isinstance(source, Iterator) or (callable(source) and not hasattr(source, "shape"))


def _items(source: Any, options: Options) -> tuple[list[Any], bool]:
    """Return the locations and objects to stack, and whether they were given as a list or a glob."""
    if isinstance(source, str | os.PathLike):
        matches = expand(source, options)
        return matches or [locate(source, options)], matches is not None
    if isinstance(source, list | tuple) and any(map(_is_array_or_path, source)):
        return [item for part in source for item in _items(part, options)[0]], True
    return [source], False


def _is_array_or_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or bool(getattr(item, "shape", hasattr(item, "attrs")))


def _open_one(item: Any, key: str | None, strict: bool) -> Described:
    if isinstance(item, Location):
        return contained_source(container_at(item), key, strict)
    return object_source(item, key, strict)


def _as_matrix(source: Described, rows: tuple[int, ...]) -> Matrix:
    shape = source.shape
    if not all(shape):
        empty = "rows" if shape.index(0) in rows else "columns"
        raise InputError(f"{source.name} has no {empty}: its shape is {shape}.")
    return Matrix(source, rows, tuple(axis for axis in range(len(shape)) if axis not in rows))


def _row_axes(source: Described, row_dims: int | str | Sequence[str]) -> tuple[int, ...]:
    count = len(source.shape)
    if count < 2:
        raise InputError(
            f"{source.name} is a 1-D array of {math.prod(source.shape)} values, not a matrix. "
            "Reshape it to one column with .reshape(-1, 1), or to one row with .reshape(1, -1)."
        )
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

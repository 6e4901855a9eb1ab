"""xarray's arrays, whether their values are in memory, in a dask graph or still in a file."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate
from streamsketch.core.source import Box, Reader, contiguous_chunks
from streamsketch.linalg.arrays import Array
from streamsketch.sources.coordinates import from_variable
from streamsketch.sources.decoding import DEFAULT_FILL, decoded
from streamsketch.sources.described import Described, Description, clipped, require_numbers
from streamsketch.sources.fingerprints import digest, digest_ends, digest_values
from streamsketch.sources.memory import array_source
from streamsketch.sources.stores.local import LocalStore


def data_array_source(array: Any) -> Described:
    name = "the DataArray" if array.name is None else f"the DataArray {array.name!r}"
    require_numbers(array.dtype, name)
    from_file = "source" in array.encoding and array.dtype.char in "fd"
    source: Described
    if array.chunks is not None:
        from streamsketch.sources.dask_arrays import DaskSource

        source = DaskSource(
            array.data.map_blocks(_blank, meta=array.data._meta) if from_file else array.data, name
        )
    else:
        source = array_source(array.values, name) if array.variable._in_memory else _UnreadSource(array, name)
        source = decoded(source, {}, netcdf=from_file)
    if os.path.exists(path := array.encoding.get("source", "")):
        source.paths += (os.path.abspath(path),)
    return source.described_by(_Coordinates(array))


def only_variable(dataset: Any, key: str | None) -> Any:
    bounds = {v.attrs.get("bounds") or v.encoding.get("bounds") for v in dataset.variables.values()}
    names = [name for name, variable in dataset.data_vars.items() if variable.ndim > 1 and name not in bounds]
    if key in dataset.variables or (key is None and len(names) == 1):
        return dataset[key or names[0]]
    listed = ", ".join(f"{name} {dataset[name].shape}" for name in names) or "it has none"
    raise InputError(f"Pass key= with one of the Dataset's matrices: {listed}.")


def _blank(values: Array) -> Array:
    unwritten = values == values.dtype.type(DEFAULT_FILL)
    return np.where(unwritten, np.nan, values) if unwritten.any() else values


class _Coordinates(Description):
    def __init__(self, array: Any) -> None:
        self.dims = tuple(map(str, array.dims))
        self._variables = {str(name): variable for name, variable in array.coords.variables.items()}

    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        return {name: from_variable(v) for name, v in self._variables.items() if set(v.dims) <= set(dims)}


class _UnreadSource(Described):
    """Indexing such a variable reads only that part, through xarray's own back end."""

    def __init__(self, array: Any, name: str) -> None:
        self.variable, self.name, self.shape, self.dtype = array.variable, name, array.shape, array.dtype
        stored = array.encoding.get("preferred_chunks") or {}
        anywhere = contiguous_chunks(self.shape, self.dtype)
        self.chunks = clipped(map(stored.get, array.dims, anywhere), self.shape)
        self.compressed = bool(stored)
        # These tell two selections from one file apart.
        self._indexes = [digest_values(from_variable(array[dim].variable).values) for dim in array.dims]

    def open(self) -> Reader:
        return _UnreadReader(self)

    def fingerprint(self) -> str:
        path = self.variable.encoding.get("source", "")
        stamp = LocalStore(path).fingerprint() if os.path.exists(path) else ""
        return digest([(self.name, self._indexes, stamp, digest_ends(self.variable))])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        # Each of xarray's decoding steps makes a copy, and NetCDF caches 64 MiB of chunks.
        return 4 * super().reader_bytes(extents) + (2**26 if self.compressed else 0)


class _UnreadReader(Reader):
    def __init__(self, source: _UnreadSource) -> None:
        self._source = source

    def read(self, box: Box) -> Array:
        try:
            values: Array = self._source.variable[box].values.view()
        except OSError as error:
            raise InputError(f"{self._source.name} cannot be read from its file: {error}") from error
        values.flags.writeable = False  # a back end may cache it
        self.bytes_read += values.nbytes
        return values

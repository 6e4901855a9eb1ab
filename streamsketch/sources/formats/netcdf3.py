"""NetCDF-3 files, which are not HDF5. SciPy parses the header, and the values are read in place."""

from typing import Any

import numpy as np
from scipy.io import netcdf_file

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array
from streamsketch.sources.chunked import Layout
from streamsketch.sources.containers import Node, SingleFile, array_name, plain
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.flat import FlatSource
from streamsketch.sources.stores.base import Location
from streamsketch.sources.stores.local import LocalStore


class Netcdf3File(SingleFile):
    def __init__(self, file: Location) -> None:
        super().__init__(file)
        if not isinstance(file, LocalStore) or file.read(3, 1) == b"\5":
            raise InputError(
                f"{file.name} is a remote NetCDF-3 file, or of the 64-bit-data kind, which cannot be read "
                "directly. Open it with xarray.open_dataset and pass the variable."
            )
        with file.file() as stream, parsing(file.name), netcdf_file(stream, mmap=True) as parsed:
            # The map is never touched: it only shows where SciPy finds each variable.
            start, header = parsed._mm_buf.ctypes.data, file.read(0, stream.tell())
            self.attrs = _attributes(parsed)
            self.members = {
                key: _Variable(file, header, key, variable, start)
                for key, variable in parsed.variables.items()
            }


class _Variable(Node):
    shape: tuple[int, ...]
    netcdf = True

    def __init__(self, file: Location, header: bytes, key: str, variable: Any, start: int) -> None:
        self._file, self._header, self.key = file, header, key
        data = variable.data
        self.shape, self.dtype, self.attrs = data.shape, data.dtype, _attributes(variable)
        self.dims, self._offset = tuple(variable.dimensions), data.ctypes.data - start
        # The records of all the variables along the unlimited dimension are interleaved.
        self._step = 0 if data.flags.c_contiguous else data.strides[0]

    def source(self, strict: bool) -> Described:
        layout = Layout.contiguous(self.shape or (1,), self.dtype)
        if self._step:
            layout = Layout(self.shape, self.dtype, (1, *self.shape[1:]))
        name = array_name(self._file.name, self.key)
        return FlatSource(self._file, name, layout, self._offset, self._step, self._header)

    def values(self) -> Array:
        return np.reshape(super().values(), self.shape)


def _attributes(item: Any) -> dict[str, Any]:
    return {name: plain(value) for name, value in item._attributes.items()}

"""MATLAB files up to v7. They cannot be read in part, so SciPy loads the one variable."""

import math
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from streamsketch.core.source import Box, Reader
from streamsketch.linalg.arrays import Array
from streamsketch.sources.containers import Node, SingleFile, array_name
from streamsketch.sources.described import Described, clipped
from streamsketch.sources.faults import changed, parsing
from streamsketch.sources.memory import loaded_source
from streamsketch.sources.stores.base import Location

_COMPRESSED, _COMPLEX = 15, 0x800
NUMERIC_CLASSES = {
    "double": "float64",
    "single": "float32",
    "sparse": "float64",
    "logical": "uint8",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class MatFile(SingleFile):
    def __init__(self, file: Location) -> None:
        from scipy.io import whosmat

        super().__init__(file)
        listed = zip(_parse(file, whosmat), _parse(file, lambda s: list(_complexity(s))), strict=False)
        self.members = {key: _Variable(file, key, shape, kind, flag) for (key, shape, kind), flag in listed}


class _Variable(Node):
    shape: tuple[int, ...]

    def __init__(self, file: Location, key: str, shape: tuple[int, ...], kind: str, is_complex: bool) -> None:
        self.file, self.key, self.shape, self._kind = file, key, shape, kind
        self.name = array_name(file.name, key)
        self.dtype = np.dtype(NUMERIC_CLASSES.get(kind, str if kind == "char" else object))
        if is_complex:
            self.dtype = np.dtype(np.complex64 if kind == "single" else np.complex128)

    @property
    def entries(self) -> int | None:
        return self.load().nnz if self._kind == "sparse" else None

    def source(self, strict: bool) -> Described:
        if self._kind in ("sparse", "logical"):  # a logical array may be sparse too
            return loaded_source(self.load(), self.name, self.file)
        return _UnloadedSource(self)

    def load(self) -> Any:
        from scipy.io import loadmat

        values = _parse(self.file, lambda s: loadmat(s, variable_names=[self.key], spmatrix=False)[self.key])
        if values.shape != self.shape or (values.dtype.kind == "c") != (self.dtype.kind == "c"):
            raise changed(self.name)
        # MATLAB stores doubles that are whole numbers in the narrowest type that holds them.
        return values.astype(self.dtype, copy=False)


class _UnloadedSource(Described):
    """One chunk, so that a series of files is in memory a file at a time."""

    compressed = column_major = True

    def __init__(self, variable: _Variable) -> None:
        self.variable, self.name, self.dtype = variable, variable.name, variable.dtype
        self.shape, self.chunks = variable.shape, clipped(variable.shape, variable.shape)
        self.paths, self.remote, self.in_memory = (file := variable.file).paths, file.remote, file.in_memory

    def alone(self) -> Described:
        return loaded_source(self.variable.load(), self.name, self.variable.file)

    def open(self) -> Reader:
        return _LoadedReader(self.variable.load())

    def fingerprint(self) -> str:
        return f"{self.variable.key} {self.variable.file.fingerprint()}"

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return 3 * math.prod(self.shape) * self.dtype.itemsize  # SciPy's copies


class _LoadedReader(Reader):
    def __init__(self, values: Array) -> None:
        self._values = values
        values.flags.writeable = False

    def read(self, box: Box) -> Array:
        self.bytes_read += self._values[box].nbytes
        return self._values[box]


def _complexity(stream: IO[bytes]) -> Iterator[bool]:
    """Say of each variable whether it is complex, which SciPy tells only by loading it."""
    order = "<" if stream.read(128).endswith(b"IM") else ">"
    while tag := stream.read(8):
        kind, size = struct.unpack(f"{order}II", tag)
        start = stream.read(min(size, 1024))
        stream.seek(size - len(start), 1)
        element = zlib.decompressobj().decompress(start, 20) if kind == _COMPRESSED else tag + start
        yield bool(struct.unpack_from(f"{order}I", element, 16)[0] & _COMPLEX)


def _parse(file: Location, parser: Callable[[IO[bytes]], Any]) -> Any:
    with file.file() as stream, parsing(file.name):
        return parser(stream)

"""MATLAB files up to v7. A variable can only be read from its start, so it is unpacked whole."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streamsketch.core.source import Box, Reader
from streamsketch.linalg.arrays import Array, DType, spans
from streamsketch.sources import unpacked
from streamsketch.sources.containers import Node, SingleFile, array_name
from streamsketch.sources.described import Described, clipped
from streamsketch.sources.faults import changed, parsing
from streamsketch.sources.stores.base import Location

NUMERIC_CLASSES = {
    "double": "float64",
    "single": "float32",
    "sparse": "float64",
    "logical": "uint8",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_HEADER_BYTES = 128
_COMPRESSED, _COMPLEX, _LOGICAL = 15, 0x800, 0x200
_TEXT, _SPARSE, _OPAQUE = 4, 5, 17
# The codes of a variable's class, and of the type in which its numbers are stored.
_CLASSES = dict(enumerate(["f8", "f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], _SPARSE))
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
    16: "u1",
}


class MatFile(SingleFile):
    def __init__(self, file: Location) -> None:
        super().__init__(file)
        variables, offset, size = [], _HEADER_BYTES, file.file_size() or 0
        with file.file() as stream, parsing(file.name):
            while offset < size:
                element = _Element(stream, offset)
                if element.end > size:
                    raise ValueError(f"it has {size} bytes, and its variables need {element.end}")
                variables.append(_Variable(file, offset, element))
                offset = element.end
        self.members = {variable.key: variable for variable in variables if variable.key}


class _Variable(Node):
    shape: tuple[int, ...]

    def __init__(self, file: Location, offset: int, element: "_Element") -> None:
        self.file, self._offset, self._head = file, offset, element.head
        flags, self._capacity, self.shape, self.key = element.head
        self.name, self._kind = array_name(file.name, self.key), flags & 0xFF
        self.dtype = np.dtype(_CLASSES.get(self._kind, str if self._kind == _TEXT else object))
        if flags & _COMPLEX:
            self.dtype = np.dtype(np.complex64 if self.dtype == np.float32 else np.complex128)
        self._logical = bool(flags & _LOGICAL)
        if self._logical:
            self.dtype = np.dtype(np.uint8)

    @property
    def entries(self) -> int | None:
        return self._capacity if self._kind == _SPARSE else None

    def source(self, strict: bool) -> Described:
        if self._kind != _SPARSE:
            return _UnloadedSource(self)
        with self._element() as element:
            count, batches = element.numbers()
            indices = unpacked.blank((count,), np.dtype(np.int32))
            unpacked.fill(indices, batches)
            pointers, data = element.small_array(), unpacked.blank((count,), self.dtype)
            self._read_values(element, data, least=int(pointers[-1]))
        return unpacked.sparse_source(
            (data, indices, pointers), self.shape, self.name, self.file, by_row=False
        )

    def read_into(self, values: Array) -> Array:
        with self._element() as element:
            self._read_values(element, values.reshape(-1, order="F"), least=values.size)
        return values

    def _read_values(self, element: "_Element", target: Array, least: int) -> None:
        for part in (target.real, target.imag) if self.dtype.kind == "c" else (target,):
            count, batches = element.numbers(logicals=least if self._logical else None)
            if count < least:
                raise ValueError(f"{self.key} has {count} of its {least} values")
            unpacked.fill(part, batches)

    @contextmanager
    def _element(self) -> Iterator["_Element"]:
        with self.file.file() as stream, parsing(self.file.name):
            element = _Element(stream, self._offset)
            if element.head != self._head:
                raise changed(self.name)
            yield element
            element.finish()


class _Element:
    """Reads one variable, as a sequence of tagged runs of numbers."""

    def __init__(self, stream: IO[bytes], offset: int) -> None:
        stream.seek(_HEADER_BYTES - 2)
        self._order = "<" if stream.read(2) == b"IM" else ">"
        stream.seek(offset)
        self._stream, self._padding = stream, 0
        kind, size = self._pair()
        self.end, self._compressed = offset + 8 + size, kind == _COMPRESSED
        if self._compressed:
            self._stream = io.BufferedReader(_Inflated(stream))
            size = self._pair()[1]
        flags, capacity = self.small_array().tolist()
        shape = () if flags & 0xFF == _OPAQUE else tuple(self.small_array().tolist())
        self.head = flags, capacity, shape, self.small_array().tobytes().decode("latin-1")
        is_dense = flags & 0xFF in _CLASSES.keys() - {_SPARSE}
        if min(shape, default=0) < 0 or (is_dense and math.prod(shape) > size):
            raise ValueError(f"a variable of {size} bytes cannot have the shape {shape}")

    def numbers(self, logicals: int | None = None) -> tuple[int, Iterator[Array]]:
        """Return the length of the next run, and its batches, in the narrow type that MATLAB may have chosen."""
        self._read(self._padding)
        (tag,) = struct.unpack(f"{self._order}I", self._read(4))
        if size := tag >> 16:  # up to four bytes share their tag's word
            self._padding = 4 - size
        else:
            (size,) = struct.unpack(f"{self._order}I", self._read(4))
            self._padding = -size % 8
        if tag & 0xFFFF not in _TYPES:
            raise ValueError("a variable holds something other than numbers")
        dtype: DType = np.dtype(self._order + _TYPES[tag & 0xFFFF])
        if logicals and size < logicals * dtype.itemsize:  # MATLAB tags a sparse logical's bytes as doubles
            dtype = np.dtype(np.uint8)
        count = size // dtype.itemsize
        lengths = (span.stop - span.start for span in spans(count, unpacked.BATCH))
        return count, (np.frombuffer(self._read(length * dtype.itemsize), dtype) for length in lengths)

    def small_array(self) -> Array:
        return np.concatenate([*self.numbers()[1]] or [np.zeros(0, np.uint8)])

    def finish(self) -> None:
        if self._compressed and self._stream.read(8)[self._padding :]:  # which also reaches the checksum
            raise ValueError("a variable is longer than its values")

    def _pair(self) -> tuple[int, ...]:
        return struct.unpack(f"{self._order}II", self._read(8))

    def _read(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise ValueError("it ends inside a variable")
        return data


class _Inflated(io.RawIOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(2**16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                break
        return 0


class _UnloadedSource(Described):
    """One chunk, so that a series of files is in memory a file at a time."""

    compressed = column_major = True

    def __init__(self, variable: _Variable) -> None:
        self.variable, self.name, self.dtype = variable, variable.name, variable.dtype
        self.shape, self.chunks = variable.shape, clipped(variable.shape, variable.shape)
        self.paths, self.remote, self.in_memory = (file := variable.file).paths, file.remote, file.in_memory

    def alone(self) -> Described:
        values = self.variable.read_into(unpacked.blank(self.shape, self.dtype))
        return unpacked.dense_source(values, self.name, self.variable.file)

    def open(self) -> Reader:
        return _LoadedReader(self.variable.read_into(np.empty(self.shape, self.dtype, "F")))

    def fingerprint(self) -> str:
        return f"{self.variable.key} {self.variable.file.fingerprint()}"

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        size = math.prod(self.shape)
        return (size + 2 * min(size, unpacked.BATCH)) * self.dtype.itemsize


class _LoadedReader(Reader):
    def __init__(self, values: Array) -> None:
        self._values = values
        values.flags.writeable = False

    def read(self, box: Box) -> Array:
        self.bytes_read += self._values[box].nbytes
        return self._values[box]

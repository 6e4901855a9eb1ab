"""Sources that rearrange the axes of a dense source, or change its values block by block."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from streamsketch.core.source import Box, Reader
from streamsketch.linalg.arrays import Array
from streamsketch.sources.described import Described

T = TypeVar("T")


class View(Described):
    def __init__(self, stored: Described) -> None:
        self.stored = stored
        self.name, self.paths = stored.name, stored.paths
        self.shape, self.dtype, self.chunks = stored.shape, stored.dtype, stored.chunks
        self.compressed, self.column_major = stored.compressed, stored.column_major
        self.remote, self.in_memory = stored.remote, stored.in_memory

    @abstractmethod
    def converter(self) -> Callable[[Array], Array]:
        """Return one thread's function from stored values to shown ones."""

    def stored_axes(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return per_axis

    def open(self) -> Reader:
        return _ViewReader(self)

    def fingerprint(self) -> str:
        return f"{type(self).__name__} {self.stored.fingerprint()}"

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return self.stored.reader_bytes(self.stored_axes(extents))


class Reversed(View):
    """The axes in the opposite order, as MATLAB shows what it stores."""

    def __init__(self, stored: Described) -> None:
        super().__init__(stored)
        self.shape, self.chunks = stored.shape[::-1], stored.chunks[::-1]
        self.column_major = not stored.column_major

    def converter(self) -> Callable[[Array], Array]:
        return np.transpose

    def stored_axes(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return per_axis[::-1]


class OneRow(View):
    """A whole array behind a new first axis of length one."""

    def __init__(self, stored: Described) -> None:
        super().__init__(stored)
        self.shape, self.chunks, self.column_major = (1, *stored.shape), (1, *stored.chunks), False

    def converter(self) -> Callable[[Array], Array]:
        return lambda values: values[np.newaxis]

    def stored_axes(self, per_axis: tuple[T, ...]) -> tuple[T, ...]:
        return per_axis[1:]


class _ViewReader(Reader):
    def __init__(self, view: View) -> None:
        self._view, self._convert, self._reader = view, view.converter(), view.stored.open()

    def read(self, box: Box) -> Array:
        values = self._reader.read(self._view.stored_axes(box))
        self.bytes_read, self.missing_chunks = self._reader.bytes_read, self._reader.missing_chunks
        return self._convert(values)

    def close(self) -> None:
        self._reader.close()

"""Any file as a tree of groups and arrays, so that a convention is written once for all formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.described import Described


@dataclass(frozen=True)
class ArrayInfo:
    """An array in a file, as ``open_matrix`` would see it."""

    key: str
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...] | None  # None if it is not stored in dense chunks
    nbytes: int  # once decompressed
    sparse: bool = False


class Node(ABC):
    """A group or an array, valid while its container is open."""

    key = ""
    attrs: Mapping[str, Any] = {}
    shape: tuple[int, ...] | None = None  # None for a group
    dtype: DType = np.dtype(object)
    chunks: tuple[int, ...] | None = None
    entries: int | None = None  # if the format itself stores it as a sparse matrix

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the axes, if the file has them."""
        return ()

    @property
    def netcdf(self) -> bool:
        """Whether values that were never written hold NetCDF's default fill value."""
        return False

    def names(self) -> Iterable[str]:
        return ()

    def child(self, name: str) -> "Node | None":
        return None

    @abstractmethod
    def source(self, strict: bool) -> Described:
        """Return the values as they are stored."""

    def values(self) -> Array:
        """Read a small array whole. It may hold strings or records."""
        return read_whole(self.source(strict=False))

    def find(self, key: str) -> "Node | None":
        node: Node | None = self
        for name in filter(None, key.split("/")):
            node = node and node.child(name)
        return node

    def children(self) -> Iterator["Node"]:
        return filter(None, map(self.child, sorted(self.names())))


class Container(ABC):
    """A picklable description of a file or a store."""

    name: str

    @abstractmethod
    def root(self) -> AbstractContextManager[Node]: ...


def array_name(container: str, key: str) -> str:
    return f"{container}[{key}]" if key else container


def read_whole(source: Described) -> Array:
    reader = source.open()
    try:
        return np.asarray(reader.read(tuple(slice(0, length) for length in source.shape)))
    finally:
        reader.close()


def plain(value: Any) -> Any:
    """Turn an attribute's bytes into text, and unwrap an array of one value."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value

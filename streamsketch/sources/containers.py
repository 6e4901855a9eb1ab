"""Any file as a tree of groups and arrays, so that a convention is written once for all formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.described import Described
from streamsketch.sources.stores.base import Location


@dataclass(frozen=True)
class ArrayInfo:
    """An array in a file, as ``open_matrix`` would see it."""

    key: str
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...] | None  # None if it is not stored in dense chunks
    nbytes: int  # once decompressed
    sparse: bool = False

    def reversed(self) -> "ArrayInfo":
        return replace(self, shape=self.shape[::-1], chunks=self.chunks and self.chunks[::-1])


class Node:
    """A group or an array, valid while its container is open."""

    key = ""
    attrs: Mapping[str, Any] = {}
    shape: tuple[int, ...] | None = None  # None for a group
    dtype: DType = np.dtype(object)
    chunks: tuple[int, ...] | None = None
    dims: tuple[str, ...] = ()  # the names of the axes, if the file has them
    netcdf = False  # floats that were never written hold NetCDF's default fill value

    @property
    def entries(self) -> int | None:
        """The stored entries, if the format itself knows this as a sparse matrix."""
        return None

    def names(self) -> Iterable[str]:
        return ()

    def child(self, name: str) -> "Node | None":
        return None

    def source(self, strict: bool) -> Described:
        """Return an array's values as they are stored."""
        raise TypeError(f"{self.key} is a group")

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
    matlab = False  # an HDF5 file behind MATLAB's header

    @abstractmethod
    def root(self) -> AbstractContextManager[Node]: ...


class SingleFile(Container, Node):
    """A file that is its own root, and holds no handle."""

    members: Mapping[str, Node] = {}

    def __init__(self, file: Location) -> None:
        self.file, self.name = file, file.name

    def root(self) -> AbstractContextManager[Node]:
        return nullcontext(self)

    def names(self) -> Iterable[str]:
        return self.members

    def child(self, name: str) -> Node | None:
        return self.members.get(name)


def array_name(container: str, key: str) -> str:
    return f"{container}[{key}]" if key else container


def read_whole(source: Described) -> Array:
    with closing(source.open()) as reader:
        return np.asarray(reader.read(tuple(slice(0, length) for length in source.shape)))


def plain(value: Any) -> Any:
    """Turn an attribute's bytes into text, and unwrap an array of one value."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value

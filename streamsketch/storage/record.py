"""The stored format: named arrays and JSON metadata, in a plain Zarr group or HDF5 file."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from deflate import crc32

from streamsketch.core.checksum import checksum
from streamsketch.core.errors import InputError, StreamsketchError
from streamsketch.core.summary import printable
from streamsketch.linalg.arrays import Array
from streamsketch.storage.location import StoragePath

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "streamsketch_format"
TEXT_ATTRIBUTES = ("kind", "metadata", "arrays")
CHECKSUM_ATTRIBUTE = "crc32"
ARRAY_KIND = "array"  # a record of one array


@dataclass
class Record:
    """A result, a sketch or a step of a checkpoint."""

    kind: str
    metadata: dict[str, Any]
    arrays: dict[str, Any] = field(default_factory=dict)
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def add(self, name: str, array: Any, *dims: str) -> None:
        if array is not None:
            self.arrays[name], self.dims[name] = array, dims

    def add_part(self, part: str, arrays: Mapping[str, Any]) -> None:
        """Store arrays in a subgroup, which xarray leaves alone."""
        self.arrays |= {f"{part}/{name}": array for name, array in arrays.items()}

    def part(self, part: str) -> dict[str, Array]:
        prefix = f"{part}/"
        return {n.removeprefix(prefix): np.asarray(a) for n, a in self.arrays.items() if n.startswith(prefix)}

    def attributes(self) -> dict[str, Any]:
        texts = self.kind, json.dumps(self.metadata), json.dumps(list(self.arrays))
        attributes = dict(zip(TEXT_ATTRIBUTES, texts, strict=True))
        return {
            VERSION_ATTRIBUTE: FORMAT_VERSION,
            **attributes,
            CHECKSUM_ATTRIBUTE: _text_checksum(attributes),
        }


class StoredArray:
    """An array that stays on disk. It supports slicing and ``np.asarray``."""

    in_memory = False

    def __init__(self, location: StoragePath, name: str, transposed: bool = False, owner: Any = None) -> None:
        """``owner`` is kept alive, for a temporary folder that must last as long as the array."""
        self.name, self.transposed, self.owner = name, transposed, owner
        self.location = location

    @property
    def location(self) -> StoragePath:
        return self._location

    @location.setter
    def location(self, location: StoragePath) -> None:
        with _reading(location) as group:
            shape, self.dtype = tuple(group[self.name].shape), np.dtype(group[self.name].dtype)
            self._location, self._stamp = location, group.attrs.get(CHECKSUM_ATTRIBUTE)
        self.shape = shape[::-1] if self.transposed else shape
        self.ndim, self.nbytes = len(shape), math.prod(shape) * self.dtype.itemsize

    @property
    def T(self) -> "StoredArray":
        transpose = object.__new__(StoredArray)
        vars(transpose).update(vars(self), transposed=not self.transposed, shape=self.shape[::-1])
        return transpose

    def fingerprint(self) -> str:
        return f"{self.name} {self.shape} {self._stamp}"

    def __getitem__(self, index: Any) -> Array:
        wanted, order = _outer_index(index, self.shape)
        with _reading(self.location) as group:
            if self._stamp not in (None, group.attrs.get(CHECKSUM_ATTRIBUTE)):
                raise InputError(f"{self.location} now holds another result. Open it again with ss.load.")
            array = group[self.name]
            values = _take(array, wanted[::-1]).T if self.transposed else _take(array, wanted)
        selected: Array = values[order]
        return selected

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __repr__(self) -> str:
        return printable(f"<{self.name} {' x '.join(map(str, self.shape))} {self.dtype} in {self.location}>")


def _outer_index(index: Any, shape: tuple[int, ...]) -> tuple[list[slice | Array], tuple[Any, ...]]:
    """Split a NumPy index into the increasing positions that HDF5 and Zarr take, and an index into those."""
    parts = list(index) if isinstance(index, tuple) else [index]
    gap = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    used = sum(part is not None and part is not ... for part in parts)
    if used > len(shape):
        raise IndexError(f"too many indices: the array has {len(shape)} axes")
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - used)
    wanted: list[slice | Array] = []
    order: list[Any] = []
    for part in parts:
        if part is None:
            order.append(None)
            continue
        positions = range(shape[len(wanted)])
        if isinstance(part, slice):
            span = positions[part]
            forward = span if span.step > 0 else span[::-1]
            wanted.append(slice(forward.start, forward[-1] + 1, forward.step) if span else slice(0, 0))
            order.append(slice(None, None, 1 if span.step > 0 else -1))
        else:
            chosen = np.asarray(positions[part] if np.ndim(part) == 0 else np.arange(len(positions))[part])
            unique, inverse = np.unique(chosen, return_inverse=True)
            wanted.append(unique if unique.size else slice(0, 0))
            order.append(inverse.reshape(chosen.shape)[()])
    return wanted, tuple(order)


def _take(array: Any, wanted: list[slice | Array]) -> Array:
    """Read the outer product of ``wanted``. HDF5 takes a list on one axis only."""
    listed = [axis for axis, part in enumerate(wanted) if not isinstance(part, slice)]
    values = np.asarray(array[tuple(slice(None) if a in listed[1:] else p for a, p in enumerate(wanted))])
    for axis in listed[1:]:
        values = values.take(np.asarray(wanted[axis]), axis)
    return values


@contextmanager
def open_group(location: StoragePath) -> Iterator[Any]:
    if location.is_folder():
        import zarr

        store = location.zarr_store(read_only=True)
        with location.guarded():
            # Only version 3: the metadata of version 2 can name a codec that unpickles.
            yield zarr.open_group(store, mode="r", zarr_format=3, use_consolidated=False)
    else:
        import h5py

        with (
            location.guarded(),
            location.filesystem.open(location.path) as handle,
            h5py.File(handle, "r") as file,
        ):
            yield file


@contextmanager
def _reading(location: StoragePath) -> Iterator[Any]:
    try:
        with open_group(location) as group:
            yield group
    except StreamsketchError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        state = f"is damaged ({error})" if location.exists() else "has been moved or deleted"
        raise InputError(f"{location} {state}. Restore it from a copy, or compute it again.") from error


def is_record(location: StoragePath) -> bool:
    try:
        with _reading(location) as group:
            return VERSION_ATTRIBUTE in group.attrs
    except StreamsketchError:
        return False


def is_factor(name: str, array: Any) -> bool:
    """Say whether an array may be left on disk, and read in parts."""
    return "/" not in name and len(array.shape) == 2 and array.dtype.kind in "fc" and 0 not in array.shape


def is_whole(array: Any) -> bool:
    """Say whether an array has all its chunks. Zarr would read an absent one as zeros."""
    return not hasattr(array, "nchunks") or not array.size or array.nchunks_initialized == array.nchunks


def read_record(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None, largest: float = math.inf
) -> Record:
    """Read a record. Factors above ``largest`` bytes stay on disk."""
    location = StoragePath.of(path, storage_options)
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    if not is_record(location):
        raise InputError(f"{location} is not a complete streamsketch result. Make one with out= or .save().")
    with _reading(location) as group:
        attributes = dict(group.attrs)
        if (version := attributes[VERSION_ATTRIBUTE]) > FORMAT_VERSION:
            raise InputError(f"{location} has format version {version}. Upgrade streamsketch to read it.")
        if attributes[CHECKSUM_ATTRIBUTE] != _text_checksum(attributes):
            raise ValueError("its attributes fail their checksum")
        record = Record(attributes["kind"], json.loads(attributes["metadata"]))
        for name in json.loads(attributes["arrays"]):
            if not is_whole(array := group[name]):
                raise ValueError(f"chunks of {name} are absent")
            stays = is_factor(name, array) and array.nbytes > largest
            record.arrays[name] = StoredArray(location, name) if stays else _values(array)
    return record


def _text_checksum(attributes: Mapping[str, str]) -> int:
    return int(crc32("".join(attributes[name] for name in TEXT_ATTRIBUTES).encode()))


def _values(array: Any) -> Array:
    if array.dtype.kind in "OT":
        strings = array.asstr()[...] if hasattr(array, "asstr") else array[...]
        return np.array(np.asarray(strings).tolist(), str)
    values = np.asarray(array[...])
    if CHECKSUM_ATTRIBUTE in array.attrs and array.attrs[CHECKSUM_ATTRIBUTE] != checksum(values):
        raise ValueError(f"{array.name} fails its checksum")
    return values

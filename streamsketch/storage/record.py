"""The stored format: named arrays and JSON metadata, in a plain Zarr group or HDF5 file."""

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array
from streamsketch.storage.location import Location

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "streamsketch_format"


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
        return {
            VERSION_ATTRIBUTE: FORMAT_VERSION,
            "kind": self.kind,
            "metadata": json.dumps(self.metadata),
            "arrays": json.dumps(list(self.arrays)),
        }


class StoredArray:
    """An array that stays on disk. It supports slicing and ``np.asarray``."""

    in_memory = False

    def __init__(self, location: Location, name: str, transposed: bool = False, owner: Any = None) -> None:
        """``owner`` is kept alive, for a temporary folder that must last as long as the array."""
        self.location, self.name, self.transposed, self.owner = location, name, transposed, owner
        with open_group(location) as group:
            shape, self.dtype = tuple(group[name].shape), np.dtype(group[name].dtype)
        self.shape = shape[::-1] if transposed else shape
        self.ndim, self.nbytes = len(shape), math.prod(shape) * self.dtype.itemsize

    @property
    def T(self) -> "StoredArray":
        return StoredArray(self.location, self.name, not self.transposed, self.owner)

    def __getitem__(self, index: Any) -> Array:
        index = index if isinstance(index, tuple) else (index,)
        if self.transposed:
            index = (*(part for part in index if part is not ...), slice(None), slice(None))[1::-1]
        with open_group(self.location) as group:
            values = _take(group[self.name], index)
        return values.T if self.transposed else values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __repr__(self) -> str:
        return f"<{self.name} {' x '.join(map(str, self.shape))} {self.dtype} in {self.location}>"


def _take(array: Any, index: tuple[Any, ...]) -> Array:
    """Index as NumPy would. HDF5 and Zarr themselves take only increasing positions."""
    for axis, part in enumerate(index):
        if isinstance(part, list | np.ndarray) or (isinstance(part, slice) and (part.step or 1) < 0):
            wanted, order = np.unique(np.arange(array.shape[axis])[part], return_inverse=True)
            before = (slice(None),) * axis
            return np.asarray(array[(*before, wanted)])[(*index[:axis], order, *index[axis + 1 :])]
    return np.asarray(array[index])


@contextmanager
def open_group(location: Location) -> Iterator[Any]:
    if location.is_folder():
        import zarr

        yield zarr.open_group(location.zarr_store(read_only=True), mode="r", use_consolidated=False)
    else:
        import h5py

        with location.filesystem.open(location.path) as handle, h5py.File(handle, "r") as file:
            yield file


def is_record(location: Location) -> bool:
    try:
        with open_group(location) as group:
            return VERSION_ATTRIBUTE in group.attrs
    except (OSError, ValueError):
        return False


def read_record(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None, largest: float = math.inf
) -> Record:
    """Read a record. Factors above ``largest`` bytes stay on disk."""
    location = Location.of(path, storage_options)
    if not location.exists():
        raise InputError(f"{location} does not exist. Check the path.")
    if not is_record(location):
        raise InputError(f"{location} is not a complete streamsketch result. Make one with out= or .save().")
    try:
        with open_group(location) as group:
            if (version := group.attrs[VERSION_ATTRIBUTE]) > FORMAT_VERSION:
                raise InputError(f"{location} has format version {version}. Upgrade streamsketch to read it.")
            record = Record(str(group.attrs["kind"]), json.loads(group.attrs["metadata"]))
            for name in json.loads(group.attrs["arrays"]):
                array = group[name]
                if hasattr(array, "nchunks") and array.size and array.nchunks_initialized != array.nchunks:
                    raise OSError(f"chunks of {name} are absent")
                is_factor = array.ndim == 2 and array.dtype.kind in "fc"
                record.arrays[name] = (
                    StoredArray(location, name) if is_factor and array.nbytes > largest else _values(array)
                )
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{location} is damaged ({error}). Restore it from a copy, or compute it again."
        ) from error
    return record


def checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values).view(np.uint8).ravel().data)


def _values(array: Any) -> Array:
    if array.dtype.kind in "OT":
        strings = array.asstr()[...] if hasattr(array, "asstr") else array[...]
        return np.array(np.asarray(strings).tolist(), str)
    values = np.asarray(array[...])
    if "crc32" in array.attrs and array.attrs["crc32"] != checksum(values):
        raise OSError(f"{array.name} fails its checksum")
    return values

"""An HDF5 file as a tree. NetCDF-4, h5ad, 10x, loom and MATLAB v7.3 files are all HDF5."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array
from streamsketch.sources.containers import Container, Node, array_name, plain
from streamsketch.sources.described import Described
from streamsketch.sources.formats.hdf5_datasets import dataset_source
from streamsketch.sources.formats.hdf5_files import Hdf5File
from streamsketch.sources.formats.hdf5_library import value_dtype
from streamsketch.sources.stores.base import join

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


class Hdf5Tree(Container):
    def __init__(self, file: Hdf5File, *, matlab: bool = False) -> None:
        self._file, self.name, self.matlab = file, file.name, matlab

    @contextmanager
    def root(self) -> Iterator[Node]:
        with self._file.open() as handle:
            yield _Hdf5Node(self._file, handle, "", ())


class _Hdf5Node(Node):
    def __init__(self, file: Hdf5File, item: Any, key: str, ancestors: tuple[Any, ...]) -> None:
        self._file, self._item, self.key, self._ancestors = file, item, key, ancestors
        self.attrs = _Attributes(item.attrs)
        self._children: dict[str, Node | None] = {}
        if isinstance(item, h5py.Dataset):
            self.shape, self.chunks = item.shape or (), item.chunks
            self.netcdf = "DIMENSION_LIST" in self.attrs
            with suppress(TypeError):  # a type that NumPy does not have
                self.dtype = value_dtype(item.dtype)

    @functools.cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(scale.name.rpartition("/")[2] for scale in self._scales)

    def names(self) -> Iterable[str]:
        return () if self.shape is not None else list(self._item)

    def child(self, name: str) -> Node | None:
        if name not in self._children:  # conventions ask again and again, for each of thousands of files
            self._children[name] = self._open_child(name)
        return self._children[name]

    def _open_child(self, name: str) -> Node | None:
        item = None if self.shape is not None else self._item.get(name)  # None for a broken link too
        ancestors = (*self._ancestors, self._item)
        if not isinstance(item, h5py.Group | h5py.Dataset) or item in ancestors:  # links can form a loop
            return None
        node = _Hdf5Node(self._file, item, join(self.key, name), ancestors)
        return None if str(node.attrs.get("NAME", "")).startswith(_ONLY_A_DIMENSION) else node

    def source(self, strict: bool) -> Described:
        name = array_name(self._file.name, self.key)
        self._require_all_records(name)
        return dataset_source(self._file.holding(self._item), self._item, name, strict)

    def values(self) -> Array:
        import hdf5plugin  # noqa: F401

        return np.asarray(self._item[()])

    @functools.cached_property
    def _scales(self) -> list[Any]:
        """Return the dataset that stands for each dimension, if all have one."""
        if self.attrs.get("CLASS") == "DIMENSION_SCALE" and self._item.ndim == 1:
            return [self._item]
        attached = self._item.attrs.get("DIMENSION_LIST", ())
        return [self._item.file[scales[0]] for scales in attached] if all(map(len, attached)) else []

    def _require_all_records(self, name: str) -> None:
        """NetCDF shows a variable as long as the longest that shares its unlimited dimension."""
        for axis, scale in enumerate(self._scales if self.netcdf else ()):
            if scale.maxshape != (None,):
                continue
            sharing = [(scale.file[user], a) for user, a in scale.attrs.get("REFERENCE_LIST", ()) if user]
            records = max(item.shape[a] for item, a in [(scale, 0), *sharing])
            if (written := self._item.shape[axis]) < records:
                raise InputError(
                    f"{name} has only {written} of the file's {records} records along {self.dims[axis]!r}. "
                    f"Open it with xarray, and pass the variable's .isel({self.dims[axis]}=slice({written}))."
                )


class _Attributes(Mapping[str, Any]):
    """Read one at a time: most are never needed, and h5py cannot read every kind."""

    def __init__(self, attrs: Any) -> None:
        self._attrs = attrs

    def __getitem__(self, name: str) -> Any:
        if name not in self._attrs:
            raise KeyError(name)
        return plain(self._attrs[name])

    def __contains__(self, name: object) -> bool:
        return name in self._attrs

    def __iter__(self) -> Iterator[str]:
        yield from self._attrs

    def __len__(self) -> int:
        return len(self._attrs)

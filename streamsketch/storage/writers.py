"""Writes a record as Zarr or HDF5, with the dimension names that xarray looks for."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsketch.core.checksum import checksum
from streamsketch.linalg.arrays import Array, DType, slabs
from streamsketch.storage.location import StoragePath
from streamsketch.storage.record import (
    CHECKSUM_ATTRIBUTE,
    Record,
    StoredArray,
    is_factor,
    is_whole,
    open_group,
)

SLAB_ENTRIES = 2**20


@dataclass(frozen=True)
class ZarrTarget:
    """An array to write to, from any process."""

    group: StoragePath
    dtype: DType
    array: Any = field(repr=False)

    def __setitem__(self, index: Any, values: Array) -> None:
        with self.group.guarded():
            self.array[index] = values


def create_zarr_array(
    group: StoragePath,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    chunks: tuple[int, ...],
    dims: tuple[str, ...],
) -> ZarrTarget:
    import zarr
    from zarr.codecs import Crc32cCodec

    with group.guarded():
        array = zarr.create_array(
            group.zarr_store(read_only=False),
            name=name,
            shape=shape,
            chunks=chunks,
            dtype=str if dtype.kind == "U" else dtype.str,
            compressors=Crc32cCodec(),  # factors are too close to noise to compress
            dimension_names=dims or [f"{name.rpartition('/')[2]}_{axis}" for axis in range(len(shape))],
            config={"write_empty_chunks": True},  # so an absent chunk always means damage
            zarr_format=3,
        )
    return ZarrTarget(group, dtype, array)


def write_zarr(record: Record, group: StoragePath) -> None:
    import zarr

    for name, array in record.arrays.items():
        if isinstance(array, StoredArray) and array.location == group:  # a pass has written it in place
            with open_group(group) as opened:
                if not is_whole(opened[name]):
                    raise OSError(f"chunks of {name} have gone from {group}")
            continue
        dims = record.dims.get(name, ())
        _copy(array, create_zarr_array(group, name, array.shape, array.dtype, _chunks(array.shape), dims))
    store = group.zarr_store(read_only=False)
    # xarray warns without consolidated metadata, and zarr with it.
    with group.guarded(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.open_group(store, mode="a", zarr_format=3).update_attributes(record.attributes())
        zarr.consolidate_metadata(store, zarr_format=3)


def write_hdf5(record: Record, location: StoragePath) -> None:
    import h5py

    # On a full disk HDF5 crashes the process, unless it writes through a Python file and caches no chunk.
    options = {"rdcc_nbytes": 0, "libver": ("v108", "v110")}  # from 1.8 on, headers have checksums
    with open(location.path, "w+b") as handle, h5py.File(handle, "w", **options) as file:
        for name, array in record.arrays.items():
            if is_factor(name, array):
                chunks = _chunks(array.shape)
                _copy(
                    array, file.create_dataset(name, array.shape, array.dtype, chunks=chunks, fletcher32=True)
                )
            elif array.dtype.kind == "U":
                file.create_dataset(name, data=array.astype(object), dtype=h5py.string_dtype())
            else:
                file.create_dataset(name, data=array).attrs[CHECKSUM_ATTRIBUTE] = checksum(array)
            for axis, dim in enumerate(record.dims.get(name, ())):
                if dim not in file:
                    scale = file.create_dataset(dim, (array.shape[axis],), "f4")
                    scale.make_scale(f"This is a netCDF dimension but not a netCDF variable.{len(scale):10}")
                file[name].dims[axis].attach_scale(file[dim])
        file.attrs.update(record.attributes())


def _slabs(shape: tuple[int, ...]) -> tuple[int, list[slice]]:
    """Return the longest axis, and slices along it of a few MiB each."""
    axis = int(np.argmax(shape))
    return axis, slabs(shape[axis], math.prod(shape) // max(shape[axis], 1), SLAB_ENTRIES)


def _chunks(shape: tuple[int, ...]) -> tuple[int, ...]:
    axis, parts = _slabs(shape)
    return tuple(max(parts[0].stop if each == axis and parts else n, 1) for each, n in enumerate(shape))


def _copy(array: Any, target: Any) -> None:
    axis, parts = _slabs(array.shape)
    for part in parts:
        index = (*(slice(None),) * axis, part)
        target[index] = array[index]

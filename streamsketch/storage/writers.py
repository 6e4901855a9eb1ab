"""Writes a record as Zarr or HDF5, with the dimension names that xarray looks for."""

import math
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import DType, slabs
from streamsketch.storage.location import Location
from streamsketch.storage.record import Record, StoredArray, checksum

SLAB_ENTRIES = 2**20


def create_zarr_array(
    group: Location,
    name: str,
    shape: tuple[int, ...],
    dtype: DType,
    chunks: tuple[int, ...],
    dims: tuple[str, ...],
) -> Any:
    import zarr
    from zarr.codecs import Crc32cCodec

    return zarr.create_array(
        group.zarr_store(read_only=False),
        name=name,
        shape=shape,
        chunks=chunks,
        dtype=str if dtype.kind == "U" else dtype,
        compressors=Crc32cCodec(),  # factors are too close to noise to compress
        dimension_names=dims or None,
        config={"write_empty_chunks": True},  # so an absent chunk always means damage
    )


def write_zarr(record: Record, group: Location) -> None:
    import zarr

    for name, array in record.arrays.items():
        if isinstance(array, StoredArray) and array.location == group:
            continue  # the engine has written it in place
        axis, parts = _slabs(array.shape)
        chunks = [max(length, 1) for length in array.shape]
        chunks[axis] = parts[0].stop if parts else 1
        _copy(
            array,
            create_zarr_array(
                group, name, array.shape, array.dtype, tuple(chunks), record.dims.get(name, ())
            ),
        )
    zarr.open_group(group.zarr_store(read_only=False), mode="a").update_attributes(record.attributes())


def write_hdf5(record: Record, path: str) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for name, array in record.arrays.items():
            is_text = array.dtype.kind == "U"
            dataset = file.create_dataset(name, array.shape, h5py.string_dtype() if is_text else array.dtype)
            _copy(array.astype(object) if is_text else array, dataset)
            if isinstance(array, np.ndarray) and not is_text:
                dataset.attrs["crc32"] = checksum(array)
            for axis, dim in enumerate(record.dims.get(name, ())):
                if dim not in file:
                    scale = file.create_dataset(dim, (array.shape[axis],), "f4")
                    scale.make_scale(f"This is a netCDF dimension but not a netCDF variable.{len(scale):10}")
                dataset.dims[axis].attach_scale(file[dim])
        file.attrs.update(record.attributes())


def _slabs(shape: tuple[int, ...]) -> tuple[int, list[slice]]:
    """Return the longest axis, and slices along it of a few MiB each."""
    axis = int(np.argmax(shape))
    return axis, slabs(shape[axis], math.prod(shape) // max(shape[axis], 1), SLAB_ENTRIES)


def _copy(array: Any, target: Any) -> None:
    axis, parts = _slabs(array.shape)
    for part in parts:
        index = (*(slice(None),) * axis, part)
        target[index] = array[index]

"""From an object of another library to a source."""

from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.sources.anndata_objects import anndata_matrix
from streamsketch.sources.data_arrays import data_array_source, only_variable
from streamsketch.sources.described import Described
from streamsketch.sources.files import contained_source
from streamsketch.sources.formats.zarr import ZarrStore
from streamsketch.sources.kinds import is_a, is_sparse
from streamsketch.sources.memory import array_source


def object_source(value: Any, key: str | None, strict: bool) -> Described:
    if is_a(value, "h5py", "Group", "Dataset"):
        return _hdf5_source(value, key, strict)
    if is_a(value, "zarr", "Group", "Array"):
        return _zarr_source(value.store, value.path, key, strict)
    if is_a(value, "zarr.abc.store", "Store"):
        return _zarr_source(value, "", key, strict)
    if is_a(value, "anndata.abc", "CSRDataset", "CSCDataset"):
        return object_source(value.group, key, strict)
    if is_a(value, "anndata", "AnnData"):
        matrix, description = anndata_matrix(value, key)
        return object_source(matrix, None, strict).described_by(description)
    if is_a(value, "xarray", "Dataset"):
        return data_array_source(only_variable(value, key))
    if key is not None:
        raise InputError(f"key={key!r} picks an array inside a file, but this is a {type(value).__name__}.")
    if is_a(value, "xarray", "DataArray"):
        return data_array_source(value)
    if is_sparse(value):
        from streamsketch.sources.sparse import scipy_source

        return scipy_source(value)
    if is_a(value, "dask.array", "Array"):
        from streamsketch.sources.dask_arrays import DaskSource

        return DaskSource(value)
    return array_source(_as_array(value))


def _hdf5_source(item: Any, key: str | None, strict: bool) -> Described:
    from streamsketch.sources.formats.hdf5 import Hdf5Tree
    from streamsketch.sources.formats.hdf5_files import adopt

    if not item:
        raise InputError("The HDF5 file has been closed. Keep it open, or pass its path.")
    return contained_source(Hdf5Tree(adopt(item.file)), key, strict, item.name.strip("/"))


def _zarr_source(store: Any, path: str, key: str | None, strict: bool) -> Described:
    from streamsketch.sources.stores.adopted import adopt

    return contained_source(ZarrStore(adopt(store)), key, strict, path)


def _as_array(value: Any) -> Any:
    try:
        values = np.asanyarray(value)
    except ValueError as error:
        raise InputError(f"The input is not a rectangular array ({error}).") from None
    if not values.ndim:
        raise InputError(
            f"A {type(value).__name__} is not a matrix. Pass a path, an array, or an iterator of row blocks."
        )
    if values.dtype == object and not any(isinstance(item, str | bytes) for item in values.flat):
        try:
            return values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"The input holds objects that are not real numbers ({error}).") from None
    return values

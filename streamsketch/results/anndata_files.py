"""Adds elements to an AnnData on disk, all or none, and leaves the rest of it where it is."""

import json
import os
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

from streamsketch.core.errors import InputError, require
from streamsketch.linalg.arrays import Array, slabs
from streamsketch.sources.conventions.recognition import recognise
from streamsketch.sources.conventions.single_cell import AnnData
from streamsketch.sources.conventions.tables import Table, row_names
from streamsketch.sources.files import container_at, locate
from streamsketch.sources.formats.zarr import ZarrStore
from streamsketch.storage.disk import explained_failure
from streamsketch.storage.transaction import transaction

# By group and name: a dictionary, or a matrix that can be sliced by rows.
Elements: TypeAlias = dict[tuple[str, str], Any]


def target_names(target: str | os.PathLike[str]) -> tuple[Array, Array]:
    """Return the names of a file's cells and genes, or refuse a file that cannot be added to."""
    require("anndata", "anndata", "write_anndata")
    location = locate(target, None)
    if "://" in location.name:
        raise InputError(f"{location.name} cannot be changed safely from afar. Write to a local copy.")
    container = container_at(location)
    with container.root() as root:
        cells, genes = (row_names(root, Table(table)) for table in ("obs", "var"))
        if not isinstance(recognise(container, root), AnnData) or cells is None or genes is None:
            raise InputError(f"{location.name} is not an AnnData. Read it with scanpy, and pass the object.")
        if (table := root.child("obs")) and table.shape is not None:
            raise InputError(
                f"{location.name} has the layout from before anndata 0.7. Read it with anndata, and pass the object."
            )
    if isinstance(container, ZarrStore) and location.file_size() is not None:
        raise InputError(f"{location.name} is a zip, which cannot be changed in place. Unzip it first.")
    return cells, genes


def add_to_file(target: str | os.PathLike[str], elements: Elements) -> None:
    path = Path(locate(target, None).name).resolve()
    with explained_failure(f"add to {path}"):
        (_add_to_zarr if path.is_dir() else _add_to_hdf5)(path, elements)


def _add_to_hdf5(path: Path, elements: Elements) -> None:
    import h5py

    with transaction(path) as pending, h5py.File(pending, "r+") as root:
        # Nothing is deleted until all is written, or HDF5 would put the new values in its place.
        for (group, name), value in elements.items():
            _write(root, group, f"{name}.partial", value)
        for group, name in elements:
            root[group].pop(name, None)
            root[group].move(f"{name}.partial", name)


def _add_to_zarr(path: Path, elements: Elements) -> None:
    """Build the elements beside the store, and move them in."""
    import zarr

    index = path / "zarr.json" if (path / "zarr.json").exists() else path / ".zmetadata"
    version: Any = 3 if index.name == "zarr.json" else 2
    before = index.read_bytes() if index.exists() else b"{}"
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.partial-", dir=path.parent) as scratch:
        staged = zarr.create_group(Path(scratch, "new"), zarr_format=version)
        for (group, name), value in elements.items():
            _write(staged, group, name, value)
        with ExitStack() as undo:
            for group, name in elements:
                key = f"{group}/{name}" if (path / group).exists() else group
                moves = (path / key, Path(scratch, f"old-{group}")), (Path(scratch, "new", key), path / key)
                for origin, place in moves:
                    if origin.exists():
                        undo.callback(_move_back, place, origin)
                        origin.rename(place)
            # Readers trust consolidated metadata, which would hide the new elements.
            if any(map(json.loads(before).get, ("consolidated_metadata", "metadata"))):
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    zarr.consolidate_metadata(path, zarr_format=version)
            undo.pop_all()


def _move_back(place: Path, origin: Path) -> None:
    if not origin.exists():
        place.rename(origin)


def _write(root: Any, group: str, name: str, value: Any) -> None:
    from anndata.io import write_elem

    if group not in root:
        write_elem(root, group, {})
    if isinstance(value, dict):
        write_elem(root[group], name, value)
        return
    parts = slabs(*value.shape)
    if hasattr(root, "create_array"):
        chunks = (parts[0].stop, value.shape[1])
        array = root[group].create_array(name, shape=value.shape, dtype=value.dtype, chunks=chunks)
    else:
        array = root[group].create_dataset(name, value.shape, value.dtype)
    array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    for rows in parts:
        array[rows] = value[rows]

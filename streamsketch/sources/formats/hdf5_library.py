"""HDF5 datasets that h5py has to read: rare filters and types, virtual data, and live handles.

HDF5 reads data that it cannot find as the fill value, so its presence is checked here.
"""

import math
import os
from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.core.source import Box, Reader, box_shape, contiguous_chunks
from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.described import Described, clipped
from streamsketch.sources.faults import absent_chunk, changed, damaged
from streamsketch.sources.fingerprints import digest, digest_ends
from streamsketch.sources.formats.hdf5_files import Hdf5File, StoredFile
from streamsketch.sources.pieces import groups
from streamsketch.sources.stores.local import LocalStore

_CACHE_BYTES = 2**23  # HDF5's own caches


def value_dtype(stored: DType) -> DType:
    """Recognise MATLAB's complex numbers, which h5py shows as records."""
    if stored.names == ("real", "imag") and stored[0] == stored[1] and stored[0].char in "fd":
        return np.dtype(f"{stored[0].str[0]}c{stored.itemsize}")
    return np.dtype(stored.str) if stored.kind in "biufc" else stored


class LibrarySource(Described):
    def __init__(self, file: Hdf5File, dataset: Any, name: str, strict: bool) -> None:
        self.file, self.key, self.name, self.strict = file, dataset.name, name, strict
        self.shape, self.dtype = dataset.shape, value_dtype(dataset.dtype)
        parts = _parts(file, dataset, name)
        self._other_files = tuple(parts)
        self.paths = file.paths + self._other_files
        self.compressed = bool(dataset.id.get_create_plist().get_nfilters())
        self.remote = isinstance(file, StoredFile) and file.location.remote
        self.in_memory = not isinstance(file, StoredFile) or file.location.in_memory
        chunks = dataset.chunks or contiguous_chunks(self.shape, self.dtype)
        self.chunks = clipped(chunks, self.shape)
        self._chunk_bytes = max([math.prod(chunks) * self.dtype.itemsize, *parts.values()])

    def open(self) -> Reader:
        return _LibraryReader(self)

    def fingerprint(self) -> str:
        stamps = [LocalStore(path).fingerprint() for path in self._other_files]
        if isinstance(self.file, StoredFile):
            return digest([self.key, self.file.location.fingerprint(), *stamps])
        with self.file.open() as handle:
            dataset = handle[self.key]
            return digest([dataset.id.get_storage_size(), digest_ends(dataset), *stamps])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        return super().reader_bytes(extents) + 3 * self._chunk_bytes + _CACHE_BYTES


class _LibraryReader(Reader):
    def __init__(self, source: LibrarySource) -> None:
        import hdf5plugin  # noqa: F401  # registers its filters in this process

        self._source, self._buffer = source, Buffer()
        with ExitStack() as stack:
            self._dataset = dataset = stack.enter_context(source.file.open()).get(source.key)
            if not isinstance(dataset, h5py.Dataset) or dataset.shape != source.shape:
                raise changed(source.name)
            _parts(source.file, dataset, source.name)
            self._handles = stack.pop_all()

    def read(self, box: Box) -> Array:
        dataset, source = self._dataset, self._source
        values = self._buffer.array(box_shape(box), dataset.dtype)
        if values.size:
            try:
                self._count(box, values.nbytes)
                dataset.read_direct(values, box)
            except (OSError, RuntimeError) as error:
                raise damaged(source.name, f"h5py cannot read it, or lacks its filter: {error}") from error
            # HDF5 reads zeros from a file that was cut short after it was opened.
            local = isinstance(source.file, StoredFile) and source.file.folder
            if local and os.fstat(dataset.file.id.get_vfd_handle()).st_size < dataset.file.id.get_filesize():
                raise damaged(source.name, "the file was cut short while it was being read")
        return values.view(source.dtype)

    def close(self) -> None:
        self._handles.close()

    def _count(self, box: Box, size: int) -> None:
        dataset = self._dataset
        if dataset.chunks:
            for numbers, within, _ in groups(box, dataset.chunks, 1):
                chunk = tuple(each.start for each in numbers)
                corner = tuple(number * side for number, side in zip(chunk, dataset.chunks, strict=True))
                stored = dataset.id.get_chunk_info_by_coord(corner).size
                self._record(chunk, stored, within)
        else:
            written = dataset.is_virtual or dataset.id.get_storage_size()
            self._record((0,) * len(box), size if written else 0, box)

    def _record(self, chunk: tuple[int, ...], stored: int, within: Box) -> None:
        if not stored and self._source.strict:
            raise absent_chunk(self._source.name, chunk, strict=True)
        self.bytes_read += stored
        self.missing_chunks += not stored and not any(side.start for side in within)


def _parts(file: Hdf5File, dataset: Any, name: str) -> dict[str, int]:
    """Return the other files that hold the values, with their chunks' bytes. All must be there."""
    if not (dataset.is_virtual or dataset.external):
        return {}
    if file.folder is None:
        raise InputError(
            f"{name} keeps its values in other files. Pass the path of a local copy of them all."
        )
    parts: dict[str, int] = {}
    remaining = dataset.nbytes
    for path, start, size in dataset.external or ():
        path = os.path.abspath(
            os.path.join(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), path)
        )
        needed = min(size, remaining)
        if needed and not (os.path.isfile(path) and os.path.getsize(path) >= start + needed):
            raise damaged(name, f"its external file {path} is missing or too short")
        parts[path], remaining = 0, remaining - needed
    for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
        path = _virtual_file(file, mapping.file_name)
        try:
            with h5py.File(path, "r") as handle:
                part = handle[mapping.dset_name]
                if part.size < mapping.vspace.get_select_npoints():
                    raise KeyError(mapping.dset_name)
                parts |= _parts(StoredFile(LocalStore(path)), part, name)
                parts[path] = max(parts.get(path, 0), math.prod(part.chunks or (0,)) * part.dtype.itemsize)
        except (OSError, KeyError):
            raise damaged(name, f"its source {mapping.dset_name} in {path} is missing or too short") from None
    return parts


def _virtual_file(file: Hdf5File, recorded: str) -> str:
    """Look for a virtual dataset's source where HDF5 does."""
    if recorded == ".":
        return file.name
    relative = os.path.basename(recorded) if os.path.isabs(recorded) else recorded
    places = [os.path.join(file.folder or "", recorded), os.path.join(file.folder or "", relative), relative]
    return os.path.abspath(next(filter(os.path.exists, places), places[0]))

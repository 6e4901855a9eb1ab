"""HDF5 datasets read past h5py, whose global lock would let only one thread decompress."""

import threading
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from streamsketch.linalg.arrays import Array
from streamsketch.sources.chunked import ChunkedSource, Layout, Locator
from streamsketch.sources.codecs import Codecs, Decoder
from streamsketch.sources.described import Described
from streamsketch.sources.faults import changed
from streamsketch.sources.formats.hdf5_files import Hdf5File, StoredFile
from streamsketch.sources.formats.hdf5_library import LibrarySource, value_dtype
from streamsketch.sources.pieces import Index
from streamsketch.sources.stores.base import Extent, Fetcher

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32000: "lzf", 32001: "blosc", 32015: "zstd"}
# Older libraries list chunks slowly, or leave the user block out of their addresses.
_LISTS_CHUNKS = h5py.version.hdf5_version_tuple >= (1, 14, 4)
_INDEXING = threading.Lock()


def dataset_source(file: Hdf5File, dataset: Any, name: str, strict: bool) -> Described:
    if isinstance(file, StoredFile) and (layout := _direct_layout(dataset)):
        return _DirectSource(file, dataset.name, name, layout, strict)
    return LibrarySource(file, dataset, name, strict)


def _direct_layout(dataset: Any) -> Layout | None:
    """Describe a dataset whose bytes need nothing but the shared decoder."""
    creation, dtype = dataset.id.get_create_plist(), value_dtype(dataset.dtype)
    if dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype) or creation.get_external_count():
        return None
    fill = np.asarray(dataset.fillvalue, dataset.dtype).view(dtype)[()]
    if creation.get_layout() == h5py.h5d.CONTIGUOUS:
        return Layout.contiguous(dataset.shape, dtype, fill=fill)
    if creation.get_layout() != h5py.h5d.CHUNKED or not _LISTS_CHUNKS:
        return None
    filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    steps = tuple(_FILTERS.get(code, "other") for code, *_ in filters)
    level = max((options[0] for code, _, options, _ in filters if code == 32015 and options), default=0)
    codecs = Codecs(steps, dtype.itemsize, level)
    return Layout(dataset.shape, dtype, dataset.chunks, codecs, fill=fill) if codecs.supported else None


class _DirectSource(ChunkedSource):
    def __init__(self, file: StoredFile, key: str, name: str, layout: Layout, strict: bool) -> None:
        super().__init__(file.location, name, layout, strict)
        self._file, self._key, self.paths = file, key, file.paths
        self._index: tuple[str, _ChunkIndex] | None = None

    def locator(self, fetcher: Fetcher) -> Locator:
        version = self.fingerprint()
        with _INDEXING:
            if self._index is None or self._index[0] != version:
                with self._file.open() as handle:
                    dataset = handle.get(self._key)
                    layout = _direct_layout(dataset) if isinstance(dataset, h5py.Dataset) else None
                    if layout is None or replace(layout, fill=0) != replace(self.layout, fill=0):
                        raise changed(self.name)
                    self._index = version, _ChunkIndex(dataset, layout)
            return self._index[1]

    def fingerprint(self) -> str:
        return f"{self._key} {self.store.fingerprint()}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_index": None}


class _ChunkIndex:
    """Where every written chunk lies. The threads of a process share it."""

    def __init__(self, dataset: Any, layout: Layout) -> None:
        assert isinstance(layout.decoder, Codecs)
        self._codecs = layout.decoder
        self._grid = tuple(-(-n // side) for n, side in zip(layout.shape, layout.chunk_shape, strict=True))
        rows = _written_chunks(dataset)  # the first value's position, then address, size and mask
        rows = rows[(rows[:, :-3] < layout.shape).all(axis=1)]
        numbers = self._numbers(rows[:, :-3] // layout.chunk_shape)
        order = np.argsort(numbers)
        # The extra row is what a search past the last chunk finds.
        self._written = np.append(numbers[order], np.iinfo(np.int64).max)
        self._places = np.vstack([rows[order, -3:], [0, 0, 0]])

    def __call__(self, chunks: Sequence[Index]) -> list[tuple[Extent, Decoder] | None]:
        numbers = self._numbers(np.array(chunks))
        rows = np.searchsorted(self._written, numbers)
        present, codecs = (self._written[rows] == numbers).tolist(), self._codecs
        return [
            (Extent("", start, size), codecs.without(mask) if mask else codecs) if written else None
            for written, (start, size, mask) in zip(present, self._places[rows].tolist(), strict=True)
        ]

    def _numbers(self, chunks: Array) -> Array:
        return np.asarray(np.ravel_multi_index(tuple(chunks.T), [max(count, 1) for count in self._grid]))


def _written_chunks(dataset: Any) -> Array:
    flat = array("q")
    if dataset.chunks:
        dataset.id.chunk_iter(lambda c: flat.extend((*c.chunk_offset, c.byte_offset, c.size, c.filter_mask)))
    elif size := dataset.id.get_storage_size():  # after a user block, even unwritten data has an offset
        flat.extend((*[0] * dataset.ndim, dataset.id.get_offset(), size, 0))
    return np.array(flat, np.int64).reshape(-1, dataset.ndim + 3)

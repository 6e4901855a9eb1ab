"""A store that zarr has opened. Unless it is a plain folder or zip, every read goes through it."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from zarr import storage
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from streamsketch.core.errors import InputError
from streamsketch.core.secrets import Guard, public
from streamsketch.sources.fingerprints import digest, digest_values
from streamsketch.sources.stores.base import Blob, Extent, Fetcher, MemoryBlob, Store, join
from streamsketch.sources.stores.local import LocalStore
from streamsketch.sources.stores.remote import listing_digest
from streamsketch.sources.stores.zipped import ZipStore

T = TypeVar("T")


def adopt(store: Any) -> Store:
    if type(store) is storage.LocalStore:
        return LocalStore(store.root)
    if type(store) is storage.FsspecStore and store.fs.protocol == ("file", "local"):  # as dask opens a path
        return LocalStore(store.path)
    if type(store) is storage.ZipStore and store.read_only:
        return ZipStore(LocalStore(store.path))
    return _AdoptedStore(store)


class _AdoptedStore(Store, Fetcher):
    def __init__(self, store: Any) -> None:
        self._store = inner = store
        while isinstance(inner, storage.WrapperStore):
            inner = inner._store
        self._inner, options = inner, {}
        if isinstance(inner, storage.LocalStore | storage.ZipStore):
            self.paths = LocalStore(inner.root if isinstance(inner, storage.LocalStore) else inner.path).paths
            self.in_memory = isinstance(inner, storage.ZipStore) and not inner.read_only
        elif isinstance(inner, storage.FsspecStore):
            self.paths = (public(inner.fs.unstrip_protocol(inner.path)).removeprefix("file://"),)
            options = inner.fs.storage_options
            self.in_memory = "memory" in inner.fs.protocol
        else:
            self.in_memory = isinstance(inner, storage.MemoryStore)
        self.remote = not self.in_memory and not isinstance(inner, storage.LocalStore | storage.ZipStore)
        self.name = self.paths[0] if self.paths else f"a Zarr {type(inner).__name__}"
        self._guard = Guard(self.name, options)

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(self._inner, storage.ZipStore) and self.in_memory:
            # Unpickling would open the archive for writing again, which empties it.
            raise InputError(f"{self.name} is open for writing. Close it, and pass its path.")
        return self.__dict__

    def open(self) -> Fetcher:
        return self

    def fetch(self, extents: Sequence[Extent]) -> Iterator[Blob | None]:
        for reply in self._run(self._gather(extents)):
            yield None if reply is None else MemoryBlob(reply.as_numpy_array())

    def children(self, folder: str) -> list[str]:
        return self._run(_collect(self._store.list_dir(folder))) if self._store.supports_listing else []

    def fingerprint(self, key: str = "") -> str:
        inner, prefix = self._inner, key and f"{key}/"
        if isinstance(inner, storage.LocalStore):
            return LocalStore(inner.root).fingerprint(key)
        if isinstance(inner, storage.ZipStore):
            return digest((entry.filename, entry.CRC) for entry in inner._zf.infolist())
        if isinstance(inner, storage.MemoryStore):
            held = {name: data for name, data in inner._store_dict.items() if name.startswith(prefix)}
            each = max(2**15 // max(len(held), 1), 16)
            return digest((name, digest_values(data.as_numpy_array(), each)) for name, data in held.items())
        if isinstance(inner, storage.FsspecStore):
            from fsspec import filesystem

            files = getattr(inner.fs, "sync_fs", None) or filesystem(
                type(inner.fs).protocol[0], **{**inner.fs.storage_options, "asynchronous": False}
            )
            return self._guard.run(lambda: listing_digest(files, join(inner.path, key)))
        return digest(self._run(_sizes(inner, prefix)) if inner.supports_listing else [key])

    def _run(self, request: Coroutine[Any, Any, T]) -> T:
        return self._guard.run(lambda: sync(request))

    async def _gather(self, extents: Sequence[Extent]) -> list[Any]:
        prototype = default_buffer_prototype()
        return await asyncio.gather(*(self._store.get(e.key, prototype, _byte_range(e)) for e in extents))


def _byte_range(extent: Extent) -> ByteRequest | None:
    if extent.size is not None:
        return RangeByteRequest(extent.start, extent.start + extent.size)
    return SuffixByteRequest(-extent.start) if extent.start else None


async def _collect(names: AsyncIterator[str]) -> list[str]:
    return [name async for name in names]


async def _sizes(store: Any, prefix: str) -> list[tuple[str, int]]:
    keys = await _collect(store.list_prefix(prefix))
    return list(zip(keys, await asyncio.gather(*map(store.getsize, keys)), strict=True))

"""Finds the chunks of a Zarr array: under their own keys, or through the index of a shard."""

import json
import math
from collections.abc import Sequence

import numpy as np

from streamsketch.linalg.arrays import Array
from streamsketch.sources.chunked import ChunkedSource, Locator
from streamsketch.sources.codecs import Decoder, verified
from streamsketch.sources.containers import array_name
from streamsketch.sources.faults import changed, damaged
from streamsketch.sources.formats.zarr_metadata import Metadata, Sharding
from streamsketch.sources.pieces import Index
from streamsketch.sources.stores.base import DamageError, Extent, Fetcher, Store, join

_UNWRITTEN = 2**64 - 1


class ZarrSource(ChunkedSource):
    def __init__(self, store: Store, key: str, metadata: Metadata, strict: bool) -> None:
        layout, self._sharding = metadata.layout()
        super().__init__(store, array_name(store.name, key), layout, strict)
        self._key, self._metadata = key, metadata
        self.key_pattern = join(key.replace("%", "%%"), metadata.key_pattern())
        self._fetcher_bytes = store.fetcher_bytes(key)

    def locator(self, fetcher: Fetcher) -> Locator:
        if not self.remote:  # there it would cost a round trip, and only an absent chunk needs it
            self.confirm_absence()
        if self._sharding:
            return _Shards(self, self._sharding, fetcher)
        return lambda chunks: [(Extent(self.key_pattern % chunk), self.layout.decoder) for chunk in chunks]

    def confirm_absence(self) -> None:
        text = self.store.get(join(self._key, self._metadata.file))
        if text is None:
            raise self.store.missing()
        now, then = json.loads(text), self._metadata.document
        # Compared as text, since a NaN fill value differs from itself.
        if any(repr(now[field]) != repr(then[field]) for field in now.keys() & then.keys() if now[field]):
            raise changed(self.name)

    def fingerprint(self) -> str:
        return self.store.fingerprint(self._key)

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        total = super().reader_bytes(extents) + self._fetcher_bytes
        if self._sharding:
            sides = zip(extents, self._metadata.object_shape, self.shape, strict=True)
            shards = math.prod(
                min(-(-extent // side) + 1, -(-length // side)) for extent, side, length in sides
            )
            total += (shards + 2) * 16 * math.prod(self._sharding.counts)
        return total


class _Shards:
    """A locator that keeps the indexes of the shards that it met last."""

    def __init__(self, source: ZarrSource, sharding: Sharding, fetcher: Fetcher) -> None:
        self._source, self._sharding, self._fetcher = source, sharding, fetcher
        self._index_bytes = 16 * math.prod(sharding.counts) + 4 * sharding.checksum
        self._indexes: dict[str, Array | None] = {}

    def __call__(self, chunks: Sequence[Index]) -> list[tuple[Extent, Decoder] | None]:
        shards, inner = np.divmod(chunks, self._sharding.counts)
        keys = [self._source.key_pattern % tuple(shard) for shard in shards.tolist()]
        self._load(set(keys))
        found: list[tuple[Extent, Decoder] | None] = []
        for key, position in zip(keys, inner.tolist(), strict=True):
            index = self._indexes[key]
            start, size = (_UNWRITTEN, _UNWRITTEN) if index is None else index[tuple(position)].tolist()
            unwritten = start == size == _UNWRITTEN
            found.append(None if unwritten else (Extent(key, start, size), self._source.layout.decoder))
        return found

    def _load(self, keys: set[str]) -> None:
        self._indexes = {key: index for key, index in self._indexes.items() if key in keys}
        new = sorted(keys - self._indexes.keys())
        where = (0, self._index_bytes) if self._sharding.index_first else (-self._index_bytes, None)
        contents = self._fetcher.contents([Extent(key, *where) for key in new]) if new else []
        if None in contents:
            self._source.confirm_absence()
        for key, data in zip(new, contents, strict=True):
            self._indexes[key] = None if data is None else self._parse(key, data)

    def _parse(self, key: str, data: bytes) -> Array:
        try:
            if len(data) != self._index_bytes:
                raise DamageError("it is cut short")
            index = verified(data, "crc32c") if self._sharding.checksum else data
        except (DamageError, RuntimeError) as error:
            raise damaged(self._source.name, f"the index of shard {key} cannot be read: {error}") from None
        return np.frombuffer(index, "<u8").reshape(*self._sharding.counts, 2)

"""The files inside a zip archive. Those stored without compression are read in place."""

import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import deflate

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError
from streamsketch.sources.faults import damaged, parsing
from streamsketch.sources.stores.base import (
    Blob,
    Extent,
    Fetcher,
    Location,
    MemoryBlob,
    Store,
    clip,
    join,
)

_HEADER = struct.Struct("<4s22xHH")  # signature, and the lengths of the two fields that follow


class _Member(NamedTuple):
    header: int
    stored_size: int
    size: int
    deflated: bool
    checksum: int


class ZipStore(Store):
    def __init__(self, archive: Location) -> None:
        self._archive = archive
        self.name, self.paths = archive.name, archive.paths
        self.remote, self.in_memory, self.prefetches = archive.remote, archive.in_memory, archive.prefetches
        self._version, self._members = archive.fingerprint(), _directory(archive)

    def open(self) -> Fetcher:
        if (version := self._archive.fingerprint()) != self._version:
            self._members, self._version = _directory(self._archive), version
        return _ZipFetcher(self._archive, self._members)

    def children(self, folder: str) -> set[str]:
        return {key.partition("/")[0] for key in self._below(folder)}

    def fingerprint(self, key: str = "") -> str:
        return f"{key} {self._archive.fingerprint()}"

    def fetcher_bytes(self, folder: str) -> int:
        return max((m.stored_size + m.size for m in self._below(folder).values() if m.deflated), default=0)

    def _below(self, folder: str) -> dict[str, _Member]:
        prefix = folder and f"{folder}/"
        return {key.removeprefix(prefix): m for key, m in self._members.items() if key.startswith(prefix)}


def _directory(archive: Location) -> dict[str, _Member]:
    with archive.file() as file, parsing(archive.name), zipfile.ZipFile(file) as listing:
        entries = [e for e in listing.infolist() if not e.is_dir() and not e.filename.startswith("__MACOSX")]
    if any(
        e.flag_bits & 1 or e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries
    ):
        raise InputError(f"{archive.name} is encrypted, or compressed by a rare method. Unzip it first.")
    tops = {entry.filename.partition("/")[0] for entry in entries}
    top = f"{tops.pop()}/" if len(tops) == 1 else ""  # zipping a folder puts its name in front
    # Of entries with the same name, the last one written counts.
    return {
        e.filename.removeprefix(top): _Member(
            e.header_offset, e.compress_size, e.file_size, e.compress_type > 0, e.CRC
        )
        for e in entries
    }


class _ZipFetcher(Fetcher):
    def __init__(self, archive: Location, members: dict[str, _Member]) -> None:
        self._archive, self._members, self._fetcher = archive, members, archive.open()
        self._inflated: dict[str, bytearray] = {}

    def fetch(self, extents: Sequence[Extent]) -> Iterator[Blob | None]:
        starts = self._starts({extent.key for extent in extents} & self._members.keys())
        in_place = []
        for extent in extents:
            if extent.key in starts and not self._members[extent.key].deflated:
                start, size = clip(extent, self._members[extent.key].size)
                in_place.append(Extent("", starts[extent.key] + start, size))
        blobs = self._fetcher.fetch(in_place)
        for extent in extents:
            if extent.key not in starts:
                yield None
            elif self._members[extent.key].deflated:
                data = self._inflate(extent.key, starts[extent.key])
                start, size = clip(extent, len(data))
                yield MemoryBlob(memoryview(data)[start : start + size])
            else:
                yield self._present(next(blobs))

    def close(self) -> None:
        self._fetcher.close()

    def _starts(self, keys: set[str]) -> dict[str, int]:
        """Find where the members' contents start, which only their own headers say."""
        extents = [Extent("", self._members[key].header, _HEADER.size) for key in keys]
        starts = {}
        for key, header in zip(keys, self._fetcher.contents(extents), strict=True):
            if not header or len(header) < _HEADER.size or not header.startswith(b"PK\3\4"):
                raise damaged(join(self._archive.name, key), "its header is not where the directory says")
            starts[key] = self._members[key].header + _HEADER.size + sum(_HEADER.unpack(header)[1:])
        return starts

    def _inflate(self, key: str, start: int) -> bytearray:
        if key not in self._inflated:  # a shard is asked for again and again
            self._inflated.clear()
            member = self._members[key]
            blob = self._present(next(self._fetcher.fetch([Extent("", start, member.stored_size)])))
            name = join(self._archive.name, key)
            with parsing(name):
                data = deflate.deflate_decompress(blob.view(Buffer()).data, member.size)
            if deflate.crc32(data) != member.checksum:
                raise damaged(name, "its checksum is wrong")
            self._inflated[key] = data
        return self._inflated[key]

    def _present(self, blob: Blob | None) -> Blob:
        if blob is None:
            raise self._archive.missing()
        return blob

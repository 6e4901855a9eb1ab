"""Undoes the usual Zarr and HDF5 codecs into the caller's memory, without the GIL."""

import functools
import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import deflate
import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.linalg.arrays import Array
from streamsketch.linalg.kernels import compiled
from streamsketch.sources.stores.base import BYTE, Blob, DamageError, MemoryBlob

_STAGES = {"shuffle": 0, "zstd": 1, "zlib": 1, "gzip": 1, "blosc": 1, "lzf": 1, "crc32c": 2, "fletcher32": 2}
_SIP = 2**20  # larger zstd chunks are decompressed as they are read, this much at a time
_ZSTD_WINDOW = 2**23  # at levels up to 19


class Workspace:
    """What one thread keeps between chunks."""

    def __init__(self) -> None:
        self.stored, self.shuffled = Buffer(), Buffer()

    @functools.cached_property
    def zstd(self) -> Any:
        import zstandard

        return zstandard.ZstdDecompressor(max_window_size=2**31)


class Decoder(ABC):
    raw = False  # the stored bytes are the values, so any part can be read alone

    @abstractmethod
    def decode(self, blob: Blob, out: Array, workspace: Workspace) -> None:
        """Fill the bytes ``out``, or raise if ``blob`` holds more or fewer."""

    @abstractmethod
    def workspace_bytes(self, chunk_bytes: int) -> int: ...


@dataclass(frozen=True)
class Codecs(Decoder):
    """A shuffle, a compressor and a checksum: each optional, in the order the writer applied them."""

    steps: tuple[str, ...] = ()
    itemsize: int = 1
    level: int = 0

    @property
    def supported(self) -> bool:
        stages = [_STAGES.get(step, -1) for step in self.steps]
        return -1 not in stages and stages == sorted(set(stages))

    @property
    def raw(self) -> bool:  # type: ignore[override]
        return not self.steps

    def without(self, mask: int) -> "Codecs":
        """Leave out the steps whose bits are set: HDF5 skips a filter on chunks where it fails."""
        return replace(self, steps=tuple(step for bit, step in enumerate(self.steps) if not mask >> bit & 1))

    def decode(self, blob: Blob, out: Array, workspace: Workspace) -> None:
        shuffle, compressor, checksum = self._by_stage
        if checksum:
            blob = MemoryBlob(verified(blob.view(workspace.stored), checksum))
        target = workspace.shuffled.array(out.shape, BYTE) if shuffle else out
        size = _DECOMPRESSORS[compressor](blob, target, workspace)
        if size != out.size:
            raise DamageError(f"it holds {'more' if size > out.size else 'fewer'} values than it should")
        if shuffle:
            _interleave(target, out, (0,) * self.itemsize)

    def workspace_bytes(self, chunk_bytes: int) -> int:
        shuffle, compressor, checksum = self._by_stage
        stored = chunk_bytes + chunk_bytes // 64 + 1024  # noise grows a little when compressed
        total = chunk_bytes if shuffle else 0
        if checksum:
            total += 2 * stored
        if compressor == "blosc":
            total += stored + 3 * min(chunk_bytes, 2 * _SIP)
        elif compressor == "zstd":
            window = chunk_bytes if self.level > 19 else min(chunk_bytes, _ZSTD_WINDOW)
            total += min(stored, _SIP) + (window if stored > _SIP else 0) + 2**19
        elif compressor:
            total += stored + chunk_bytes + 2**17
        return total

    @functools.cached_property
    def _by_stage(self) -> tuple[str, ...]:
        return tuple(next((step for step in self.steps if _STAGES[step] == stage), "") for stage in range(3))


def verified(data: Any, checksum: str) -> Any:
    """Return ``data`` without the checksum at its end."""
    import numcodecs

    if len(data) <= 4:
        raise DamageError("it is cut short")
    return numcodecs.get_codec({"id": checksum}).decode(data)


# Each of these fills `out` if it can, and returns a larger or smaller size if the data has one.


def _copy(blob: Blob, out: Array, workspace: Workspace) -> int:
    if blob.size == out.size:
        blob.copy_to(out)
    return blob.size


def _zstd(blob: Blob, out: Array, workspace: Workspace) -> int:
    source = _Sips(blob, workspace.stored) if blob.size > _SIP else blob.view(workspace.stored).data
    reader = workspace.zstd.stream_reader(source, _SIP, read_across_frames=True, closefd=False)
    size = 0
    while size < out.size and (count := reader.readinto(out[size:])):
        size += count
    return size + len(reader.read(1))  # reading past the end also verifies the checksum


def _inflate(blob: Blob, out: Array, workspace: Workspace, *, gzip: bool) -> int:
    inflate = deflate.gzip_decompress if gzip else deflate.zlib_decompress
    values = inflate(blob.view(workspace.stored).data, out.size)
    out.data[: len(values)] = values
    return len(values)


def _lzf(blob: Blob, out: Array, workspace: Workspace) -> int:
    return _expand_lzf(blob.view(workspace.stored), out)


def _blosc(blob: Blob, out: Array, workspace: Workspace) -> int:
    from numcodecs import blosc

    data = blob.view(workspace.stored)
    size, _, stored_size = struct.unpack_from("<III", data.data, 4)
    if stored_size > data.size:  # Blosc itself would read past the end
        raise DamageError("it is cut short")
    if size == out.size:
        blosc.decompress(data, out)
    return int(size)


_DECOMPRESSORS: dict[str, Any] = {
    "": _copy,
    "zstd": _zstd,
    "zlib": functools.partial(_inflate, gzip=False),
    "gzip": functools.partial(_inflate, gzip=True),
    "blosc": _blosc,
    "lzf": _lzf,
}


class _Sips:
    """A blob as a file whose reads all land in one buffer."""

    def __init__(self, blob: Blob, buffer: Buffer) -> None:
        self._blob, self._buffer, self._position = blob, buffer, 0

    def read(self, size: int) -> Any:
        if self._position == self._blob.size:
            return b""
        data = self._blob.view(self._buffer, self._position, size)
        self._position += data.size
        return data


@compiled
def _expand_lzf(data: Array, out: Array) -> int:
    """Undo h5py's own compressor, which no library offers without the GIL. Bad data gives a wrong size."""
    read = size = 0
    while read + 1 < len(data):
        length, low = data[read] // 32, data[read] % 32
        if not length:  # literal bytes follow
            source, start, length = data, read + 1, low + 1
            read += 1 + length
        else:  # earlier output repeats
            if length == 7 and read + 2 < len(data):
                read += 1
                length += data[read]
            source, start, length = out, size - 256 * low - data[read + 1] - 1, length + 2
            read += 2
        if start < 0 or read > len(data):
            return -1
        if size + length > len(out):
            return len(out) + 1
        for i in range(length):
            out[np.uint64(size + i)] = source[np.uint64(start + i)]
        size += length
    return size


@compiled
def _interleave(planes: Array, out: Array, item: tuple[int, ...]) -> None:
    # The length of a tuple is known at compile time, which lets the loop be vectorised.
    count = len(out) // len(item)
    for i in range(count):
        for byte in range(len(item)):
            out[np.uint64(i * len(item) + byte)] = planes[np.uint64(byte * count + i)]

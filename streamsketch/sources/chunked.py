"""The one reader of dense files: fetch bytes, undo codecs, place. A contiguous array is one raw chunk."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import StreamsketchError
from streamsketch.core.source import Box, Reader, box_shape, contiguous_chunks
from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.codecs import Codecs, Decoder, Workspace
from streamsketch.sources.described import Described, clipped
from streamsketch.sources.faults import absent_chunk, damaged
from streamsketch.sources.pieces import SLAB_BYTES, Index, Piece, Run, groups, raw_parts, runs
from streamsketch.sources.stores.base import BYTE, Blob, Extent, Fetcher, MemoryBlob, Store

T = TypeVar("T")

# Finds chunks by their position in the grid. None stands for one that was never written.
Locator: TypeAlias = Callable[[Sequence[Index]], Sequence[tuple[Extent, Decoder] | None]]

_BATCH = 256  # chunks requested at once
_GROUP_BYTES = 2**19  # smaller chunks are decoded and placed together, this much at a time
_BOOKKEEPING_BYTES = 2**19
_REMOTE_WHOLE_BYTES = 2**24  # a remote raw chunk up to this size is not worth several requests


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: DType
    chunk_shape: tuple[int, ...]
    decoder: Decoder = Codecs()  # noqa: RUF009
    order: tuple[int, ...] = ()  # the axes of a chunk from slowest to fastest, if not C order
    fill: Any = None  # the value of an absent chunk, if it has one
    whole: bool = False  # not stored in chunks at all

    @staticmethod
    def contiguous(
        shape: tuple[int, ...], dtype: DType, *, fortran: bool = False, fill: Any = None
    ) -> "Layout":
        order = tuple(reversed(range(len(shape)))) if fortran else ()
        return Layout(shape, dtype, clipped(shape, shape), order=order, fill=fill, whole=True)

    @property
    def axes(self) -> tuple[int, ...]:
        return self.order or tuple(range(len(self.shape)))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * self.dtype.itemsize

    def stored(self, per_axis: Sequence[T]) -> tuple[T, ...]:
        return tuple(per_axis[axis] for axis in self.order) if self.order else tuple(per_axis)

    def logical(self, stored: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(stored[self.order.index(axis)] for axis in range(len(stored))) if self.order else stored

    def indices(self, stored: tuple[range, ...]) -> list[Index]:
        """Return the positions of a grid of chunks, in the order of storage."""
        grid = itertools.product(*stored)
        return list(map(self.logical, grid) if self.order else grid)


class ChunkedSource(Described):
    """An array whose chunks are extents of a store. Its reader accepts any box, aligned or not."""

    def __init__(self, store: Store, name: str, layout: Layout, strict: bool) -> None:
        self.store, self.name, self.layout, self.strict = store, name, layout, strict
        self.shape, self.dtype = layout.shape, layout.dtype
        self.paths, self.remote, self.in_memory = store.paths, store.remote, store.in_memory
        self.compressed = not layout.decoder.raw
        self.column_major = len(self.shape) > 1 and layout.axes[-1] == 0
        # Adopted stores get whole chunks too: a wrapper may count requests, or cache them.
        small = _REMOTE_WHOLE_BYTES if store.prefetches else SLAB_BYTES
        self.cuttable = layout.whole or (layout.decoder.raw and layout.chunk_bytes > small)
        anywhere = layout.logical(contiguous_chunks(layout.stored(layout.chunk_shape), self.dtype))
        self.chunks = clipped(anywhere if self.cuttable else layout.chunk_shape, self.shape)
        alone = self.cuttable or store.prefetches  # such a store joins its own requests
        self.group_size = 1 if alone else min(max(_GROUP_BYTES // layout.chunk_bytes, 1), _BATCH)

    @abstractmethod
    def locator(self, fetcher: Fetcher) -> Locator: ...

    def confirm_absence(self) -> None:
        """Raise unless a key that the store lacks really is a chunk that was never written."""
        raise self.store.missing()

    def open(self) -> Reader:
        return _ChunkReader(self)

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        layout = self.layout
        if self.cuttable:
            result = math.prod(extents) * self.dtype.itemsize
            whole_lines = layout.stored(extents)[1:] == layout.stored(self.shape)[1:]
            # Replies are held twice, and hold the short gaps between partial lines too.
            fetched = (2 if whole_lines else 4) * result if self.store.prefetches else 0
            return result + SLAB_BYTES + fetched + _BOOKKEEPING_BYTES
        sides, chunk, shape = map(layout.stored, (extents, layout.chunk_shape, self.shape))
        counts = [-(-side // length) for side, length in zip(sides, chunk, strict=True)]
        in_place = sides[1:] == chunk[1:] and not any(
            n % c for n, c in zip(shape[1:], chunk[1:], strict=True)
        )
        whole_chunks = math.prod(counts) * layout.chunk_bytes
        result = whole_chunks if in_place else math.prod(sides) * self.dtype.itemsize + layout.chunk_bytes
        # A network library holds a reply twice while it joins the packets.
        copies = 2 if self.remote else self.store.prefetches
        fetched = copies * min(whole_chunks, _BATCH * layout.chunk_bytes)
        grouped = 2 * min(whole_chunks, (self.group_size - 1) * layout.chunk_bytes)  # stored and decoded
        decoding = layout.decoder.workspace_bytes(layout.chunk_bytes)
        return result + fetched + grouped + decoding + _BOOKKEEPING_BYTES


class _ChunkReader(Reader):
    def __init__(self, source: ChunkedSource) -> None:
        self._source, self._layout = source, source.layout
        self._chunk_shape = self._layout.stored(self._layout.chunk_shape)
        self._fetcher = source.store.open()
        self._locate = source.locator(self._fetcher)
        self._result, self._scratch, self._workspace = Buffer(), Buffer(), Workspace()
        # The chunk in `_scratch`: the next box of a sparse matrix usually starts inside it.
        self._held: tuple[list[Run], Array] | None = None

    def read(self, box: Box) -> Array:
        layout = self._layout
        wanted = layout.stored(box)
        padded = self._padded(wanted)
        values = self._result.array(box_shape(padded), layout.dtype)
        for pieces in self._batches(self._pieces(padded, values)):
            blobs = self._fetcher.fetch([run.extent for piece in pieces for run in piece.runs])
            absent = [(piece, number) for piece in pieces for number in self._place(piece, blobs)]
            # A chunk that was located, but is not there, may mean that the whole store has gone.
            if len(absent) > sum(len(p.chunks) - sum(len(run.sizes) for run in p.runs) for p in pieces):
                self._source.confirm_absence()
            for piece, number in absent:
                self._fill(piece, number)
        values = values[: wanted[0].stop - wanted[0].start]
        return values.transpose(np.argsort(layout.order)) if layout.order else values

    def close(self) -> None:
        self._fetcher.close()

    def _padded(self, box: Box) -> Box:
        """Extend a box over the padding of the last chunk, if that chunk can then be decoded in place."""
        first, length = box[0], self._chunk_shape[0]
        at_end = first.stop == self._layout.stored(self._layout.shape)[0]
        if at_end and not self._source.cuttable and box_shape(box[1:]) == self._chunk_shape[1:]:
            return (slice(first.start, first.stop + -first.stop % length), *box[1:])
        return box

    def _pieces(self, box: Box, values: Array) -> Iterator[Piece]:
        for batch in self._batches(groups(box, self._chunk_shape, self._source.group_size)):
            members = [self._layout.indices(group.numbers) for group in batch]
            located = iter(self._locate(list(itertools.chain(*members))))
            for group, chunks in zip(batch, members, strict=True):
                found = runs(list(itertools.islice(located, len(chunks))))
                leading = not any(side.start for side in group.within)
                piece = Piece(chunks, found, self._chunk_shape, group.within, group.cells(values), leading)
                if self._held and self._held[0] == found and len(chunks) == 1:
                    piece.cells[...] = piece.wanted(self._held[1])
                else:
                    yield from raw_parts(piece) if self._source.cuttable and found else (piece,)

    def _place(self, piece: Piece, blobs: Iterator[Blob | None]) -> set[int]:
        """Decode a piece from its share of ``blobs``. Return the numbers of its absent chunks."""
        cells, absent = piece.cells, set(range(len(piece.chunks)))
        if not piece.runs:
            return absent
        shape = piece.grid + piece.shape
        in_place = cells.shape == shape and cells.flags.c_contiguous
        if not in_place:
            self._held = None
        decoded = cells if in_place else self._scratch.array(shape, cells.dtype)
        slots = decoded.reshape(len(piece.chunks), -1).view(BYTE)
        for run, blob in zip(piece.runs, blobs, strict=False):
            if blob is not None:
                self._decode(
                    run, blob, slots[run.first : run.first + len(run.sizes)], piece.chunks[run.first]
                )
                absent.difference_update(range(run.first, run.first + len(run.sizes)))
        if not in_place and len(absent) < len(piece.chunks):
            cells[...] = piece.wanted(decoded)
            if len(piece.chunks) == 1 and not self._source.cuttable:
                self._held = piece.runs, decoded
        return absent

    def _decode(self, run: Run, blob: Blob, slots: Array, chunk: Index) -> None:
        try:
            if len(slots) == 1 or run.decoder.raw:
                run.decoder.decode(blob, slots.reshape(-1), self._workspace)
            else:
                stored, start = blob.view(self._workspace.stored), 0
                for slot, size in zip(slots, run.sizes, strict=True):
                    run.decoder.decode(MemoryBlob(stored[start : start + size]), slot, self._workspace)
                    start += size
        except (StreamsketchError, MemoryError, ImportError):
            raise
        except Exception as error:  # every codec library has its own
            which = f"chunk {chunk}" + f", or one of the next {len(slots) - 1}," * (len(slots) > 1)
            raise damaged(self._source.name, f"{which} cannot be read: {error}") from error
        self.bytes_read += blob.size

    def _fill(self, piece: Piece, number: int) -> None:
        if self._source.strict or self._layout.fill is None:
            raise absent_chunk(self._source.name, piece.chunks[number], self._source.strict)
        piece.cells[np.unravel_index(number, piece.grid)] = self._layout.fill
        self.missing_chunks += piece.leading

    def _batches(self, items: Iterator[T]) -> Iterator[list[T]]:
        while batch := list(itertools.islice(items, _BATCH // self._source.group_size)):
            yield batch

"""The one reader of dense files: fetch bytes, undo codecs, place. A contiguous array is one raw chunk."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import StreamsketchError
from streamsketch.core.source import Box, Reader, box_shape, contiguous_chunks
from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.codecs import Codecs, Decoder, Workspace
from streamsketch.sources.described import Described
from streamsketch.sources.faults import absent_chunk, damaged
from streamsketch.sources.pieces import SLAB_BYTES, Index, Piece, overlaps, runs
from streamsketch.sources.stores.base import BYTE, Blob, Extent, Fetcher, Store

T = TypeVar("T")

# Finds chunks by their position in the grid. None stands for one that was never written.
Locator: TypeAlias = Callable[[Sequence[Index]], Sequence[tuple[Extent, Decoder] | None]]

_BATCH = 256  # chunks requested at once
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
        return Layout(
            shape, dtype, tuple(max(length, 1) for length in shape), order=order, fill=fill, whole=True
        )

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


class ChunkedSource(Described):
    """An array whose chunks are extents of a store. Its reader accepts any box, aligned or not."""

    def __init__(self, store: Store, name: str, layout: Layout, strict: bool) -> None:
        self.store, self.name, self.layout, self.strict = store, name, layout, strict
        self.shape, self.dtype, self.chunks = layout.shape, layout.dtype, layout.chunk_shape
        self.paths, self.remote, self.in_memory = store.paths, store.remote, store.in_memory
        self.compressed = not layout.decoder.raw
        self.column_major = len(self.shape) > 1 and layout.axes[-1] == 0
        # Adopted stores get whole chunks too: a wrapper may count requests, or cache them.
        small = _REMOTE_WHOLE_BYTES if store.prefetches else SLAB_BYTES
        self.cuttable = layout.whole or (layout.decoder.raw and layout.chunk_bytes > small)
        if self.cuttable:
            self.chunks = layout.logical(contiguous_chunks(layout.stored(layout.chunk_shape), self.dtype))
        self.chunks = tuple(max(min(c, n), 1) for c, n in zip(self.chunks, self.shape, strict=True))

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
        return result + fetched + layout.decoder.workspace_bytes(layout.chunk_bytes) + _BOOKKEEPING_BYTES


class _ChunkReader(Reader):
    def __init__(self, source: ChunkedSource) -> None:
        self._source, self._layout = source, source.layout
        self._chunk_shape = self._layout.stored(self._layout.chunk_shape)
        self._fetcher = source.store.open()
        self._locate = source.locator(self._fetcher)
        self._result, self._scratch, self._workspace = Buffer(), Buffer(), Workspace()
        # The chunk in `_scratch`: the next box of a sparse matrix usually starts inside it.
        self._held: tuple[Extent, Array] | None = None

    def read(self, box: Box) -> Array:
        layout = self._layout
        wanted = layout.stored(box)
        padded = self._padded(wanted)
        values = self._result.array(box_shape(padded), layout.dtype)
        for pieces in _batches(self._pieces(padded, values)):
            absent = []
            for piece, blob in zip(pieces, self._fetcher.fetch([p.extent for p in pieces]), strict=True):
                if blob is None:
                    absent.append(piece)
                else:
                    self._place(piece, blob)
            if absent:
                self._source.confirm_absence()
            for piece in absent:
                self._fill(piece.chunk, piece.target, piece.leading)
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
        for cells in _batches(overlaps(box, self._chunk_shape)):
            chunks = [self._layout.logical(index) for index, _, _ in cells]
            for chunk, (_, within, place), found in zip(chunks, cells, self._locate(chunks), strict=True):
                leading = not any([side.start for side in within])  # noqa: C419
                if found is None:
                    self._fill(chunk, values[place], leading)
                elif self._held and self._held[0] == found[0]:
                    values[place] = self._held[1][within]
                else:
                    piece = Piece(chunk, *found, self._chunk_shape, within, values[place], leading)
                    yield from runs(piece) if self._source.cuttable else (piece,)

    def _place(self, piece: Piece, blob: Blob) -> None:
        target = piece.target
        in_place = target.shape == piece.shape and target.flags.c_contiguous
        if not in_place:
            self._held = None
        decoded = target if in_place else self._scratch.array(piece.shape, target.dtype)
        try:
            piece.decoder.decode(blob, decoded.reshape(-1).view(BYTE), self._workspace)
        except (StreamsketchError, MemoryError, ImportError):
            raise
        except Exception as error:  # every codec library has its own
            raise damaged(self._source.name, f"chunk {piece.chunk} cannot be read: {error}") from error
        self.bytes_read += blob.size
        if not in_place:
            target[...] = decoded[piece.within]
            if not self._source.cuttable:
                self._held = piece.extent, decoded

    def _fill(self, chunk: Index, target: Array, leading: bool) -> None:
        if self._source.strict or self._layout.fill is None:
            raise absent_chunk(self._source.name, chunk, self._source.strict)
        target[...] = self._layout.fill
        self.missing_chunks += leading


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, _BATCH)):
        yield batch

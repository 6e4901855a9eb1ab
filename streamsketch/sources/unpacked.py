"""Temporary copies of files that cannot be read in part, so that they need not fit in memory.

A copy is a memory map of a file that has no name, and so outlives no process.
"""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from streamsketch.core.errors import StreamsketchError
from streamsketch.core.sizes import format_size
from streamsketch.linalg.arrays import Array, DType, spans
from streamsketch.sources.described import Described
from streamsketch.sources.memory import ArraySource, MappedSource, release
from streamsketch.sources.stores.base import Location

BATCH = 2**19  # numbers that are held at once
_SMALL_BYTES = 2**18  # not worth a file descriptor


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    with _explained(), tempfile.TemporaryFile() as file:
        yield file


def blank(shape: tuple[int, ...], dtype: DType) -> Array:
    """Return zeros in column-major order, which are on disk unless they are few."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL_BYTES:
        return np.zeros(shape, dtype, "F")
    with scratch_file() as file:
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise OSError(f"it needs {format_size(size)}")
        for span in spans(size, 2**22):  # a full disk would crash a write through the map
            file.write(bytes(span.stop - span.start))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape, order="F"))


def fill(target: Array, batches: Iterable[Array]) -> None:
    """Write ``batches`` one after another."""
    start = 0
    for batch in batches:
        target[start : start + len(batch)] = batch
        start += len(batch)
        release(target)


def scatter(target: Array, positions: Array, values: Array) -> None:
    """Write ``values`` at ascending ``positions``, with few pages resident at a time."""
    cuts = np.flatnonzero(np.diff(positions // (4 * BATCH))) + 1
    for where, part in zip(np.split(positions, cuts), np.split(values, cuts), strict=True):
        target[where] = part
        release(target)


def dense_source(values: Array, name: str, origin: Location) -> Described:
    source = (ArraySource if values.nbytes < _SMALL_BYTES else MappedSource)(values, name)
    source.paths = origin.paths
    return source


def sparse_source(
    parts: tuple[Array, Array, Array], shape: tuple[int, ...], name: str, origin: Location, *, by_row: bool
) -> Described:
    from streamsketch.sources.sparse import SparseSource

    data, indices, pointers = parts
    sources = (
        dense_source(data, name, origin),
        dense_source(indices, name, origin),
        ArraySource(pointers, name),
    )
    return SparseSource(name, shape, sources, by_row=by_row)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamsketchError(
            f"Cannot unpack the input into a temporary file ({error}). Set TMPDIR to a folder with room."
        ) from error

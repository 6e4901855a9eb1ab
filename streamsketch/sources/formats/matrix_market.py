"""Matrix Market files. Their entries come in any order, so they are sorted into a temporary copy."""

import gzip
import io
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array
from streamsketch.sources import unpacked
from streamsketch.sources.containers import SingleFile
from streamsketch.sources.described import Described
from streamsketch.sources.faults import damaged, parsing
from streamsketch.sources.sparse_blocks import index_dtype
from streamsketch.sources.stores.base import Location

_BLOCK_BYTES = 2**21
_BEST_GZIP_RATIO = 1032
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")
_VALUE_FIELDS = {"pattern": 0, "integer": 1, "unsigned-integer": 1, "real": 1, "double": 1, "complex": 2}
_MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}


class MatrixMarketFile(SingleFile):
    shape: tuple[int, ...]

    def __init__(self, file: Location, *, gzipped: bool) -> None:
        super().__init__(file)
        self._gzipped = gzipped
        with self._text() as text:
            banner, sizes = _header(text)
            _, kind, layout, field, symmetry = banner.lower().split()[:5]
            self._has_positions = layout == "coordinate"
            known = layout in ("coordinate", "array") and field in _VALUE_FIELDS and symmetry in _MIRRORS
            if kind != "matrix" or not known:
                raise ValueError(f"its header, {banner!r}, is not that of a matrix")
            self._mirror, self._fields = _MIRRORS[symmetry], 2 * self._has_positions + _VALUE_FIELDS[field]
            if (
                len(sizes) != 2 + self._has_positions
                or min(sizes) < 0
                or (self._mirror and sizes[0] != sizes[1])
            ):
                raise ValueError(f"its sizes, {sizes}, do not fit its header")
        self.shape, self.dtype = sizes[:2], np.dtype(complex if field == "complex" else float)
        (m, n), self._below = self.shape, int(symmetry == "skew-symmetric")
        triangle = n * (n + 1) // 2 - self._below * n
        self._lines = sizes[2] if self._has_positions else triangle if self._mirror else m * n
        if self._lines > (file.file_size() or 0) * (_BEST_GZIP_RATIO if gzipped else 1):
            raise damaged(self.name, f"it is too short for its {self._lines} entries")

    @property
    def entries(self) -> int | None:
        return 2 * self._lines if self._mirror else self._lines if self._has_positions else None

    def source(self, strict: bool) -> Described:
        if self.entries is not None:
            return self._sorted()
        values = unpacked.blank(self.shape, self.dtype)
        unpacked.fill(values.reshape(-1, order="F"), map(self._values, self._tables()))
        return unpacked.dense_source(values, self.name, self.file)

    def _sorted(self) -> Described:
        """Count the entries of each row while they are parsed, and then move each to its place."""
        index = index_dtype(*self.shape)
        entry = np.dtype([("row", index), ("column", index), ("value", self.dtype)])
        pointers = np.zeros(self.shape[0] + 1, np.int64)
        with unpacked.scratch_file() as parsed:
            for rows, columns, values in self._entries():
                np.add.at(pointers, rows + 1, 1)
                parsed.write(np.rec.fromarrays([rows, columns, values], entry).tobytes())
            free = np.cumsum(pointers, out=pointers).copy()
            data, indices = (unpacked.blank((int(pointers[-1]),), dtype) for dtype in (self.dtype, index))
            parsed.seek(0)
            while len(batch := np.frombuffer(parsed.read(unpacked.BATCH * entry.itemsize), entry)):
                batch = batch.take(np.argsort(batch["row"], kind="stable"))
                rows, firsts, counts = np.unique(batch["row"], return_index=True, return_counts=True)
                places = np.repeat(free[rows] - firsts, counts) + np.arange(len(batch))
                free[rows] += counts
                unpacked.scatter(data, places, batch["value"])
                unpacked.scatter(indices, places, batch["column"])
        return unpacked.sparse_source(
            (data, indices, pointers), self.shape, self.name, self.file, by_row=True
        )

    def _entries(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield rows, columns and values, with those that symmetry implies."""
        seen = 0
        for table in self._tables():
            if self._has_positions:
                rows, columns = table[:, :2].T.astype(np.int64) - 1
            else:  # the lower triangle, a column at a time
                starts = np.cumsum([0, *range(self.shape[0] - self._below, 0, -1)])
                numbers, seen = seen + np.arange(len(table)), seen + len(table)
                columns = np.searchsorted(starts, numbers, "right") - 1
                rows = numbers - starts[columns] + columns + self._below
            values, off = self._values(table), rows != columns
            yield rows, columns, values
            if self._mirror:
                yield columns[off], rows[off], self._mirror(values[off])

    def _values(self, table: Array) -> Array:
        numbers = np.ascontiguousarray(table[:, 2 * self._has_positions :])
        return numbers.view(self.dtype)[:, 0] if numbers.size else np.ones(len(table))

    def _tables(self) -> Iterator[Array]:
        """Yield checked lines as floats, since R writes the integer 100000 as 1e+05."""
        with self._text() as text:
            _header(text)
            lines = 0
            while block := text.read(_BLOCK_BYTES) + text.readline():
                if block.isspace():
                    continue
                table = _parsed(block, self._fields)
                at = table[:, : 2 * self._has_positions]
                if at.size and not ((at >= 1) & (at <= self.shape) & (at == np.floor(at))).all():
                    raise ValueError(f"an entry lies outside the bounds of its shape, {self.shape}")
                if (lines := lines + len(table)) > self._lines:
                    raise ValueError(f"it has more than the {self._lines} entries that its header promises")
                yield table
            if lines < self._lines:
                raise ValueError(f"it ends after {lines} of its {self._lines} entries")

    @contextmanager
    def _text(self) -> Iterator[Any]:
        with (
            self.file.file() as stream,
            parsing(self.name),
            gzip.open(stream) if self._gzipped else stream as text,
        ):
            yield text


def _header(text: Any) -> tuple[str, tuple[int, ...]]:
    """Read the banner, and the sizes that follow the comments."""
    banner = text.readline().removeprefix(BOM_UTF8).decode().strip()
    while (line := text.readline()) and line.lstrip()[:1] in (b"%", b""):
        pass
    return banner, tuple(int(float(size)) for size in line.split())


def _parsed(block: bytes, fields: int) -> Array:
    try:
        table = np.loadtxt(io.BytesIO(block.translate(_FORTRAN_EXPONENTS)), comments=None, ndmin=2)
    except ValueError as error:  # whose row number counts from the block
        raise ValueError(str(error).partition(" at row")[0]) from None
    if table.shape[1] != fields:
        raise ValueError(f"an entry has {table.shape[1]} numbers, where its header promises {fields}")
    return table

"""Matrix Market files. Their entries come in any order, so SciPy loads them whole."""

import gzip
import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread

from streamsketch.sources.containers import SingleFile
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.memory import loaded_source
from streamsketch.sources.stores.base import Location

_NUMBER_CHARACTERS = b"0123456789+-.eEdD \t\r\nnaifNAIF"
_BLOCK_BYTES = 2**20
_DIGITS = bytes.maketrans(b"123456789+", b"000000000-")
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")


class MatrixMarketFile(SingleFile):
    def __init__(self, file: Location, *, gzipped: bool) -> None:
        super().__init__(file)
        self._gzipped = gzipped
        rows, columns, entries, layout, field, symmetry = self._parse(mminfo)
        self.shape, self.dtype = (rows, columns), np.dtype(complex if field == "complex" else float)
        self._entries = entries * (1 if symmetry == "general" else 2) if layout == "coordinate" else None

    @property
    def entries(self) -> int | None:
        return self._entries

    def source(self, strict: bool) -> Described:
        return loaded_source(self._parse(lambda text: mmread(text, spmatrix=False)), self.name, self.file)

    def _parse(self, parser: Callable[[Any], Any]) -> Any:
        with self.file.file() as stream, parsing(self.name):
            return parser(_Text(gzip.open(stream) if self._gzipped else stream))


class _Text:
    """The file as SciPy's parser should see it, which stops silently at a character it does not expect.

    It has no ``seek``: the parser rewinds a stream when it is freed, and aborts if that is closed.
    """

    def __init__(self, stream: Any) -> None:
        # R writes the integer 100000 as 1e+05, which the parser would read as 1.
        lines = [re.sub(rb"(?i)(unsigned-)?integer", b"real", stream.readline().removeprefix(BOM_UTF8))]
        while lines[-1] and lines[-1].lstrip()[:1] in (b"%", b""):
            lines.append(stream.readline())
        self._header, self._stream = io.BytesIO(b"".join(lines)), stream
        banner = lines[0].lower()
        self._fields = 2 * (b"coordinate" in banner) + (b"pattern" not in banner) + (b"complex" in banner)

    def read(self, size: int = -1) -> bytes:
        if header := self._header.read():
            return header
        text: bytes = self._stream.read(_BLOCK_BYTES) + self._stream.readline()
        if strange := text.translate(None, _NUMBER_CHARACTERS):
            raise ValueError(
                f"its entries hold the character {chr(strange[0])!r}, which is no part of a number"
            )
        if b"0-" in text.translate(_DIGITS) or b".." in text.translate(None, b"0123456789"):
            raise ValueError("one of its numbers has a second point, or an exponent without its letter")
        if (first := text.lstrip().partition(b"\n")[0].split()) and len(first) != self._fields:
            raise ValueError(f"an entry has {len(first)} numbers, where its header promises {self._fields}")
        # Without a line break after a bad last number, the parser reads past the end of its buffer.
        return text and text.translate(_FORTRAN_EXPONENTS).removesuffix(b"\n") + b"\n"

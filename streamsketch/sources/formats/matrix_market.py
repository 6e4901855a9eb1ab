"""Matrix Market files. Their entries come in any order, so SciPy loads them whole."""

import gzip
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread

from streamsketch.sources.containers import SingleFile
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.memory import loaded_source
from streamsketch.sources.stores.base import Location

_TYPES = {"integer": np.int64, "unsigned-integer": np.uint64, "complex": np.complex128}


class MatrixMarketFile(SingleFile):
    def __init__(self, file: Location, *, gzipped: bool) -> None:
        super().__init__(file)
        self._gzipped = gzipped
        rows, columns, entries, layout, field, symmetry = self._parse(mminfo)
        self.shape, self.dtype = (rows, columns), np.dtype(_TYPES.get(field, np.float64))
        self._entries = entries * (1 if symmetry == "general" else 2) if layout == "coordinate" else None

    @property
    def entries(self) -> int | None:
        return self._entries

    def source(self, strict: bool) -> Described:
        return loaded_source(self._parse(lambda text: mmread(text, spmatrix=False)), self.name, self.file)

    def _parse(self, parser: Callable[[Any], Any]) -> Any:
        with self.file.file() as stream, parsing(self.name):
            return parser(_Forward(gzip.open(stream) if self._gzipped else stream))


class _Forward:
    """Hides ``seek``: SciPy's parser rewinds its stream when it is freed, and aborts if that is closed."""

    def __init__(self, stream: Any) -> None:
        self.read = stream.read

"""MATLAB files up to v7. They cannot be read in part, so SciPy loads the one variable."""

from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from streamsketch.sources.containers import Node, SingleFile, array_name
from streamsketch.sources.described import Described
from streamsketch.sources.faults import parsing
from streamsketch.sources.kinds import is_sparse
from streamsketch.sources.memory import loaded_source
from streamsketch.sources.stores.base import Location

NUMERIC_CLASSES = {
    "double": "float64",
    "single": "float32",
    "sparse": "float64",
    "logical": "uint8",
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class MatFile(SingleFile):
    def __init__(self, file: Location) -> None:
        from scipy.io import whosmat

        super().__init__(file)
        self._variables = {
            key: _Variable(file, key, shape, kind) for key, shape, kind in _parse(file, whosmat)
        }

    def names(self) -> Iterable[str]:
        return self._variables

    def child(self, name: str) -> Node | None:
        return self._variables.get(name)


class _Variable(Node):
    def __init__(self, file: Location, key: str, shape: tuple[int, ...], kind: str) -> None:
        self._file, self.key, self.shape, self._kind = file, key, shape, kind
        self.dtype = np.dtype(NUMERIC_CLASSES.get(kind, str if kind == "char" else object))

    @property
    def entries(self) -> int | None:
        return self._load().nnz if self._kind == "sparse" else None

    def source(self, strict: bool) -> Described:
        values = self._load()
        # MATLAB stores doubles that are whole numbers in the narrowest type that holds them.
        if values.dtype.kind != "c" and not (is_sparse(values) and self._kind == "logical"):
            values = values.astype(self.dtype, copy=False)
        return loaded_source(values, array_name(self._file.name, self.key), self._file)

    def _load(self) -> Any:
        from scipy.io import loadmat

        return _parse(
            self._file, lambda stream: loadmat(stream, variable_names=[self.key], spmatrix=False)[self.key]
        )


def _parse(file: Location, parser: Callable[[IO[bytes]], Any]) -> Any:
    with file.file() as stream, parsing(file.name):
        return parser(stream)

"""Sources that know the names along their axes, and read them only when asked."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Self

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate, Labels
from streamsketch.core.source import Source
from streamsketch.linalg.arrays import DType


class Description(ABC):
    """A picklable way to find a source's labels."""

    dims: tuple[str, ...]

    @abstractmethod
    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        """Return the coordinates that vary along no dimension but ``dims``."""

    def column(self, dim: str, name: str) -> Any:
        """Return a column of the table that annotates ``dim``."""
        raise InputError(f"There is no table {dim!r} with a column {name!r}: only AnnData has such tables.")


class Described(Source):
    description: Description | None = None
    _labels: Labels | None = None

    def described_by(self, description: Description | None) -> Self:
        self.description = description
        return self

    def labels(self) -> Labels:
        if self.description is None:
            return Labels()
        if self._labels is None:
            dims = self.description.dims
            self._labels = Labels(dims, self.description.coordinates(dims))
        return self._labels

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_labels": None}


class Derived(Described):
    """A source that changes the values or the axes of another."""

    def __init__(self, stored: Described) -> None:
        self.stored = stored
        self.name, self.paths = stored.name, stored.paths
        self.shape, self.dtype, self.chunks = stored.shape, stored.dtype, stored.chunks
        self.compressed, self.column_major = stored.compressed, stored.column_major
        self.remote, self.in_memory = stored.remote, stored.in_memory

    def fingerprint(self) -> str:
        return f"{type(self).__name__} {self.stored.fingerprint()}"


def require_numbers(dtype: DType, name: str) -> None:
    if dtype.kind not in "biufc":
        held = "strings" if dtype.kind in "SUT" else f"values of type {dtype}"
        raise InputError(f"{name} holds {held}, not numbers. Pass a real or complex array.")

"""Sources that know the names along their axes, and read them only when asked."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any, Self

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate, Labels
from streamsketch.core.source import Source
from streamsketch.linalg.arrays import Array, DType


class Description(ABC):
    """A picklable way to find a source's labels."""

    dims: tuple[str, ...]
    variable = ""  # the name of the quantity, if the file has one

    @abstractmethod
    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        """Return the coordinates that vary along no dimension but ``dims``."""

    def column(self, dim: str, name: str) -> Array:
        """Return a column of the table that annotates ``dim``."""
        raise InputError(f"There is no table {dim!r} with a column {name!r}: only AnnData has such tables.")


class Described(Source):
    description: Description | None = None
    _labels: Labels | None = None

    def described_by(self, description: Description | None) -> Self:
        self.description = description
        return self

    def alone(self) -> "Described":
        """Return the best way to read this when it is the whole matrix, and not one file of a series."""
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


def require_numbers(dtype: DType, name: str) -> None:
    if dtype.kind not in "biufc":
        held = "strings" if dtype.kind in "SUT" else f"values of type {dtype}"
        raise InputError(f"{name} holds {held}, not numbers. Pass a real or complex array.")


def clipped(chunks: Iterable[int], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return chunk lengths that are no longer than the array, and never zero."""
    return tuple(max(min(chunk, length), 1) for chunk, length in zip(chunks, shape, strict=True))

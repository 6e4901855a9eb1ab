"""Finds values per row or per column by name, for options of the command line."""

from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.matrix import Matrix
from streamsketch.sources.coordinates import numbers_or_text, to_variable
from streamsketch.sources.described import Described


class Annotation(np.ndarray[Any, Any]):
    """An array that keeps the names of its axes through elementwise arithmetic."""

    dims: tuple[str, ...]

    def __array_finalize__(self, origin: Any) -> None:
        self.dims = getattr(origin, "dims", ()) if np.shape(origin) == self.shape else ()


def annotation(matrix: Matrix, name: str) -> Annotation:
    """Return a column such as ``obs/batch``, or a coordinate such as ``lat`` or ``time.month``.

    The values cover the whole source, whatever ``matrix`` selects from it.
    """
    source = matrix.source
    if not isinstance(source, Described) or source.description is None:
        raise InputError(f"{source.name} has no coordinates or tables in which to find {name!r}.")
    table, slash, column = name.partition("/")
    if slash:
        return _annotated(source.description.column(table, column), (table,))
    coords = source.labels().coords
    if name in coords:
        return _annotated(coords[name].values, coords[name].dims)
    base, _, field = name.rpartition(".")
    if base not in coords:
        raise InputError(f"{source.name} has no coordinate {name!r}. It has: {', '.join(coords) or 'none'}.")
    times = to_variable(coords[base], f"Finding {name}")
    import xarray

    try:
        return _annotated(numbers_or_text(getattr(xarray.DataArray(times).dt, field).values), times.dims)
    except (AttributeError, TypeError):
        raise InputError(
            f"{name!r} is not a part of a date. Use a coordinate of times, with month, season or dayofyear."
        ) from None


def _annotated(values: Any, dims: tuple[str, ...]) -> Annotation:
    annotated = np.array(values).view(Annotation)
    annotated.dims = dims
    return annotated

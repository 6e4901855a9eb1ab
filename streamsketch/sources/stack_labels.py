"""The labels of stacked arrays: equal across the stacking axis, and joined along it."""

from collections.abc import Collection, Sequence

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate
from streamsketch.linalg.arrays import Array
from streamsketch.sources.coordinates import from_variable, to_variable
from streamsketch.sources.described import Described, Description

_NEW_DIM = "file"


def stacked_description(members: Sequence[Described], axis: int | None) -> Description | None:
    """Refuse members whose grids disagree, and describe their stack if all have labels."""
    labelled = [(member.name, member.description) for member in members if member.description]
    if not labelled:
        return None
    first_name, first = labelled[0]
    shared = [dim for number, dim in enumerate(first.dims) if number != axis]
    grid = first.coordinates(shared)
    for name, description in labelled[1:]:
        if difference := _difference(first, grid, description, shared):
            raise InputError(
                f"{name} cannot be stacked with {first_name}: {difference}. "
                "Leave it out, or bring the files to one grid first."
            )
    return (
        _Stacked([description for _, description in labelled], axis)
        if len(labelled) == len(members)
        else None
    )


def _difference(
    first: Description, grid: dict[str, Coordinate], other: Description, shared: list[str]
) -> str:
    if other.dims != first.dims:
        return f"its dimensions are {other.dims}, not {first.dims}"
    if other.variable and first.variable and other.variable != first.variable:
        return f"it holds {other.variable!r}, not {first.variable!r}"
    for name, coordinate in other.coordinates(shared).items():
        if coordinate.dims and name in grid and not _same(coordinate.values, grid[name].values):
            return f"its coordinate {name!r} has other values"
    return ""


def _same(a: Array, b: Array) -> bool:
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        # One file may hold in single precision the grid that another holds in double.
        return bool(np.allclose(a, b, rtol=2e-7, atol=1e-7 * np.ptp(np.nan_to_num(a)), equal_nan=True))
    return np.array_equal(a, b)


class _Stacked(Description):
    def __init__(self, members: list[Description], axis: int | None) -> None:
        self._members = members
        self.dims = (_NEW_DIM, *members[0].dims) if axis is None else members[0].dims
        self._dim = self.dims[axis or 0]

    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        found = self._members[0].coordinates(dims)
        # A scalar, such as the time of a snapshot, varies along the files when each is a row.
        varying = [
            n for n, c in found.items() if self._dim in c.dims or (self._dim == _NEW_DIM and not c.dims)
        ]
        if not varying:
            return found
        needed = {dim for name in varying for dim in found[name].dims}
        each = [found.copy(), *(member.coordinates(needed) for member in self._members[1:])]
        for name in varying:
            del found[name]
            if all(name in coordinates for coordinates in each):
                found |= self._joined(name, [coordinates[name] for coordinates in each])
        return found

    def column(self, dim: str, name: str) -> Array:
        members = self._members if dim == self._dim else self._members[:1]
        return np.concatenate([member.column(dim, name) for member in members])

    def _joined(self, name: str, parts: list[Coordinate]) -> dict[str, Coordinate]:
        """Return the joined coordinate, or nothing if its parts are not in comparable units."""
        dims = parts[0].dims or (self._dim,)
        if len({(str(part.attrs.get("units")), part.attrs.get("calendar")) for part in parts}) == 1:
            values = np.concatenate([np.atleast_1d(part.values) for part in parts], dims.index(self._dim))
            return {name: Coordinate(dims, values, parts[0].attrs)}
        if not all(" since " in str(part.attrs.get("units")) for part in parts):
            return {}
        dates = [to_variable(part, f"Joining the times {name!r} of several files") for part in parts]
        calendars = {(date.dtype.kind, type(date.values.flat[0])) for date in dates if date.size}
        if len(calendars) > 1 or dates[0].dtype.kind not in "MO":
            return {}
        return {name: from_variable(type(dates[0]).concat(dates, self._dim))}

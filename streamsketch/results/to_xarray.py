"""Puts a PCA back on the dimensions and coordinates of its input."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamsketch.core.errors import require
from streamsketch.core.labels import Coordinate, Side
from streamsketch.sources.coordinates import to_variable


def to_xarray(result: Any) -> Any:
    """Return a ``PCAResult`` as a Dataset."""
    xarray = require("xarray", "xarray", "to_xarray")
    rows, columns = _named(result.rows, "row"), _named(result.columns, "column")
    coords = {name: to_variable(c, "to_xarray") for name, c in {**rows.coords, **columns.coords}.items()}

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in (*rows.dims, *columns.dims, *coords) else name

    mode, group = unused("mode"), () if result.groups is None else (unused("group"),)
    variables = {
        "components": ((mode, *columns.dims), _unflattened(result.components, columns)),
        "singular_values": (mode, result.singular_values),
        "explained_variance": (mode, result.explained_variance),
        "explained_variance_ratio": (mode, result.explained_variance_ratio),
        "mean": ((*group, *columns.dims), _unflattened(result.mean, columns)),
    }
    if result.scale is not None:
        variables["scale"] = (columns.dims, _unflattened(result.scale, columns))
    if result.scores is not None:
        scores = xarray.Variable((mode, *rows.dims), _unflattened(result.scores.T, rows))
        variables["scores"] = scores.transpose(..., mode)
    ours = {mode: np.arange(len(result.singular_values)), **dict.fromkeys(group, result.groups)}
    return xarray.Dataset({unused(name): values for name, values in variables.items()}, {**coords, **ours})


def _named(side: Side, name: str) -> Side:
    """Name every axis. A selection shortens a single axis; on a grid it leaves gaps."""
    if len(side.shape) > 1:
        return replace(side, dims=side.dims or tuple(f"{name}_{axis}" for axis in range(len(side.shape))))
    dims = side.dims or (name,)
    if side.kept is None:
        return replace(side, dims=dims)
    coords = {label: replace(c, values=c.values[side.kept]) for label, c in side.coords.items()}
    return Side((side.size,), dims, {dims[0]: Coordinate(dims, side.kept), **coords})


def _unflattened(factor: Any, side: Side) -> Any:
    """A factor that is on disk stays there, behind a dask array."""
    if isinstance(factor, np.ndarray):
        return side.unflatten(factor)
    import dask.array as da

    modes = da.from_array(factor, ("auto", -1), name=False, meta=np.empty((0, 0), factor.dtype))
    return modes.map_blocks(
        side.unflatten,
        chunks=(modes.chunks[0], *side.shape),
        new_axis=range(2, 1 + len(side.shape)),
        meta=np.empty((0,) * (1 + len(side.shape)), factor.dtype),
    )

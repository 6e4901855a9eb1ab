"""Reads what users give per row or per column: selections, weights and groups."""

from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Side
from streamsketch.linalg.arrays import Array


def selection(chosen: Any, side: Side, name: str) -> Array:
    """Return the indices that a slice, a mask or a list of indices picks."""
    _require_length(side, name)
    if isinstance(chosen, slice):
        indices = np.arange(*chosen.indices(side.size))
    elif np.asarray(chosen).dtype.kind == "b":
        indices = np.flatnonzero(one_each(chosen, side, f"The mask for {name}"))
    else:
        indices = np.atleast_1d(chosen)
    if not indices.size:
        raise InputError(f"The selection of {name} is empty. Keep at least one.")
    if indices.dtype.kind not in "iu" or indices.ndim != 1:
        raise InputError(f"Select {name} with a slice, a boolean mask or a flat list of integers.")
    outside = (indices >= side.size) | (indices < -side.size)
    if outside.any():
        raise InputError(f"Index {indices[outside][0]} is out of range for {side.size} {name}.")
    return indices.astype(np.int64) % side.size


def weights(given: Any, side: Side, name: str) -> Array:
    """Return one finite real weight for each row or column."""
    _require_length(side, name)
    values = one_each(given, side, f"The weights for {name}")
    if values.dtype.kind not in "biuf":
        raise InputError(f"The weights for {name} must be real numbers, not {values.dtype}.")
    if not np.isfinite(values).all():
        first = int(np.argmin(np.isfinite(values)))
        raise InputError(
            f"The weight of {name[:-1]} {first} is {values[first]} (NaN and infinite weights are refused). "
            "For sqrt(cos(latitude)), clip the cosine at 0: it rounds below zero at the poles."
        )
    return values.astype(np.float64)


def group_labels(given: Any, side: Side) -> tuple[Array, Array]:
    """Return the distinct labels, sorted, and each row's index into them."""
    values = (
        np.asarray(given).ravel() if side.size < 0 else one_each(given, side, "groups, one label per row,")
    )
    if (absent := (values != values) | np.equal(values.astype(object), np.array(None))).any():
        raise InputError(f"Row {absent.argmax()} has no label in groups. Give every row one.")
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    labels, codes = np.unique(
        values if values.dtype.kind in "biuf" else values.astype(str), return_inverse=True
    )
    return labels, codes.astype(np.intp)


def one_each(given: Any, side: Side, what: str) -> Array:
    """Return a flat array with a value for each selected position of ``side``."""
    values = np.asarray(given)
    dims = tuple(getattr(given, "dims", ()))
    dims = dims if set(dims) <= set(side.dims) else ()
    if values.shape == (side.size,) and (len(side.shape) == 1 or not dims):
        return values
    try:
        flat = side.spread(values, dims)
    except ValueError:
        raise InputError(
            f"{what} cannot have shape {values.shape}. Give {side.size} values, "
            f"or an array that broadcasts to {side.shape}."
        ) from None
    return flat if side.kept is None else flat[side.kept]


def _require_length(side: Side, name: str) -> None:
    if side.size < 0:
        raise InputError(
            f"An iterator's {name} are unknown until it ends. Select or weight them as you yield them."
        )

"""Converts between coordinates as files and xarray have them, and as results store them."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamsketch.core.errors import require
from streamsketch.core.labels import Coordinate
from streamsketch.linalg.arrays import Array
from streamsketch.sources.containers import plain
from streamsketch.sources.decoding import MASKING, PACKING

# These describe how a file stores a coordinate, or name variables that a result does not have.
_STORAGE = {*MASKING, *PACKING, "bounds", "climatology", "coordinates", "CLASS", "NAME"}
_STORAGE |= {"DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}


def coordinate(dims: tuple[str, ...], values: Array, attrs: Mapping[str, Any]) -> Coordinate:
    kept = {}
    for name in attrs:
        if name not in _STORAGE and not name.startswith("_"):
            try:
                kept[name] = json.loads(json.dumps(np.asarray(plain(attrs[name])).tolist(), allow_nan=False))
            except (TypeError, ValueError, OSError):
                continue  # not a JSON value
    return Coordinate(dims, numbers_or_text(values), kept)


def numbers_or_text(values: Any) -> Array:
    """Return numbers in native byte order, and anything else as NumPy strings."""
    values = np.asarray(values)
    if values.dtype.kind in "biufcU":
        return np.array(values, values.dtype.newbyteorder("=").str)
    text = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.ravel().tolist()]
    return np.array(text, str).reshape(values.shape)


def from_variable(variable: Any) -> Coordinate:
    import xarray

    variable = xarray.Variable(variable.dims, variable.values, variable.attrs)
    for coder in (xarray.coders.CFDatetimeCoder(), xarray.coders.CFTimedeltaCoder()):
        variable = coder.encode(variable)
    return coordinate(tuple(map(str, variable.dims)), variable.values, variable.attrs)


def to_variable(stored: Coordinate, purpose: str) -> Any:
    """Return an ``xarray.Variable``, with times as dates unless their units have none."""
    xarray = require("xarray", "xarray", purpose)
    variable = xarray.Variable(stored.dims, stored.values, dict(stored.attrs))
    try:
        # The warning says that a calendar needs cftime's dates, which is no fault.
        with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
            return xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].variable.load()
    except (ValueError, OverflowError):  # such as "months since"
        return variable

"""Undoes CF packing and turns fill values into NaN. The arithmetic is xarray's."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamsketch.core.buffer import Buffer
from streamsketch.core.errors import InputError, require
from streamsketch.linalg.arrays import Array, spans, working_dtype
from streamsketch.linalg.kernels import compiled
from streamsketch.sources.described import Described
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.views import View

# What NetCDF stores for a float that was never written. xarray keeps it, and it would swamp the data.
DEFAULT_FILL = 9.969209968386869e36
MASKING = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset", "_Unsigned")
_SLAB = 2**17


def decoded(stored: Described, attrs: Mapping[str, Any], netcdf: bool) -> Described:
    """Return ``stored`` as xarray would show it."""
    encoding = {name: attrs[name] for name in (*MASKING, *PACKING) if name in attrs}
    markers = []
    if stored.dtype.kind == "f":
        given = [encoding.pop(name, ()) for name in MASKING] + [DEFAULT_FILL] * (
            netcdf and stored.dtype.itemsize > 2
        )
        markers = _markers(given, stored)
    return (
        _Decoded(stored, encoding, markers)
        if stored.dtype.kind in "iuf" and (encoding or markers)
        else stored
    )


def unpack(raw: Array, encoding: Mapping[str, Any], name: str) -> Array:
    xarray = require("xarray", "xarray", f"Decoding {name}, which is packed or masked,")
    variable = xarray.Variable(("value",), raw.ravel().astype(raw.dtype.char, copy=False), dict(encoding))
    values = xarray.conventions.decode_cf_variable(name, variable, decode_times=False, decode_timedelta=False)
    return np.asarray(values).reshape(raw.shape)


def _markers(given: list[Any], stored: Described) -> list[float]:
    try:
        with np.errstate(over="ignore"):
            values = np.concatenate([np.ravel(value).astype(float) for value in given]).astype(stored.dtype)
    except ValueError:
        raise InputError(
            f"{stored.name} has a fill value that is not a number: {given}. Correct it."
        ) from None
    return sorted(set(values[~np.isnan(values)].tolist()))


class _Decoded(View):
    def __init__(self, stored: Described, encoding: dict[str, Any], markers: list[float]) -> None:
        super().__init__(stored)
        self._encoding, self._markers, self.dtype = encoding, markers, working_dtype(stored.dtype)
        if encoding:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.dtype = unpack(np.zeros(1, stored.dtype), encoding, self.name).dtype
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f"{self.name} cannot be decoded with {encoding}: {error}.") from error

    def converter(self) -> Callable[[Array], Array]:
        table = None
        if self.stored.dtype.kind in "iu" and self.stored.dtype.itemsize <= 2:
            # Decoding every possible value once is far cheaper than decoding a block.
            codes = np.arange(256**self.stored.dtype.itemsize, dtype=f"u{self.stored.dtype.itemsize}")
            table = unpack(codes.view(self.stored.dtype), self._encoding, self.name)
        return functools.partial(self._decode, table=table, buffer=Buffer())

    def fingerprint(self) -> str:
        return digest([(self.stored.fingerprint(), self._encoding, self._markers)])

    def reader_bytes(self, extents: tuple[int, ...]) -> int:
        copied = self._encoding or self.stored.dtype != self.dtype or self.stored.in_memory
        result = math.prod(extents) * self.dtype.itemsize if copied else 0
        return super().reader_bytes(extents) + result + (48 * _SLAB if self._encoding else 0)

    def _decode(self, stored: Array, table: Array | None, buffer: Buffer) -> Array:
        axes = np.argsort([-abs(stride) for stride in stored.strides], kind="stable")
        raw = stored.transpose(axes)  # in the order of memory
        in_place = not self._encoding and raw.dtype == self.dtype and raw.flags.carray
        values = raw if in_place else buffer.array(raw.shape, self.dtype)
        flat = values.reshape(-1)
        if table is not None:
            _look_up(raw.reshape(-1).view(f"u{raw.itemsize}"), table, flat)
        elif self._encoding:
            for span in spans(flat.size, _SLAB):
                part = raw.reshape(-1)[span]
                if self._markers:
                    part = self._blanked(part.astype(working_dtype(part.dtype)))
                flat[span] = unpack(part, self._encoding, self.name)
        else:
            if not in_place:
                values[...] = raw
            self._blanked(flat)
        return values.transpose(np.argsort(axes))

    def _blanked(self, flat: Array) -> Array:
        for marker in self._markers:
            _blank(flat, flat.dtype.type(marker), flat.dtype.type(np.nan))
        return flat


@compiled
def _look_up(codes: Array, table: Array, out: Array) -> None:
    for i in range(len(codes)):
        out[i] = table[codes[i]]


@compiled
def _blank(values: Array, marker: float, nan: float) -> None:
    for i in range(len(values)):
        values[i] = nan if values[i] == marker else values[i]

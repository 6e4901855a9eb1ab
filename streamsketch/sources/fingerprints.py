"""Short texts that change when data does, and are the same in every process."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array

_SAMPLED = 2**14


def digest(facts: Iterable[object]) -> str:
    """Summarise ``facts`` in constant memory, whatever order a folder lists them in."""
    total = sum(int.from_bytes(hashlib.blake2s(str(fact).encode()).digest()) for fact in facts)
    return f"{total % 2**128:032x}"


def digest_values(values: Array, sampled: int = _SAMPLED) -> str:
    """Summarise every value of a small array, and scattered values of a large one."""
    sample = values
    if values.size > 16 * sampled:
        # Steps of the golden ratio never fall into step with the length of a row.
        positions = (np.arange(sampled) * 0.6180339887498949 % 1 * values.size).astype(np.int64)
        sample = values[np.unravel_index(np.append(positions, values.size - 1), values.shape)]
    if sample.dtype.char in "gG":  # extended precision is padded with arbitrary bytes
        sample = sample.astype(np.complex128)
    content = hashlib.sha1(np.ascontiguousarray(sample).data, usedforsecurity=False).hexdigest()
    return digest([(values.shape, values.dtype.str, content)])


def digest_ends(array: Any) -> str:
    """Summarise the first and the last values of an array that is costly to index."""
    if array.size <= _SAMPLED:
        return digest_values(np.asarray(array[...]))
    outer = array.ndim - 1
    ends = array[(0,) * outer + (slice(_SAMPLED),)], array[(-1,) * outer + (slice(-_SAMPLED, None),)]
    return digest([(array.shape, digest_values(np.stack([np.asarray(end) for end in ends])))])

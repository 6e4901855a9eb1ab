"""Randomness keyed by seed, stream name and global index, so that no answer depends on the blocks."""

import hashlib

import numpy as np

from streamsketch.linalg.arrays import Array, DType


def stream_key(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest(), "little")


def random_bits(key: int, indices: Array, draws: Array) -> Array:
    """Return 64 random bits for each pair of an index and a draw number: (indices, draws)."""
    per_index = _scramble(indices.astype(np.uint64) * _GOLDEN + np.uint64(key))
    return _scramble(per_index[:, None] + (draws.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def random_exponentials(key: int, indices: Array, draws: Array) -> Array:
    uniform = ((random_bits(key, indices, draws) >> np.uint64(12)) + 0.5) * 2.0**-52
    exponentials: Array = -np.log(uniform)
    return exponentials


def gaussian(key: int, shape: tuple[int, int], dtype: DType) -> Array:
    return np.random.default_rng(key).standard_normal(shape, np.float32).astype(dtype, copy=False)


_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _scramble(x: Array) -> Array:
    """Apply the SplitMix64 finaliser. Saved sketches depend on these constants."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = x ^ (x >> np.uint64(31))
    return scrambled

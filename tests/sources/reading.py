"""Reads a source as the engine does, and makes small inputs."""

import itertools
import pickle
from contextlib import closing

import numpy as np

from streamsketch.sources.opening import open_matrix


def boxes(source, group=1):
    """Cover a source with boxes of ``group`` chunks along each axis."""
    sides = []
    for length, chunk in zip(source.shape, source.chunks, strict=True):
        starts = range(0, length, chunk) if isinstance(chunk, int) else np.cumsum((0, *chunk[:-1])).tolist()
        sides.append([slice(*pair) for pair in itertools.pairwise([*starts[::group], length])])
    return list(itertools.product(*sides))


def dense(values):
    return values.toarray() if hasattr(values, "toarray") else values


def scan(source, group=1):
    """Return the values of a source, and the reader that read them."""
    values = np.empty(source.shape, source.dtype)
    with closing(source.open()) as reader:
        for box in boxes(source, group):
            part = reader.read(box)
            assert part.dtype == source.dtype
            assert part.shape == values[box].shape
            values[box] = dense(part)
    return values, reader


def read(*arguments, **options):
    return scan(open_matrix(*arguments, **options).source, group=2)[0]


def assert_reads(expected, *arguments, **options):
    """Check boxes of chunks, a copy as a worker gets it, and boxes that cut through chunks."""
    source = open_matrix(*arguments, **options).source
    np.testing.assert_array_equal(scan(source)[0], expected)
    copy = source if source.in_memory else pickle.loads(pickle.dumps(source))
    np.testing.assert_array_equal(scan(copy, group=3)[0], expected)
    assert copy.fingerprint() == source.fingerprint()
    random = np.random.default_rng(0)
    with closing(source.open()) as reader:
        for _ in range(3):
            box = tuple(slice(*sorted(random.choice(n + 1, 2, replace=False).tolist())) for n in source.shape)
            np.testing.assert_array_equal(dense(reader.read(box)), expected[box])
    return source


def numbers(shape, dtype="f4", seed=0):
    random = np.random.default_rng(seed)
    values = random.uniform(1, 100, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.uniform(1, 100, shape)
    return values.astype(dtype)


def with_spectrum(rows, columns, spectrum, seed=0):
    random = np.random.default_rng(seed)
    U, V = (np.linalg.qr(random.standard_normal((n, len(spectrum))))[0] for n in (rows, columns))
    return U * spectrum @ V.T

"""Stored test matrices, and a source that logs its reads and can fail at any one, in any process."""

import os
import signal
import time
from dataclasses import replace

import numpy as np
import zarr

import streamsketch as ss
from streamsketch.core.source import Reader, Source
from tests.matrices import prescribed


def decaying(m, n, dtype="float64", seed=0):
    return prescribed(m, n, 0.7 ** np.arange(min(m, n, 40)), dtype=dtype, seed=seed)


def stored(path, values, chunks):
    zarr.create_array(path, data=values, chunks=chunks, compressors=None, overwrite=True)
    return str(path)


def assert_same(found, expected, names=("U", "s", "Vt"), atol=1e-9):
    for name in names:
        np.testing.assert_allclose(
            np.asarray(getattr(found, name)), np.asarray(getattr(expected, name)), atol=atol, err_msg=name
        )


class Crash(Exception):
    pass


def crash():
    raise Crash


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Watch:
    """Makes matrices whose reads go to one log."""

    def __init__(self, log):
        self.log = log
        log.touch()

    def matrix(self, source, at=None, event=crash, delay=0.0):
        """``event`` happens once, in place of read number ``at`` of the log."""
        matrix = ss.open_matrix(source)
        return replace(matrix, source=_WatchedSource(matrix.source, self.log, at, event, delay))

    @property
    def readers(self):
        """The process id of each read so far."""
        return [int(line) for line in self.log.read_text().split()]

    @property
    def reads(self):
        return len(self.readers)


class _WatchedSource(Source):
    def __init__(self, inner, log, at, event, delay):
        self.inner, self.log, self.at, self.event, self.delay = inner, log, at, event, delay
        for name in ("name", "shape", "dtype", "chunks", "compressed", "paths"):
            setattr(self, name, getattr(inner, name))

    def open(self):
        return _WatchedReader(self)

    def fingerprint(self):
        return self.inner.fingerprint()


class _WatchedReader(Reader):
    def __init__(self, source):
        self.source, self.inner = source, source.inner.open()

    def read(self, box):
        line = b"%9d\n" % os.getpid()
        with open(self.source.log, "ab", buffering=0) as log:
            log.write(line)
            number = log.tell() // len(line)
        if number == self.source.at:
            self.source.event()
        time.sleep(self.source.delay)
        return self.inner.read(box)

    def close(self):
        self.inner.close()

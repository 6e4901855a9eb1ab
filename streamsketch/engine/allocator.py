"""Lets a run on a dask worker reuse the memory that it frees."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from streamsketch.core.sizes import MiB

# From glibc's malloc.h, and its own limits.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
DEFAULT_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD = 2**17, 32 * MiB


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Suspend dask's ``MALLOC_TRIM_THRESHOLD_``, under which every temporary array gets fresh pages.

    The thresholds become those at which glibc arrives by itself in any other process.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)
    libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_MMAP_THRESHOLD)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_THRESHOLD, DEFAULT_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, int(trim))
        libc.malloc_trim(0)

"""Imported by the fork server, so that each child starts with the libraries and kernels loaded."""

import tempfile

import streamsketch as ss
from tests.engine.watched import decaying, stored

with tempfile.TemporaryDirectory() as folder:
    for dtype in ("float32", "float64"):
        path = stored(f"{folder}/a.zarr", decaying(200, 60, dtype), (50, 60))
        for function in (ss.svd, ss.pca):
            function(path, 3, method="sketch", threads=1, out=f"{folder}/r.h5", overwrite=True)

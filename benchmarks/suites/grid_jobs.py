"""A covering design: every shape, rank, chunking, codec, type, budget and cache state, in few rows."""

from benchmarks.inputs.catalogue import PHOTOGRAPHS
from benchmarks.inputs.dense import Synthetic
from benchmarks.inputs.fields import Counts
from benchmarks.job import Job

TIGHT, GENEROUS = 192, 2048  # MiB


def _job(name: str, shape: tuple[int, int], layout: str, rank: int, memory: int, cold=False, **stored) -> Job:
    data = Synthetic(name, shape, **stored)
    form = "Zarr" if name.endswith(".zarr") else "HDF5"
    title = f"{shape[0]} x {shape[1]} {data.dtype}, {form}, {layout}, {data.codec or 'raw'}, rank {rank}"
    return Job(f"{title}, {memory} MiB{', cold' if cold else ''}", data, rank, memory, cold=cold)


SQUARE, TALL, WIDE = (10000, 10000), (20000, 6000), (6000, 20000)
VERY_TALL, VERY_WIDE = (1000000, 100), (500, 200000)

# fmt: off
DENSE = (
    _job("square-rows.zarr", SQUARE, "by rows", 50, TIGHT, chunks=(250, 10000), codec="zstd", decay=0.75),
    _job("square-tiles.zarr", SQUARE, "256 x 256", 200, GENEROUS, chunks=(256, 256), codec="blosc"),
    _job("square-sharded.zarr", SQUARE, "sharded", 5, TIGHT, chunks=(250, 250), shards=(1000, 5000),
         codec="zstd", decay=0.5),
    _job("square-whole.zarr", SQUARE, "one chunk", 50, GENEROUS, chunks=SQUARE, codec="zstd"),
    _job("square.h5", SQUARE, "contiguous", 1000, GENEROUS),
    _job("tall-columns.zarr", TALL, "by columns", 50, TIGHT, chunks=(20000, 100), codec="blosc", decay=1.5),
    _job("tall-lines.h5", TALL, "one row each", 50, TIGHT, chunks=(1, 6000), codec="gzip"),
    _job("tall-bytes.zarr", (40000, 6000), "by rows", 200, 512, dtype="uint8", chunks=(1000, 6000),
         codec="zstd"),
    _job("tall-double.h5", (12000, 5000), "contiguous", 50, TIGHT, cold=True, dtype="float64"),
    _job("wide-rows.zarr", WIDE, "by rows", 5, TIGHT, cold=True, chunks=(200, 20000)),
    _job("wide-tiles.h5", WIDE, "256 x 256", 50, GENEROUS, chunks=(256, 256), codec="gzip", decay=0.5),
    _job("wide-half.zarr", (5000, 30000), "by columns", 200, 512, dtype="float16", chunks=(5000, 1000),
         codec="zstd", decay=0.75),
    _job("very-tall.zarr", VERY_TALL, "by rows", 5, TIGHT, chunks=(50000, 100), codec="zstd"),
    _job("very-tall-bytes.h5", (400000, 600), "by rows", 50, 512, dtype="uint8", chunks=(4000, 600),
         codec="blosc", decay=0.5),
    _job("very-wide-lines.zarr", VERY_WIDE, "one row each", 50, GENEROUS, chunks=(1, 200000), codec="zstd"),
    _job("very-wide-double.zarr", (300, 200000), "by columns", 5, TIGHT, cold=True, dtype="float64",
         chunks=(300, 5000), codec="blosc"),
)
SPARSE = (
    Job("50000 x 10000 CSR, h5ad, PCA, rank 50, 512 MiB",
        Counts("counts-csr.h5ad", (50000, 10000), 0.06), 50, 512, centred=True),
    Job("80000 x 4000 CSC, h5ad, PCA, rank 5, 192 MiB",
        Counts("counts-csc.h5ad", (80000, 4000), 0.1, "csc"), 5, TIGHT, centred=True),
)
# Larger, and for reporting only: no constant in streamsketch is fitted to these.
HELD_OUT = (
    _job("held-tiles.zarr", (48000, 6000), "750 x 750", 50, 512, chunks=(750, 750), codec="zstd", decay=0.9),
    _job("held-square.h5", (16000, 16000), "contiguous", 200, 512, cold=True, decay=1.2),
    _job("held-columns.zarr", (7000, 40000), "by columns", 5, TIGHT, chunks=(7000, 250), codec="blosc",
         decay=0.6),
    _job("held-gzip.h5", (30000, 8000), "256 x 256", 50, GENEROUS, chunks=(256, 256), codec="gzip", decay=1.1),
    _job("held-double.zarr", (24000, 5000), "sharded", 50, TIGHT, dtype="float64", chunks=(200, 1000),
         shards=(2000, 5000), codec="zstd", decay=0.8),
    _job("held-half.zarr", (70000, 4000), "by rows", 5, 512, dtype="float16", chunks=(500, 4000), codec="zstd",
         decay=0.7),
    _job("held-tall.h5", (2000000, 128), "by rows", 50, 1024, chunks=(8000, 128), codec="blosc", decay=0.6),
    Job("6000 x 49152 uint8, HDF5, contiguous, crops of photographs, rank 50, 512 MiB", PHOTOGRAPHS, 50, 512),
)
# fmt: on

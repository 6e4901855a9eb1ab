"""The inputs that are not made up for one suite alone."""

from benchmarks.inputs import photographs
from benchmarks.inputs.dense import Real, Synthetic
from datasets import fashion_mnist, xlmr

POLYDECAY_ZARR = Synthetic("polydecay.zarr", (30000, 15000), chunks=(1000, 15000), codec="zstd")
POLYDECAY_HDF5 = Synthetic("polydecay.h5", (30000, 15000))
XLMR = Real("xlmr.zarr", (250002, 768), xlmr.load)
FASHION = Real("fashion.zarr", (70000, 784), fashion_mnist.load)
PHOTOGRAPHS = Real("photographs.h5", photographs.SHAPE, photographs.load)

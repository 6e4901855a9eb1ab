"""Dense matrices in Zarr and HDF5."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.inputs.base import Input


@dataclass(frozen=True)
class Dense(Input):
    def open(self):
        """Return the zarr or h5py array."""
        if self.path.suffix == ".zarr":
            import zarr

            return zarr.open_array(self.path, mode="r")
        import h5py

        (array,) = h5py.File(self.path).values()
        return array

    def load(self) -> np.ndarray:
        return self.open()[:]

    def tile(self, mebibytes: int, grow: str) -> tuple[int, int]:
        """Return a box of whole stored chunks and about this size: whole "rows", "columns", or "square"."""
        array = self.open()
        box = list(getattr(array, "shards", None) or array.chunks or (1, min(self.shape[1], 4096)))
        while 1.5 * box[0] * box[1] * max(array.dtype.itemsize, 4) < mebibytes * 2**20:
            axes = {"rows": (1, 0), "columns": (0, 1), "square": np.argsort(box)}[grow]
            axis = next((axis for axis in axes if box[axis] < self.shape[axis]), None)
            if axis is None:
                break
            box[axis] = min(2 * box[axis], self.shape[axis])
        return box[0], box[1]


@dataclass(frozen=True)
class Real(Dense):
    """One of the data sets in ``datasets/``, or its first rows."""

    rows: Callable[[], np.ndarray]

    def build(self) -> None:
        from datasets.writing import write

        write(self.rows()[: self.shape[0]], self.path)

    def shrunk(self) -> "Real":
        return replace(self, shape=(self.shape[0] // 20, self.shape[1]))


@dataclass(frozen=True)
class Synthetic(Dense):
    """Singular values ``i**-decay``. A narrow type holds them rounded, and bytes lie around 128."""

    dtype: str = "float32"
    chunks: tuple[int, int] | None = None
    codec: str | None = None
    shards: tuple[int, int] | None = None
    decay: float = 1.0

    @property
    def _prescribed(self) -> np.ndarray:
        return np.arange(1.0, min(self.shape) + 1) ** -self.decay

    @property
    def _rounded(self) -> bool:
        return np.dtype(self.dtype).itemsize < 4

    def spectrum(self, rank: int, centred: bool) -> np.ndarray:
        return super().spectrum(rank, centred) if centred or self._rounded else self._prescribed

    def shrunk(self) -> "Synthetic":
        small = super().shrunk()
        if self.chunks is None or self.shards:
            return small
        chunks = zip(self.chunks, small.shape, self.shape, strict=True)
        return replace(small, chunks=tuple(max(1, chunk * new // old) for chunk, new, old in chunks))

    def build(self) -> None:
        from datasets.writing import write
        from streamsketch.sources.synthetic import KnownSpectrum

        matrix = KnownSpectrum(self.shape, self._prescribed, np.result_type(self.dtype, np.float32))
        if self._rounded:
            values = matrix[:]
            values /= values.std()
            matrix = (values if self.dtype == "float16" else (128 + 30 * values).clip(0, 255)).astype(
                self.dtype
            )
        write(matrix, self.path, self.chunks, **self._layout())

    def _layout(self) -> dict:
        import hdf5plugin
        from zarr.codecs import BloscCodec, ZstdCodec

        if self.path.suffix == ".h5":
            gzip = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
            return {None: {}, "gzip": gzip, "blosc": dict(hdf5plugin.Blosc())}[self.codec]
        codecs = {None: None, "zstd": ZstdCodec(), "blosc": BloscCodec(cname="lz4", shuffle="shuffle")}
        return {"compressors": codecs[self.codec], "shards": self.shards}

"""The files of two fields: single-cell counts in h5ad, and a climate series in NetCDF."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.inputs.base import Input

_CELL_TYPES = 30
_PROGRAMS = 60
_FILES = 50


@dataclass(frozen=True)
class Counts(Input):
    """Log-normalised Poisson counts, with cell types, gene programs, and uneven genes and depths.

    As in real data, a few dozen components stand above a wide, nearly flat bulk of noise.
    """

    density: float
    format: str = "csr"

    def build(self) -> None:
        import anndata
        from scipy import optimize, sparse

        from datasets.writing import staged

        cells, genes = self.shape
        rng = np.random.default_rng(0)
        types = rng.standard_normal((_CELL_TYPES, _PROGRAMS))
        shares = rng.dirichlet(np.full(_CELL_TYPES, 2.0))
        programs = rng.standard_normal((_PROGRAMS, genes)) * (rng.random((_PROGRAMS, genes)) < 0.1)
        programs *= np.arange(1, _PROGRAMS + 1)[:, None] ** -0.35
        levels = rng.normal(0, 1.5, genes)

        def rates(count: int) -> np.ndarray:
            activity = rng.choice(types, count, p=shares) + 0.5 * rng.standard_normal((count, _PROGRAMS))
            expression = np.exp(activity @ programs + levels)
            return expression * (rng.lognormal(0, 0.4, count) / expression.sum(axis=1))[:, None]

        pilot = rates(1000)
        depth = optimize.brentq(lambda depth: 1 - np.exp(-depth * pilot).mean() - self.density, 1, 1e7)
        blocks = []
        for start in range(0, cells, 1000):
            counts = sparse.csr_matrix(rng.poisson(depth * rates(min(1000, cells - start))))
            blocks.append(
                counts.multiply(1e4 / counts.sum(axis=1).clip(1)).log1p().astype(np.float32).tocsr()
            )
        with staged(self.path) as partial:
            anndata.AnnData(sparse.vstack(blocks).asformat(self.format)).write_h5ad(partial)

    def load(self):
        import anndata
        from scipy import sparse

        return sparse.csr_array(anndata.read_h5ad(self.path).X)


@dataclass(frozen=True)
class Climate(Input):
    """Temperatures in kelvin on a global grid, with land masked, in 50 compressed NetCDF-4 files."""

    @property
    def latitudes(self) -> np.ndarray:
        count = round((self.shape[1] / 2) ** 0.5)
        return (np.arange(count) + 0.5) * 180 / count - 90

    @property
    def _weights(self) -> np.ndarray:
        return np.sqrt(np.cos(np.deg2rad(self.latitudes)))[:, None]

    def shrunk(self) -> "Climate":
        return replace(self, shape=(self.shape[0] // 10, self.shape[1] // 100))

    def build(self) -> None:
        import xarray as xr

        from datasets.writing import staged
        from streamsketch.sources.synthetic import polydecay

        lat, steps = self.latitudes, self.shape[0] // _FILES
        lon = np.linspace(0, 360, 2 * len(lat), endpoint=False)
        land = np.outer(np.cos(np.deg2rad(3 * lat)), np.sin(np.deg2rad(2 * lon))) > 0.27
        anomalies, size = polydecay(self.shape), np.prod(self.shape) ** 0.5
        encoding = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *land.shape)}
        with staged(self.path) as partial:
            partial.mkdir()
            for start in range(0, self.shape[0], steps):
                field = (
                    271
                    + 30 * self._weights**4
                    + size * anomalies[start : start + steps].reshape(-1, *land.shape)
                )
                coords = {"time": np.arange(start, start + steps), "lat": lat, "lon": lon}
                sst = xr.DataArray(np.where(land, np.nan, field).astype(np.float32), coords, name="sst")
                sst.to_netcdf(partial / f"sst{start:05}.nc", encoding={"sst": encoding})

    def open(self):
        """Return the xarray DataArray, with one dask chunk for each file."""
        import xarray as xr

        return xr.open_mfdataset(sorted(self.files()), chunks={"time": -1}).sst

    def load(self) -> np.ndarray:
        A = (self.open().values * self._weights).reshape(self.shape)
        return A[:, ~np.isnan(A[0])]

    def source(self):
        import streamsketch as ss

        return ss.open_matrix(str(self.path / "*.nc"), "sst").weight(columns=self._weights)

"""An AnnData in memory or backed by a file: its matrices, and the tables beside them."""

from collections.abc import Collection
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate
from streamsketch.linalg.arrays import Array
from streamsketch.sources.conventions.single_cell import anndata_dims
from streamsketch.sources.conventions.tables import incomplete_column, no_column
from streamsketch.sources.coordinates import numbers_or_text
from streamsketch.sources.described import Description


def anndata_matrix(adata: Any, key: str | None) -> tuple[Any, Description]:
    """Return the matrix that has this key in the AnnData's file, and its description."""
    key = (key or "X").strip("/").replace("raw.X", "raw/X")
    groups = ("layers", "obsm", "varm", "obsp", "varp")
    others = ["raw/X"] * (adata.raw is not None) + [
        f"{g}/{n}" for g in groups for n in getattr(adata, g) if n
    ]
    matrix = None
    if key == "X":
        matrix = adata.X if not adata.isbacked or "X" in adata.file else None
    elif key in others:
        group, _, name = key.partition("/")
        matrix = adata.raw.X if group == "raw" else getattr(adata, group)[name]
    if matrix is None:
        listed = ", ".join(other for other in ["X", *others] if other != key)
        raise InputError(
            f"The AnnData has no matrix {key!r}. Pass key= with one of: {listed or 'it has none'}."
        )
    return matrix, _Tables(
        anndata_dims(key), {"obs": adata.obs, "var": (adata.raw if key == "raw/X" else adata).var}
    )


class _Tables(Description):
    def __init__(self, dims: tuple[str, ...], tables: dict[str, Any]) -> None:
        self.dims, self._tables = dims, {dim: table for dim, table in tables.items() if dim in dims}

    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        names = {dim: numbers_or_text(table.index) for dim, table in self._tables.items() if dim in dims}
        return {dim: Coordinate((dim,), values.astype(str, copy=False)) for dim, values in names.items()}

    def column(self, dim: str, name: str) -> Array:
        if dim not in self._tables:
            return super().column(dim, name)
        table = self._tables[dim]
        if name not in table.columns:
            raise no_column(dim, name, list(map(str, table.columns)))
        if table[name].dtype.kind != "f" and table[name].isnull().any():
            raise incomplete_column(name)
        return numbers_or_text(table[name].to_numpy())

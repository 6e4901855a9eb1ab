"""Lays a PCA out as scanpy does, on the cells and genes of an AnnData."""

import os
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError, require
from streamsketch.core.labels import Side
from streamsketch.linalg.arrays import Array, DType
from streamsketch.results.anndata_files import Elements, add_to_file, target_names

_ABSENT = -1


def write_anndata(result: Any, target: Any) -> None:
    """Add a ``PCAResult`` to an AnnData, an .h5ad file or an AnnData Zarr store."""
    anndata = require("anndata", "anndata", "write_anndata")
    if result.scores is None:
        raise InputError("This result has no scores to write. Compute it without compute_u=False.")
    if isinstance(target, str | os.PathLike):
        add_to_file(target, _elements(result, *target_names(target)))
    elif isinstance(target, anndata.AnnData):
        for (group, name), value in _elements(result, target.obs_names, target.var_names).items():
            getattr(target, group)[name] = value if isinstance(value, dict) else value[:]
    else:
        raise InputError(f"write_anndata takes an AnnData or the path of one, not a {type(target).__name__}.")


def _elements(result: Any, cells: Any, genes: Any) -> Elements:
    summary = {
        "params": {"zero_center": True, "use_highly_variable": False},
        "variance": result.explained_variance,
        "variance_ratio": result.explained_variance_ratio,
    }
    rows, columns = _positions(result.rows, cells, "cells"), _positions(result.columns, genes, "genes")
    single = np.dtype(np.complex64 if result.scores.dtype.kind == "c" else np.float32)  # as scanpy has them
    return {
        ("obsm", "X_pca"): _Aligned(result.scores, rows, np.nan, single),
        ("varm", "PCs"): _Aligned(result.components.T, columns, 0, result.components.dtype),
        ("uns", "pca"): summary,
    }


class _Aligned:
    """A factor's rows in the target's order, made a slice at a time, with ``fill`` for those not fitted."""

    def __init__(self, factor: Any, positions: Array, fill: float, dtype: DType) -> None:
        self._factor, self._positions, self._fill = factor, positions, fill
        self.shape, self.dtype = (len(positions), factor.shape[1]), dtype

    def __getitem__(self, rows: slice) -> Array:
        positions = self._positions[rows]
        values = np.full((len(positions), self.shape[1]), self._fill, self.dtype)
        if (fitted := positions != _ABSENT).any():
            values[fitted] = np.nan_to_num(self._factor[positions[fitted]], copy=False, nan=self._fill)
        return values


def _positions(side: Side, names: Any, what: str) -> Array:
    """Return where each of the target's cells or genes is in the result."""
    total = int(np.prod(side.shape))
    kept = np.arange(total) if side.kept is None else side.kept
    fitted = np.full(total + 1, _ABSENT)  # by position in the input; the last is for those it lacks
    fitted[kept] = np.arange(len(kept))
    label = side.coords.get(side.dims[0]) if len(side.dims) == 1 else None
    if label is not None and label.values.dtype.kind == "U":
        return fitted[_matched(label.values, kept, names, what)]
    if len(names) not in (total, len(kept)):
        raise InputError(
            f"The AnnData has {len(names)} {what}, but the result was fitted to {len(kept)}. "
            "Write it to the AnnData that it came from."
        )
    return fitted[:total] if len(names) == total else fitted[kept]


def _matched(stored: Array, kept: Array, names: Any, what: str) -> Array:
    """Return where each name is in the input. The target may be the input, a part of it, or more."""
    import pandas as pd
    from anndata.utils import make_index_unique

    known = pd.Index(stored, dtype=object)
    distinct = make_index_unique(known)  # as var_names_make_unique() would have renamed them
    names = pd.Index(names, dtype=object)
    for positions in (np.arange(len(known)), kept):
        if names.equals(known[positions]) or names.equals(distinct[positions]):
            return positions
    # Samples share barcodes, so a repeated name does not say which cell is meant.
    if not (names.is_unique and (known.is_unique or what == "genes")):
        raise InputError(
            f"The AnnData's {what} differ from the fitted ones, and repeated names keep them from being "
            "matched. Make the names unique and fit again."
        )
    found: Array = distinct.get_indexer(names)
    covered = np.isin(kept, found)
    if not covered.all() and (_ABSENT in found or not covered.any()):
        raise InputError(
            f"The AnnData has other {what} than the result, and lacks {known[kept[covered.argmin()]]!r}. "
            "Write it to the AnnData that it came from, or use transform for new cells."
        )
    return found

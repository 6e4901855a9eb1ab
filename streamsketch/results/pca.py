"""The result of ``ss.pca``."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Side
from streamsketch.core.matrix import Matrix
from streamsketch.core.product import ProductSource
from streamsketch.core.steps import Standardize, Weight
from streamsketch.core.vectors import group_labels
from streamsketch.engine.options import Options, OptionsBesideOut, Out
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array, working_dtype
from streamsketch.results.applying import chosen_rows, expand, project
from streamsketch.results.base import Decomposition
from streamsketch.results.picked import paths_of
from streamsketch.storage.record import StoredArray

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PCAResult(Decomposition):
    """``(A − mean) / scale ≈ scores @ components``, unless the scores are whitened."""

    scores: Any
    singular_values: Array
    components: Any
    mean: Array  # (n,), or a row for each of `groups`
    scale: Array | None
    groups: Array | None  # the distinct labels, sorted
    whiten: bool
    total_variance: float

    kind = "pca"
    title = "PCA"
    flags = ("whiten", "total_variance")
    arrays: ClassVar = {
        "scores": ("row", "mode"),
        "singular_values": ("mode",),
        "components": ("mode", "column"),
        "mean": ("group", "column"),
        "scale": ("column",),
        "groups": ("group",),
    }

    @property
    def factors(self) -> tuple[Any, Array, Any]:
        return self.scores, self.singular_values, self.components

    @property
    def explained_variance(self) -> Array:
        return self.singular_values.astype(np.float64) ** 2 / (self.rows.size - 1)

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / (self.total_variance or 1)

    def transform(
        self, source: Any, out: Out = None, *, groups: Any = None, **options: Unpack[OptionsBesideOut]
    ) -> Any:
        """Return the scores of new rows, after the preprocessing that the fitted data had. One pass.

        If the fit had ``groups``, give each new row's label too.
        """
        with Session(source, {**options, "out": out}, also_reads=paths_of(self.components)) as session:
            matrix = session.matrix
            is_fitted_data = self.groups is not None and self.recipe.came_from(matrix)
            step = replace(self._treatment, groups=self._codes(groups, matrix.row_side, is_fitted_data))
            deviations = self._deviations
            weights = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
            return project(session, self.recipe, step, self.components, weights)

    def inverse_transform(
        self, scores: Any, out: Out = None, *, groups: Any = None, **options: Unpack[OptionsBesideOut]
    ) -> Any:
        """Return the rows that have these scores, with the scale and the mean put back."""
        scores = scores if isinstance(scores, StoredArray) else np.asarray(scores)
        rank = len(self.singular_values)
        if scores.ndim != 2 or scores.shape[1] != rank or not len(scores) or scores.dtype.kind not in "biufc":
            raise InputError(
                f"scores must be rows of {rank} numbers, not {scores.dtype} of shape {scores.shape}."
            )
        return self._expand(
            scores,
            self._codes(groups, Side(scores.shape[:1]), scores is self.scores),
            {**options, "out": out},
        )

    def reconstruct(self, rows: Any = None, out: Out = None, **options: Unpack[OptionsBesideOut]) -> Any:
        """Return the approximation of the fitted rows, or of some (a slice, a mask or indices)."""
        scores, indices = chosen_rows(self.scores, rows, self.rows, "scores")
        codes = self._treatment.groups
        return self._expand(scores, None if codes is None else codes[indices], {**options, "out": out})

    def to_xarray(self) -> "xarray.Dataset":
        """Return the components and the scores on the input's own dimensions and coordinates."""
        from streamsketch.results.to_xarray import to_xarray

        dataset: xarray.Dataset = to_xarray(self)
        return dataset

    def write_anndata(self, target: Any) -> None:
        """Add ``obsm["X_pca"]``, ``varm["PCs"]`` and ``uns["pca"]`` to an AnnData, or to its file."""
        from streamsketch.results.to_anndata import write_anndata

        write_anndata(self, target)

    @property
    def _treatment(self) -> Standardize:
        assert self.recipe.treatment is not None
        return self.recipe.treatment

    @property
    def _deviations(self) -> Array:
        """What whitening divides each score by."""
        return np.sqrt(self.explained_variance) if self.whiten else np.ones(len(self.singular_values))

    def _codes(self, groups: Any, side: Side, is_fitted_data: bool) -> Array | None:
        if self.groups is None:
            if groups is not None:
                raise InputError("This result was fitted without groups. Leave groups out.")
            return None
        if groups is None:
            if not is_fitted_data:
                raise InputError(
                    "This result removes each group's own mean. Pass groups=, one label per row."
                )
            return self._treatment.groups
        labels, codes = group_labels(groups, side)
        known = {label: code for code, label in enumerate(self.groups.tolist())}
        if unknown := [label for label in labels.tolist() if label not in known]:
            raise InputError(f"The group {unknown[0]!r} was not in the fitted data, so its mean is unknown.")
        return np.array([known[label] for label in labels.tolist()], np.intp)[codes]

    def _expand(self, scores: Any, codes: Array | None, options: Options) -> Any:
        dtype = working_dtype(np.result_type(scores.dtype, self.components.dtype))
        matrix = Matrix(ProductSource(scores, self.components, dtype, self._deviations))
        matrix = matrix if self.scale is None else matrix.then(Weight(self.scale))
        return expand(
            matrix.then(Standardize(-np.atleast_2d(self.mean), np.ones(matrix.shape[1]), codes, np.nan)),
            options,
        )

"""The result of ``ss.svd``."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import numpy as np

from streamsketch.core.matrix import Matrix
from streamsketch.core.product import ProductSource
from streamsketch.engine.options import OptionsBesideOut, Out
from streamsketch.engine.session import Session
from streamsketch.linalg.arrays import Array
from streamsketch.results.applying import chosen_rows, expand, project
from streamsketch.results.base import Decomposition
from streamsketch.results.picked import paths_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SVDResult(Decomposition):
    """``A ≈ U diag(s) Vt``. It unpacks to these three; a factor too large for memory stays on disk."""

    U: Any
    s: Array
    Vt: Any

    kind = "svd"
    title = "SVD"
    arrays: ClassVar = {"U": ("row", "mode"), "s": ("mode",), "Vt": ("mode", "column")}

    @property
    def factors(self) -> tuple[Any, Array, Any]:
        return self.U, self.s, self.Vt

    def __iter__(self) -> Iterator[Any]:
        return iter(self.factors)

    def transform(self, source: Any, out: Out = None, **options: Unpack[OptionsBesideOut]) -> Any:
        """Return ``source @ Vtᴴ``, after the preprocessing that the fitted data had. One pass."""
        with Session(source, {**options, "out": out}, also_reads=paths_of(self.Vt)) as session:
            return project(session, self.recipe, self.recipe.treatment, self.Vt, np.ones(len(self.s)))

    def reconstruct(self, rows: Any = None, out: Out = None, **options: Unpack[OptionsBesideOut]) -> Any:
        """Return ``U diag(s) Vt``, or some of its rows (a slice, a mask or indices)."""
        left, _ = chosen_rows(self.U, rows, self.rows, "U")
        return expand(Matrix(ProductSource(left, self.Vt, self.Vt.dtype, self.s)), {**options, "out": out})

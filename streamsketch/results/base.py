"""What every decomposition has: an error estimate, a report, a file and a picture."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from streamsketch.core.labels import Side
from streamsketch.core.summary import Summarized
from streamsketch.engine.meter import Report
from streamsketch.linalg.arrays import Array
from streamsketch.results.error import ErrorEstimate
from streamsketch.results.recipe import Recipe
from streamsketch.storage.destination import save
from streamsketch.storage.location import StoragePath
from streamsketch.storage.record import Record, StoredArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Stored(Summarized):
    """Anything that ``ss.load`` returns."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Stored"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Stored.kinds[cls.kind] = cls

    @abstractmethod
    def record(self) -> Record: ...

    @classmethod
    @abstractmethod
    def from_record(cls, record: Record) -> Self: ...

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a ``.zarr`` or ``.h5`` that appears whole or not at all."""
        self._saved_to(save(self.record(), path, overwrite, storage_options))

    def _saved_to(self, location: StoragePath) -> None:
        """Follow a file that has replaced one in use."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Stored):
    error: ErrorEstimate
    report: Report
    recipe: Recipe

    title: ClassVar[str]
    # Fields that are stored as arrays of the same name, with their dimensions.
    arrays: ClassVar[dict[str, tuple[str, ...]]]
    flags: ClassVar[tuple[str, ...]] = ()  # fields that are stored as JSON

    @property
    def rows(self) -> Side:
        return self.recipe.rows

    @property
    def columns(self) -> Side:
        return self.recipe.columns

    @property
    def masked(self) -> Array:
        """Which columns were left out for their missing values."""
        masked: Array = np.isnan(self.factors[2][0])
        return masked

    @property
    @abstractmethod
    def factors(self) -> tuple[Any, Array, Any]:
        """The factor with a row for each row (or None), the values, and the one with a row for each mode."""

    def plot(self) -> "Figure":
        """Draw the spectrum with its errors, the cumulative share, the scores and the components."""
        from streamsketch.plots import Picture, draw

        left, values, right = self.factors
        is_psd = self.error.trace is not None
        weights = values.astype(np.float64) ** (1 if is_psd else 2)
        kept = 1 - (self.error.frobenius**2 if self.error.trace is None else self.error.trace)
        shares = kept * weights / (weights.sum() or 1)
        return draw(
            Picture(self.title, values, self.error.singular_values, shares, left, right, self.columns, is_psd)
        )

    def record(self) -> Record:
        facts = {name: getattr(self, name) for name in self.flags}
        record = Record(self.kind, {"error": self.error.as_json(), "report": asdict(self.report), **facts})
        for name, dims in self.arrays.items():
            if (array := getattr(self, name)) is not None:
                record.add(name, array, *dims[-array.ndim :])
        self.recipe.store(record)
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        facts = record.metadata
        return cls(
            error=ErrorEstimate.from_json(facts["error"]),
            report=Report(**facts["report"]),
            recipe=Recipe.load(record),
            **{name: record.arrays.get(name) for name in cls.arrays},
            **{name: facts[name] for name in cls.flags},
        )

    def summary(self) -> tuple[str, dict[str, str]]:
        _, values, _ = self.factors
        shown = [f"{value:.6g}" for value in values]
        facts = {
            "values": ", ".join(shown if len(shown) <= 6 else [*shown[:4], "...", shown[-1]]),
            "error": str(self.error),
            "run": str(self.report),
        }
        if self.report.missing_chunks:
            facts["absent chunks"] = (
                f"{self.report.missing_chunks}, read as the fill value (strict=True refuses them)"
            )
        if self.report.masked_columns:
            facts["masked columns"] = f"{self.report.masked_columns}, left out for missing values"
        for name in self.arrays:
            if isinstance(array := getattr(self, name), StoredArray):
                facts[name] = f"on disk in {array.location}"
        return f"{self.title} of rank {len(values)} of a {self.rows.size} x {self.columns.size} matrix", facts

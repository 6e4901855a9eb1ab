"""The result of ``ss.sample_rows``."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from streamsketch.accumulators.samples import Drawn
from streamsketch.core.errors import InputError
from streamsketch.engine.meter import Report
from streamsketch.linalg.arrays import Array, working_dtype
from streamsketch.results.base import Stored
from streamsketch.storage.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class RowSample(Stored):
    """Rows drawn with replacement, each with probability ‖aᵢ‖²/‖A‖_F²."""

    indices: Array
    probabilities: Array
    rows: Array  # as stored
    report: Report

    kind = "sample"

    @staticmethod
    def of(drawn: Drawn, total: float, masked: Array, report: Report) -> "RowSample":
        if not len(drawn.indices):
            raise InputError("Every row is zero, so none can be drawn in proportion to its squared length.")
        if masked.any():
            drawn.rows[:, masked] = np.nan
        return RowSample(drawn.indices, drawn.squares / total, drawn.rows, report)

    @property
    def scaled(self) -> Array:
        """The rows rescaled so that ``scaled.T @ scaled`` is unbiased for AᵀA."""
        rows = np.asarray(self.rows)
        factors = (len(rows) * self.probabilities) ** -0.5
        # The product is taken in double precision, where the factor of a very short row cannot overflow.
        scaled = np.empty(rows.shape, working_dtype(rows.dtype))
        np.multiply(rows, factors[:, None], out=scaled, casting="same_kind")
        return scaled

    def record(self) -> Record:
        record = Record(self.kind, {"report": asdict(self.report)})
        record.add("indices", self.indices, "draw")
        record.add("probabilities", self.probabilities, "draw")
        record.add("rows", self.rows, "draw", "column")
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record.arrays, report=Report(**record.metadata["report"]))

    def summary(self) -> tuple[str, dict[str, str]]:
        facts = {"distinct rows": str(len(np.unique(self.indices))), "run": str(self.report)}
        return f"Sample of {len(self.indices)} rows of {self.rows.shape[1]} columns", facts

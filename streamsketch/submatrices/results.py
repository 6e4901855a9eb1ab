"""The results of the norms and the constraint problems."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from streamsketch.engine.meter import Report
from streamsketch.linalg.arrays import Array
from streamsketch.results.base import Stored
from streamsketch.storage.record import Record


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Stored):
    value: float
    report: Report
    standard_error: float | None = None  # with `sample`; it counts the uncertain bias too

    def record(self) -> Record:
        record = Record(self.kind, {"report": asdict(self.report)})
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                record.add(name, value, f"{name}_index")
            elif isinstance(value, float):
                record.metadata[name] = value
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields: dict[str, Any] = record.arrays | record.metadata
        fields["report"] = Report(**fields["report"])
        return cls(**fields)

    def _with_error(self, number: float) -> str:
        if self.standard_error is None:
            return f"{number:.7g}"
        two_digits = float(f"{self.standard_error:.2g}")
        return f"{number:.7g} ± {two_digits:.7g}"


@dataclass(frozen=True, eq=False, repr=False)
class NormResult(Optimum):
    kind = "spectral_norm"

    def summary(self) -> tuple[str, dict[str, str]]:
        return "Spectral norm", {"value": self._with_error(self.value), "run": str(self.report)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CutNormResult(Optimum):
    # Without `sample`: a block that sums to ±value, and a proven bound on every block.
    rows: Array | None = None
    columns: Array | None = None
    upper: float | None = None

    kind = "cut_norm"

    def summary(self) -> tuple[str, dict[str, str]]:
        facts = {"value": self._with_error(self.value)}
        if self.rows is not None and self.columns is not None:
            facts["upper bound"] = f"{self.upper:.7g}"
            facts["block"] = f"{len(self.rows)} rows by {len(self.columns)} columns"
        return "Cut norm", facts | {"run": str(self.report)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CSPResult(Optimum):
    """``value`` is exactly what ``assignment`` earns. ``report`` counts the reads of the first matrix."""

    assignment: Array  # a truth value for each variable
    estimate: float | None = None  # with `sample`: the optimum, as the sample predicts it

    kind = "max_2csp"

    def summary(self) -> tuple[str, dict[str, str]]:
        facts = {
            "value": f"{self.value:.10g}",
            "variables set to true": str(np.count_nonzero(self.assignment)),
        }
        if self.estimate is not None:
            facts["estimated optimum"] = self._with_error(self.estimate)
        return f"Assignment of {len(self.assignment)} variables", facts | {"run": str(self.report)}

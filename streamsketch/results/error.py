"""How right a result is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.linalg.arrays import Array


@dataclass(frozen=True, eq=False)
class ErrorEstimate:
    singular_values: Array  # the estimated relative error of each value
    frobenius: float  # ‖A − UΣVᵀ‖_F / ‖A‖_F
    converged: bool  # every estimate is within `tol`, and `energy` is reached
    resolution: float  # values up to this are rounding, and are returned as zero
    trace: float | None = None  # for Nyström, the share of the trace that is left out

    def as_json(self) -> dict[str, Any]:
        facts = {**vars(self), "singular_values": self.singular_values.tolist()}
        return {name: value for name, value in facts.items() if value is not None}

    @staticmethod
    def from_json(facts: dict[str, Any]) -> "ErrorEstimate":
        return ErrorEstimate(**{**facts, "singular_values": np.array(facts["singular_values"])})

    def __str__(self) -> str:
        left_out = (
            f"residual {self.frobenius:.3g} of the norm"
            if self.trace is None
            else f"{self.trace:.3g} of the trace left"
        )
        verdict = "converged" if self.converged else "NOT converged"
        return f"values within about {self.singular_values.max():.1e} ({verdict}); {left_out}"

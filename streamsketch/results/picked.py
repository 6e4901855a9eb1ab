"""Some rows of a factor on disk, which are read only when asked for."""

from dataclasses import dataclass
from typing import Any

from streamsketch.core.positions import Positions, bounds
from streamsketch.linalg.arrays import Array, DType
from streamsketch.storage.record import StoredArray


@dataclass(frozen=True, eq=False)
class PickedRows:
    array: Any
    positions: range | Array

    in_memory = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), self.array.shape[1]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.array.dtype
        return dtype

    def __getitem__(self, rows: Positions) -> Array:
        low, high = bounds(rows)
        wanted = self.positions[low:high]
        index = slice(wanted.start, wanted.stop) if isinstance(wanted, range) else wanted
        values: Array = self.array[index]
        return values if isinstance(rows, slice) else values[rows - low]


def paths_of(*factors: Any) -> tuple[str, ...]:
    """Return the files that hold any of these factors."""
    arrays = (factor.array if isinstance(factor, PickedRows) else factor for factor in factors)
    return tuple({str(array.location) for array in arrays if isinstance(array, StoredArray)})

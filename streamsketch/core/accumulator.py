"""What a pass computes: start, add blocks, merge, finish."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

from streamsketch.core.block import Block
from streamsketch.linalg.arrays import Array


class State(dict[str, Array]):
    """A few named arrays, which the threads of one process share."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self._locks: dict[int, threading.Lock] = {}

    def lock(self, stripe: int = 0) -> threading.Lock:
        """Return the lock of one part of the state. Hold it to change that part."""
        return self._locks.setdefault(stripe, threading.Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (dict(self),)


class Accumulator(ABC):
    """A picklable recipe. Everything that changes during a pass is in the ``State``."""

    whole_rows = False  # whether each block must span every column
    # Set if the first band of blocks fixes something that all later runs must inherit.
    first_band: Literal["rows", "columns"] | None = None

    def start(self) -> dict[str, Array]:
        return {}

    @abstractmethod
    def add(self, state: State, block: Block) -> Block | None:
        """Fold in a block, from any thread. A returned block replaces it for later accumulators."""

    def merge(self, state: State, other: Mapping[str, Array]) -> None:
        """Fold ``other``, the state of other blocks, into ``state``. By default arrays add."""
        for name, array in other.items():
            if name in state:
                state[name] += array
            else:
                state[name] = array.copy()

    def inheritance(self, state: State) -> dict[str, Array]:
        """Return the arrays that a run on another machine takes over from the first band."""
        return {}

    @abstractmethod
    def finish(self, state: State) -> Any: ...

    @abstractmethod
    def state_bytes(self) -> int:
        """Bound the memory held throughout a pass, operands included."""

    @abstractmethod
    def block_bytes(self, rows: int, columns: int) -> int:
        """Bound the temporary memory of adding one block."""


class Stateless(Accumulator):
    """Acts on each block and keeps nothing."""

    def finish(self, state: State) -> None:
        return None

    def state_bytes(self) -> int:
        return 0

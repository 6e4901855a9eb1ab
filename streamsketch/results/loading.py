"""Opens anything that was saved."""

import os
from collections.abc import Mapping
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.engine.options import memory_of
from streamsketch.results.base import Stored
from streamsketch.results.sketch import Sketch
from streamsketch.storage.record import ARRAY_KIND, read_record

LARGEST_LOADED = 2**28


def load(
    path: str | os.PathLike[str],
    *,
    memory: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Return a saved result, sketch or array.

    A factor above 256 MiB, or above a quarter of ``memory`` if that is given, stays on disk.
    """
    room = memory_of(memory)
    largest = min(room // 4, LARGEST_LOADED) if memory is None else room // 4
    record = read_record(path, storage_options, largest)
    if record.kind == ARRAY_KIND:
        return next(iter(record.arrays.values()))
    if record.kind not in Stored.kinds:
        raise InputError(
            f"This file holds a {record.kind}, not a result. Load the path that was given to out= or save."
        )
    loaded = Stored.kinds[record.kind].from_record(record)
    if isinstance(loaded, Sketch):
        loaded.memory = room
    return loaded

"""The options shared by every function that reads a matrix, and their defaults."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.sizes import parse_size

OPENING = ("key", "row_dims", "strict", "storage_options")  # the options that `open_matrix` takes
CHECKPOINT_SECONDS = 60.0

Out: TypeAlias = str | os.PathLike[str] | None


class OptionsBesideOut(TypedDict, total=False):
    key: str | None
    row_dims: int | str | Sequence[str] | None
    strict: bool
    storage_options: Mapping[str, Any] | None
    memory: float | str | None
    threads: int | None
    client: Any
    seed: int | np.random.Generator
    overwrite: bool
    checkpoint: str | os.PathLike[str] | None
    checkpoint_interval: float
    progress: bool | None


class Options(OptionsBesideOut, total=False):
    out: Out


def check_names(options: Options) -> None:
    if unknown := sorted(set(options) - Options.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")


def opening_options(options: Options) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in OPENING}


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def interval_of(options: Options) -> float:
    seconds = options.get("checkpoint_interval", CHECKPOINT_SECONDS)
    if options.get("checkpoint") is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise InputError(f"checkpoint_interval must be a number of seconds, such as 60, not {seconds!r}.")
    return seconds


def seed_of(seed: int | np.random.Generator) -> int:
    return (
        int(seed.integers(2**63)) if isinstance(seed, np.random.Generator) else whole_number("seed", seed, 0)
    )


def memory_of(memory: float | str | None) -> int:
    """Return ``memory`` in bytes. The default is half of the machine's or the container's."""
    if memory is not None:
        return parse_size(memory)
    import psutil

    limits = _container_limit("memory.max") + _container_limit("memory/memory.limit_in_bytes")
    return int(min([psutil.virtual_memory().total, *limits])) // 2


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(cores, -(-quota[0] // quota[1])) if quota else cores


def _container_limit(name: str) -> list[int]:
    with suppress(OSError, ValueError):  # no control group, or "max"
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []

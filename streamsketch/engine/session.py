"""One call of a public function: its budget, its passes, and its output."""

import functools
import itertools
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamsketch.accumulators.outputs import Gather, Write
from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.errors import BudgetError, InputError
from streamsketch.core.job import WHOLE_PASS, Part
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Shelf
from streamsketch.core.sizes import format_size, quoted_size
from streamsketch.core.source import LazySource
from streamsketch.core.steps import digest
from streamsketch.engine.checkpoint import Checkpoint
from streamsketch.engine.cluster import Cluster
from streamsketch.engine.meter import Meter, Report
from streamsketch.engine.options import (
    Options,
    check_names,
    default_threads,
    interval_of,
    memory_of,
    opening_options,
    seed_of,
    whole_number,
)
from streamsketch.engine.scan import Resources, Scan, require_unchanged
from streamsketch.engine.threads import blas_threads
from streamsketch.engine.tiling import Tiler
from streamsketch.linalg.arrays import Array
from streamsketch.linalg.randomness import stream_key
from streamsketch.sources.opening import open_matrix
from streamsketch.sources.stream import StreamSource
from streamsketch.storage.destination import STAGED_ZARR, Destination
from streamsketch.storage.disk import explained_failure, explained_full_disk
from streamsketch.storage.location import StoragePath, TemporaryFolder
from streamsketch.storage.record import Record, StoredArray
from streamsketch.storage.writers import create_zarr_array


class Session:
    """The ``Job`` that methods run in. Making one checks the options, and reads no data."""

    def __init__(
        self, source: Any, options: Options, passes: int | None = None, *, also_reads: tuple[str, ...] = ()
    ) -> None:
        """``also_reads``: other files in use, which no output may replace."""
        check_names(options)
        self.meter, self.options = Meter(), options
        self.matrix = open_matrix(source, **opening_options(options))
        self.source = self.matrix.source
        self.seed = seed_of(options.get("seed", 0))
        self.single_pass = isinstance(self.source, StreamSource) and not self.source.repeatable
        allowed = math.inf if passes is None else whole_number("passes", passes)
        self.pass_limit = 1 if self.single_pass else allowed
        client = options.get("client") or (
            self.source.client if isinstance(self.source, LazySource) else None
        )
        self.cluster = None if client is None else Cluster(client)
        memory, threads = options.get("memory"), options.get("threads")
        worker_half = self.cluster.memory // 2 if self.cluster else 0
        self.memory = worker_half if worker_half and memory is None else memory_of(memory)
        self.threads = default_threads() if threads is None else whole_number("threads", threads)
        self._inputs, self.destination = self.source.paths + also_reads, None
        if (out := options.get("out")) is not None:
            overwrite, credentials = options.get("overwrite", False), options.get("storage_options")
            self.destination = Destination(out, overwrite, credentials, self._inputs)
        if options.get("checkpoint") is not None and isinstance(self.source, StreamSource):
            raise InputError(
                "An iterator cannot be resumed. Drop checkpoint=, or update and save an ss.Sketch as you go."
            )
        self.checkpoint: Checkpoint | None = None
        self._interval = interval_of(options)
        self._shelves, self._cleanup = itertools.count(), ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(blas_threads(self.threads, self.matrix))
        self.meter.start()
        self._cleanup.callback(self.meter.stop)
        if self.destination:
            self._cleanup.callback(self.destination.scratch.remove)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def passes_left(self) -> float:
        return self.pass_limit - self.meter.passes

    @property
    def reading_threads(self) -> int:
        """The threads of each process that reads the data."""
        return self.cluster.threads if self.cluster and self.options.get("threads") is None else self.threads

    def key(self, name: str) -> int:
        return stream_key(self.seed, name)

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(self.key(name))

    def resume(self, call: Mapping[str, Any]) -> None:
        """Open the checkpoint, if there is one, for a call whose answer also depends on ``call``."""
        folder, matrix = self.options.get("checkpoint"), self.matrix
        if folder is not None and self.checkpoint is None:
            steps = [[flipped, digest(step)] for step, flipped in matrix.steps]
            data = {
                "data": self.fingerprint,
                "shape": matrix.shape,
                "preprocessing": [matrix.row_axes, steps],
            }
            self.checkpoint = Checkpoint(folder, {**data, "seed": self.seed, **call}, self._inputs)
            self._cleanup.callback(self.checkpoint.close)

    def scan(self, matrix: Matrix, *accumulators: Accumulator, held: float = 0) -> list[Any]:
        states = self.fold(matrix, *accumulators, held=held)
        return [accumulator.finish(state) for accumulator, state in zip(accumulators, states, strict=True)]

    def fold(
        self, matrix: Matrix, *accumulators: Accumulator, held: float = 0, part: Part = WHOLE_PASS
    ) -> list[State]:
        is_data, is_new = matrix.source is self.source, part.states is None
        if is_data:
            self._require_room(matrix, *accumulators, held=held)
            self.resume({})
        cluster = None if matrix.source.in_memory else self.cluster
        resources = Resources(
            room=self.memory - held,
            threads=self.reading_threads if cluster else self.threads,
            cluster=cluster,
            checkpoint=self.checkpoint if is_data else None,
            interval=self._interval,
            fingerprint=self.fingerprint if is_data else None,
            title=f"pass {self.meter.passes + is_new}" if is_data else "factors",
            progress=self.options.get("progress") if is_data or not matrix.source.in_memory else False,
        )
        with explained_full_disk():
            states, tally = Scan(matrix, accumulators, resources, part).run()
        if is_data:
            self.meter.count_pass(tally, is_new)
        self.meter.sample(sum(array.nbytes for state in states for array in state.values()))
        return states

    def _require_room(self, matrix: Matrix, *accumulators: Accumulator, held: float = 0) -> None:
        """Refuse a first pass that cannot fit. Later ones were planned, and must not lose the work so far."""
        least = Tiler(matrix, accumulators).least_bytes() + held
        if self.meter.passes == 0 and least > self.memory:
            raise BudgetError(
                f"A pass over {matrix.source.name} needs {format_size(least)}, but memory is "
                f"{format_size(self.memory)}. Pass memory={quoted_size(least)} or more. No data was read."
            )

    def pinned(self, operand: Array) -> Array:
        if self.checkpoint is None:
            return operand
        if stored := self.checkpoint.next_step(f"operand {operand.shape} {operand.dtype}"):
            return stored[1][0]["operand"]
        self.checkpoint.store({}, [State({"operand": operand})])
        return operand

    def shelf(self, size: int, room: float) -> Shelf:
        shelf, name = Shelf.sized(size, room), f"panel-{next(self._shelves)}"
        if not shelf.overflows:
            return shelf
        folder = (StoragePath.of(self.checkpoint.folder) if self.checkpoint else self._scratch) / name
        return replace(shelf, folder=folder.path, filesystem=folder.filesystem, owner=self._scratch_owner)

    def gather(self, matrix: Matrix, held: float = 0) -> Array:
        values: Array = self.scan(matrix, Gather(matrix.shape, matrix.working_dtype), held=held)[0]
        return values

    def materialize(
        self, matrix: Matrix, name: str, dims: tuple[str, str], *, on_disk: bool, held: float = 0
    ) -> Any:
        if not on_disk:
            return self.gather(matrix, held)
        group = self._scratch / STAGED_ZARR
        chunks = tuple(
            np.max(matrix.source.chunks[axes[0]]).item() for axes in (matrix.row_axes, matrix.column_axes)
        )
        with explained_failure(f"write {name} to {group}"):
            target = create_zarr_array(group, name, matrix.shape, matrix.working_dtype, chunks, dims)
        self.scan(matrix, Write(target), held=held)
        return StoredArray(group, name, owner=self._scratch_owner)

    def report(self, method: str, masked_columns: int = 0) -> Report:
        if self.meter.passes:
            require_unchanged(self.source, self.fingerprint)
        return self.meter.report(method, masked_columns)

    def commit(self, record: Record) -> None:
        """Write ``out``, and point the arrays that stay on disk at it."""
        if self.destination:
            self.destination.commit(record)
            for array in record.arrays.values():
                if isinstance(array, StoredArray):
                    array.location = self.destination.target

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.source.fingerprint()

    @property
    def local_scratch(self) -> str:
        return self._scratch.path if self._scratch.is_local else self._temporary.path

    @functools.cached_property
    def _temporary(self) -> TemporaryFolder:
        return TemporaryFolder()

    @property
    def _scratch_owner(self) -> TemporaryFolder | None:
        return None if self.destination else self._temporary

    @property
    def _scratch(self) -> StoragePath:
        return self.destination.scratch if self.destination else StoragePath.of(self._temporary.path)

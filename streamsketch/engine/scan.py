"""One pass over a matrix, in segments that end where its state must be whole."""

import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from streamsketch.accumulators.outputs import Write
from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.errors import InputError
from streamsketch.core.job import WHOLE_PASS, Part
from streamsketch.core.matrix import Matrix
from streamsketch.core.panel import Shelf
from streamsketch.core.sizes import MiB
from streamsketch.core.source import Box, LazySource, Source
from streamsketch.engine.checkpoint import Checkpoint, signature_of
from streamsketch.engine.cluster import Cluster, count_lazy_runs, count_rounds, split
from streamsketch.engine.progress import box_bytes, progress_bar
from streamsketch.engine.threads import Tally, Work, fold, fold_boxes
from streamsketch.engine.tiling import Tiler, Tiling
from streamsketch.sources.stream import StreamSource
from streamsketch.storage.location import is_local

ASSUMED_RATE = 10e6  # bytes a second on each worker, until a segment has been timed
MERGE_SLACK = 32 * MiB  # of the allowance for libraries


@dataclass(frozen=True)
class Resources:
    room: float
    threads: int
    cluster: Cluster | None
    checkpoint: Checkpoint | None
    interval: float  # seconds between checkpoints
    fingerprint: str | None
    title: str
    progress: bool | None


class Scan:
    def __init__(
        self,
        matrix: Matrix,
        accumulators: Sequence[Accumulator],
        resources: Resources,
        part: Part = WHOLE_PASS,
    ) -> None:
        self.source, self.resources, self.rows = matrix.source, resources, part.rows
        self.tiler = Tiler(matrix, accumulators)
        self.states = part.states or [State(accumulator.start()) for accumulator in accumulators]
        # Every run hands on this much, however little it reads.
        self.state_bytes = sum(array.nbytes for state in self.states for array in state.values())
        self.declared_bytes = sum(accumulator.state_bytes() for accumulator in accumulators)
        self.tiling = self._fit()
        self.work = Work(matrix, accumulators, self.tiling.concurrency, resources.threads)

    def run(self) -> tuple[list[State], Tally]:
        resources = self.resources
        if isinstance(self.source, StreamSource):
            with progress_bar(resources.progress, resources.title, self.source, None) as advance:
                blocks = self.source.blocks(self.tiling.extents[0])
                return self.states, fold(self.work, blocks, self.states, advance)
        done, tally = self._resume(resources.checkpoint) if resources.checkpoint else (0, Tally())
        boxes, lead = self._first_band_first(self.tiler.boxes(self.tiling.extents, self.rows))
        seconds_per_box = box_bytes(self.source, boxes[0]) / ASSUMED_RATE / self._workers() if boxes else 0
        stored_at = time.monotonic()
        with progress_bar(resources.progress, resources.title, self.source, boxes[done:]) as advance:
            while done < len(boxes):
                segment, began = self._round(boxes[done:lead] or boxes[done:]), time.monotonic()
                if resources.checkpoint:
                    affordable = (stored_at + resources.interval - began) / (seconds_per_box + 1e-9)
                    least = self._workers() * self.work.concurrency
                    segment = segment[: max(int(min(affordable, len(segment))), least)]
                tally.add(self._fold(segment, advance))
                now = time.monotonic()
                seconds_per_box, done = (now - began) / len(segment), done + len(segment)
                if resources.checkpoint and (done == len(boxes) or now - stored_at > resources.interval / 2):
                    self._store(resources.checkpoint, done, tally, is_last=done == len(boxes))
                    stored_at = time.monotonic()
        return self.states, tally

    def _workers(self) -> int:
        return max(len(self.resources.cluster.addresses()), 1) if self.resources.cluster else 1

    def _fit(self) -> Tiling:
        room, threads = self.resources.room, self.resources.threads
        if self.resources.cluster is None:
            return self.tiler.fit(room, threads)
        # A worker may still hold a finished state when it takes over the run of a lost one.
        workers, free = self._workers(), max(room - self.declared_bytes - self.state_bytes, 0)
        # Tile as for one large machine, so that there are boxes for all the threads of all workers.
        tiling = self.tiler.fit(self.declared_bytes + workers * free, workers * threads)
        if tiling.block_bytes > free:
            tiling = self.tiler.fit(self.declared_bytes + free, threads)
        return replace(tiling, concurrency=int(max(1, min(threads, free // tiling.block_bytes))))

    def _first_band_first(self, boxes: list[Box]) -> tuple[list[Box], int]:
        """Return the boxes, led by those whose results other workers inherit, and how many must lead."""
        side = next((a.first_band for a in self.work.accumulators if a.first_band), None)
        if side is None:
            return boxes, 0
        axes = self.work.matrix.row_axes if side == "rows" else self.work.matrix.column_axes

        def follows(box: Box) -> bool:
            return any(box[axis] != boxes[0][axis] for axis in axes)

        lead = sum(not follows(box) for box in boxes) if self.resources.cluster else 0
        return sorted(boxes, key=follows), lead

    def _round(self, boxes: list[Box]) -> list[Box]:
        """Return the leading boxes that go into one graph."""
        # The chunks of a dask array may share work, which separate graphs would repeat.
        if self.resources.cluster is None or isinstance(self.source, LazySource):
            return boxes
        return split(boxes, count_rounds(self._data_bytes(boxes), self.state_bytes, self._workers()))[0]

    def _fold(self, boxes: list[Box], advance: Callable[[Box], None]) -> Tally:
        resources = self.resources
        if resources.cluster is None:
            return fold_boxes(self.work, boxes, self.states, advance)
        runs, fingerprint = self._workers(), resources.fingerprint
        if isinstance(self.source, LazySource):
            # Each thread may have a run in hand, while dask computes the chunks of the next.
            free = max(resources.room - 3 * self.state_bytes, self.tiling.block_bytes)
            needed = count_lazy_runs(
                self._data_bytes(boxes), self.state_bytes, free / (2 * resources.threads)
            )
            runs, fingerprint = max(runs, needed), None
        words = re.findall("[A-Z][a-z]+", "".join(type(a).__name__ for a in self.work.accumulators))
        return resources.cluster.fold(
            self.work,
            split(boxes, runs),
            self.states,
            advance,
            label="-".join([resources.title.replace(" ", ""), *words]).lower(),
            fingerprint=fingerprint,
            folders=[folder for a in self.work.accumulators if (folder := _local_folder(a))],
            workers_merge=3 * self.state_bytes <= resources.room + MERGE_SLACK,
        )

    def _data_bytes(self, boxes: list[Box]) -> float:
        return sum(box_bytes(self.source, box) for box in boxes)

    def _resume(self, checkpoint: Checkpoint) -> tuple[int, Tally]:
        """Take over what is stored of this pass, and return how many boxes it covers."""
        matrix = self.work.matrix
        stored = checkpoint.next_step(
            signature_of([matrix.row_axes, matrix.steps, matrix.working_dtype, self.work.accumulators])
        )
        if stored is None:
            return 0, Tally()
        progress, self.states = stored
        # The boxes must be the same as before, so fewer at a time make up for less memory now.
        growth = max(math.prod(progress["extents"]) / math.prod(self.tiling.extents), 1)
        self.tiling = replace(self.tiling, extents=tuple(progress["extents"]))
        self.work = replace(self.work, concurrency=max(int(self.work.concurrency / growth), 1))
        return progress["done"], Tally(missing_chunks=progress["missing_chunks"])

    def _store(self, checkpoint: Checkpoint, done: int, tally: Tally, is_last: bool) -> None:
        try:
            if is_last:
                require_unchanged(self.source, self.resources.fingerprint)
        except InputError:
            checkpoint.discard_step()  # or putting the old data back would resume from a mixture
            raise
        shelves = zip(map(_local_shelf, self.work.accumulators), self.states, strict=True)
        files = [file for shelf, state in shelves if shelf for file in shelf.files(state)]
        checkpoint.store({**asdict(tally), "extents": self.tiling.extents, "done": done}, self.states, files)


def require_unchanged(source: Source, fingerprint: str | None) -> None:
    if source.fingerprint() != fingerprint:
        raise InputError(f"{source.name} changed while it was being read. Run again once it is complete.")


def _local_shelf(accumulator: Accumulator) -> Shelf | None:
    shelf: Shelf | None = getattr(accumulator, "shelf", None)
    return shelf if shelf and shelf.overflows and is_local(shelf.filesystem) else None


def _local_folder(accumulator: Accumulator) -> str | None:
    """Return the folder on a disk, if any, to which an accumulator writes."""
    if isinstance(accumulator, Write):
        group = accumulator.target.group
        return group.path if group.is_local else None
    return shelf.folder if (shelf := _local_shelf(accumulator)) else None

"""One pass over a matrix, in segments that end where its state must be whole."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from streamsketch.core.accumulator import Accumulator, State
from streamsketch.core.matrix import Matrix
from streamsketch.core.source import Box, LazySource
from streamsketch.engine.checkpoint import Checkpoint
from streamsketch.engine.cluster import Cluster, count_runs
from streamsketch.engine.progress import box_bytes, progress_bar
from streamsketch.engine.threads import Tally, Work, fold, fold_boxes
from streamsketch.engine.tiling import Tiler
from streamsketch.sources.stream import StreamSource

ASSUMED_RATE = 10e6  # bytes a second on each worker, until a segment has been timed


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
    def __init__(self, matrix: Matrix, accumulators: Sequence[Accumulator], resources: Resources) -> None:
        self.source, self.resources = matrix.source, resources
        self.tiler = Tiler(matrix, accumulators)
        self.tiling = self.tiler.fit(resources.room, resources.threads)
        self.work = Work(matrix, accumulators, self.tiling.concurrency, resources.threads)
        self.workers = resources.cluster.workers if resources.cluster else 1
        self.label = "-".join(
            re.findall("[A-Z][a-z]+", "".join(type(a).__name__ for a in accumulators))
        ).lower()

    def run(self) -> tuple[list[State], Tally]:
        resources, checkpoint = self.resources, self.resources.checkpoint
        stored = checkpoint.next_step(self.label) if checkpoint else None
        progress = stored[0] if stored else {"extents": self.tiling.extents, "done": 0, "missing_chunks": 0}
        states = (
            stored[1] if stored else [State(accumulator.start()) for accumulator in self.work.accumulators]
        )
        if isinstance(self.source, StreamSource):
            with progress_bar(resources.progress, resources.title, self.source, None) as advance:
                return states, fold(self.work, self.source.blocks(self.tiling.extents[0]), states, advance)
        boxes, lead = self._first_band_first(self.tiler.boxes(tuple(progress["extents"])))
        done, tally = progress["done"], Tally(missing_chunks=progress["missing_chunks"])
        seconds_per_box = box_bytes(self.source, boxes[0]) / ASSUMED_RATE / self.workers
        saved = time.monotonic()
        with progress_bar(resources.progress, resources.title, self.source, boxes[done:]) as advance:
            while done < len(boxes):
                stop, began = lead if resources.cluster and done < lead else len(boxes), time.monotonic()
                if checkpoint:
                    affordable = int((saved + resources.interval - began) / seconds_per_box)
                    stop = min(stop, done + max(affordable, self.workers * self.tiling.concurrency))
                tally.add(self._fold(boxes[done:stop], states, advance))
                now = time.monotonic()
                seconds_per_box, done = (now - began) / (stop - done) + 1e-9, stop
                if checkpoint and (done == len(boxes) or now - saved > resources.interval / 2):
                    checkpoint.store({**progress, **asdict(tally), "done": done}, states)
                    saved = time.monotonic()
        return states, tally

    def _first_band_first(self, boxes: list[Box]) -> tuple[list[Box], int]:
        """Return the boxes, led by those whose results the others inherit, and how many lead."""
        side = next((a.first_band for a in self.work.accumulators if a.first_band), None)
        if side is None:
            return boxes, 0
        axes = self.work.matrix.row_axes if side == "rows" else self.work.matrix.column_axes
        follows = [any(box[axis] != boxes[0][axis] for axis in axes) for box in boxes]
        return [boxes[index] for index in sorted(range(len(boxes)), key=follows.__getitem__)], follows.count(
            False
        )

    def _fold(self, boxes: list[Box], states: list[State], advance: Callable[[Box], None]) -> Tally:
        resources = self.resources
        if resources.cluster is None:
            return fold_boxes(self.work, boxes, states, advance)
        state_bytes = sum(array.nbytes for state in states for array in state.values())
        data_bytes = sum(box_bytes(self.source, box) for box in boxes)
        runs, fingerprint = count_runs(data_bytes, state_bytes, self.workers), resources.fingerprint
        if isinstance(self.source, LazySource):
            # All the chunks of a run are in memory before it starts.
            free = max(resources.room - 3 * state_bytes, self.tiling.block_bytes)
            runs, fingerprint = max(runs, int(2 * resources.threads * data_bytes / free) + 1), None
        return resources.cluster.fold(
            self.work, boxes, states, advance, label=self.label, runs=runs, fingerprint=fingerprint
        )

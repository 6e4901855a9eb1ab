"""A bar for each pass."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamsketch.core.source import Box, Source, box_shape


def box_bytes(source: Source, box: Box) -> float:
    """Return the decoded size of a box, at the source's mean density."""
    density = 1 if not source.entries else 2 * source.entries / math.prod(source.shape)
    return math.prod(box_shape(box)) * source.dtype.itemsize * density


@contextmanager
def progress_bar(
    wanted: bool | None, title: str, source: Source, boxes: list[Box] | None
) -> Iterator[Callable[[Box], None]]:
    """Yield a function to call with each finished box. Unless asked for, a bar waits a second."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if wanted is None else wanted):
        yield lambda box: None
        return
    from tqdm import tqdm

    total = None if boxes is None else sum(int(box_bytes(source, box)) for box in boxes)
    with tqdm(desc=title, total=total, unit="B", unit_scale=True, delay=1, leave=bool(wanted)) as bar:
        if wanted:  # shown only now: Ctrl-C in answer to a half-made bar would print a traceback
            bar.delay = 0
            bar.refresh()
        yield lambda box: bar.update(int(box_bytes(source, box)))

"""Spends one pass on a copy of the data, which can then be read freely."""

import math
import os
from dataclasses import replace

from streamsketch.core.matrix import Matrix
from streamsketch.core.sizes import MiB
from streamsketch.engine.session import Session
from streamsketch.engine.threads import Tally
from streamsketch.sources.opening import open_matrix
from streamsketch.sources.stream import StreamSource
from streamsketch.storage.disk import explained_full_disk


def keep_copy(session: Session, matrix: Matrix, limit: int, spool: bool) -> Matrix | None:
    """Return a copy, which is in memory if it takes at most ``limit`` bytes.

    A longer stream goes to disk if ``spool``. Otherwise there is no copy, and the pass is still to be had.
    """
    source, path = session.source, None
    if not isinstance(source, StreamSource):
        if source.entries is not None or math.prod(matrix.shape) * matrix.working_dtype.itemsize > limit:
            return None
        copy = open_matrix(session.gather(matrix))
    else:
        if (values := source.whole(limit)) is None:
            if not spool:
                return None
            path = os.path.join(session.local_scratch, "rows.npy")
            with explained_full_disk():
                os.makedirs(session.local_scratch, exist_ok=True)
                source.spool(path, min(session.memory // 2, 64 * MiB))
        copy = replace(open_matrix(path or values), steps=matrix.steps)
        session.meter.count_pass(Tally(_stored_bytes(copy)))
    session.memory -= 0 if path else _stored_bytes(copy)
    session.pass_limit, session.cluster = math.inf, None
    return copy


def _stored_bytes(matrix: Matrix) -> int:
    source = matrix.source
    return (math.prod(source.shape) if source.entries is None else 2 * source.entries) * source.dtype.itemsize

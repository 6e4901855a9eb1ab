"""Flushing, comparing paths, and explaining a write that failed."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamsketch.core.errors import StreamsketchError


def flush(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    if path.is_dir():
        with suppress(OSError):  # not every system can
            _sync(os.open(path, os.O_RDONLY))
    else:
        _sync(os.open(path, os.O_RDWR))


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explained_failure(action: str) -> Iterator[None]:
    try:
        yield
    except StreamsketchError:
        raise
    except (OSError, RuntimeError, SystemError) as error:  # h5py reports a full disk as any of these
        number = getattr(error, "errno", None)
        raise StreamsketchError(
            f"Could not {action}: {os.strerror(number) if number else error}. Check the free space and "
            "permissions there, then run it again. Any earlier result is untouched."
        ) from error


@contextmanager
def explained_full_disk() -> Iterator[None]:
    """Explain a full disk only: other errors in a pass may be a user's own, from an iterator."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        with explained_failure("write the factors to the folder of checkpoint, out or TMPDIR"):
            raise


def is_nested(inner: str, outer: str) -> bool:
    """Say whether the path or URL ``inner`` is ``outer`` or lies in it, under any of its names."""
    if "://" in inner or "://" in outer:
        return Path(inner).is_relative_to(outer)
    path = Path(inner).resolve()
    return os.path.exists(outer) and any(p.exists() and p.samefile(outer) for p in (path, *path.parents))

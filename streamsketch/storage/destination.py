"""An output that appears whole or not at all."""

import errno
import glob
import os
import socket
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamsketch.core.errors import InputError, StreamsketchError
from streamsketch.storage.location import Location
from streamsketch.storage.record import Record, is_record
from streamsketch.storage.writers import write_hdf5, write_zarr

ROOT_METADATA = "zarr.json"


class Destination:
    """Checks a path before any work, builds the output in a hidden folder beside it, and moves it in."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self.target, self.overwrite = Location.of(path, storage_options), overwrite
        suffix = Path(self.target.name).suffix.lower()
        self.is_zarr = suffix == ".zarr"
        if not (self.is_zarr or (self.target.is_local and suffix in (".h5", ".hdf5"))):
            raise InputError(f"Cannot write {self.target}. End its name with .zarr or, on a local disk, .h5.")
        if self.target.is_local and not os.access(Path(self.target.path).parent, os.W_OK):
            raise InputError(
                f"Cannot write {self.target}: its folder does not exist or is read-only. Create it first."
            )
        for source in inputs:
            if _nested(str(self.target), source):
                raise InputError(
                    f"The output {self.target} would overwrite or lie inside the input. Choose another path."
                )
        self._check_free()
        self._prefix = f".{self.target.name}.partial-{socket.gethostname()}-"
        self.scratch = self.target.sibling(f"{self._prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}")

    def commit(self, record: Record) -> None:
        staged = self.scratch / "result.zarr" if self.is_zarr else self.scratch / "result.h5"
        with explained_failure(f"write {self.target}"):
            self.scratch.filesystem.makedirs(self.scratch.path, exist_ok=True)
            if self.is_zarr:
                write_zarr(record, staged)
            else:
                write_hdf5(record, staged.path)
            self._check_free()
            if self.target.is_local:
                self._rename(Path(staged.path))
                self._sweep()
            else:
                self._upload(staged)

    def _check_free(self) -> None:
        if not self.target.exists():
            return
        if not self.overwrite:
            raise InputError(
                f"{self.target} exists. Pass overwrite=True (--overwrite) to replace it, or choose another path."
            )
        if not is_record(self.target):
            raise InputError(
                f"{self.target} exists and is not a streamsketch result, so it is never replaced. Choose another path."
            )

    def _rename(self, staged: Path) -> None:
        for path in staged.rglob("*") if staged.is_dir() else [staged]:
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())  # or a power cut could leave the name without the data
        target, previous = Path(self.target.path), staged.with_name("previous")
        try:
            if target.is_dir():
                target.rename(previous)
            staged.replace(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)

    def _upload(self, staged: Location) -> None:
        """Copy within an object store, which cannot rename. The group's own metadata marks it whole."""
        filesystem = self.target.filesystem
        names = [path.removeprefix(f"{staged.path}/") for path in filesystem.find(staged.path)]
        (self.target / ROOT_METADATA).remove()
        self.target.remove()
        for batch in ([name for name in names if name != ROOT_METADATA], [ROOT_METADATA]):
            filesystem.copy(
                [(staged / name).path for name in batch], [(self.target / name).path for name in batch]
            )

    def _sweep(self) -> None:
        """Remove what killed runs on this machine left beside this output."""
        import psutil

        for path in Path(self.target.path).parent.glob(f"{glob.escape(self._prefix)}*-*"):
            pid = path.name.removeprefix(self._prefix).split("-")[0]
            if pid.isdigit() and not psutil.pid_exists(int(pid)):
                self.target.sibling(path.name).remove()


def save(
    record: Record,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    destination = Destination(path, overwrite, storage_options)
    try:
        destination.commit(record)
    finally:
        destination.scratch.remove()


@contextmanager
def explained_failure(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py reports a full disk as either
        raise StreamsketchError(
            f"Could not {action}: {error}. Check the free space and permissions there, then run it again. "
            "Any earlier result is untouched."
        ) from error


@contextmanager
def explained_full_disk() -> Iterator[None]:
    """Explain a full disk only: other errors in a pass may be a user's own, from an iterator."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        with explained_failure("write the factors"):
            raise


def _nested(first: str, second: str) -> bool:
    one, other = (Path(path) if "://" in path else Path(path).resolve() for path in (first, second))
    return one.is_relative_to(other) or other.is_relative_to(one)

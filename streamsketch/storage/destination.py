"""An output that appears whole or not at all."""

import glob
import os
import socket
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streamsketch.core.errors import InputError
from streamsketch.storage.disk import explained_failure, flush, is_nested
from streamsketch.storage.location import StoragePath, StoreError
from streamsketch.storage.record import Record, is_record
from streamsketch.storage.writers import write_hdf5, write_zarr

ROOT_METADATA = "zarr.json"
UNFINISHED = ".streamsketch-unfinished"  # marks what an interrupted upload left as ours to replace
PREVIOUS = "previous"
STAGED_ZARR = "result.zarr"  # in the scratch folder; a pass may write a factor straight into it


class Destination:
    """Checks a path before any work, builds the output in a hidden folder beside it, and moves it in."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        self.target, self.overwrite = StoragePath.of(path, storage_options), overwrite
        suffix = Path(path).suffix.lower()
        self.is_zarr = suffix == ".zarr"
        if not (self.is_zarr or (self.target.is_local and suffix in (".h5", ".hdf5"))):
            raise InputError(f"Cannot write {self.target}. End its name with .zarr or, on a local disk, .h5.")
        if any(
            is_nested(str(self.target), source) or is_nested(source, str(self.target)) for source in inputs
        ):
            raise InputError(
                f"The output {self.target} would overwrite or lie inside the input. Choose another path."
            )
        self._prefix = f".{self.target.name}.partial-{socket.gethostname()}-"
        self.scratch = self.target.sibling(f"{self._prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}")
        self._staged = self.scratch / (STAGED_ZARR if self.is_zarr else "result.h5")
        self._require_writable()
        if self.target.is_local:
            self._sweep()
        self._require_free()

    def commit(self, record: Record) -> None:
        self.stage(record)
        self.publish()

    def stage(self, record: Record) -> None:
        """Write the whole output in the scratch folder."""
        with explained_failure(f"write {self.target}"):
            self.scratch.filesystem.makedirs(self.scratch.path, exist_ok=True)
            (write_zarr if self.is_zarr else write_hdf5)(record, self._staged)

    def publish(self) -> None:
        """Put the staged output in its place."""
        self._require_free()
        if self.target.is_local:
            with explained_failure(f"write {self.target}"):
                self._rename()
        else:
            self._upload()

    def _require_writable(self) -> None:
        if self.target.is_local:
            folder = Path(self.target.path).parent
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(
                    f"Cannot write {self.target}: its folder does not exist or is read-only. Create it first."
                )
            return
        probe = self.scratch / UNFINISHED
        try:
            probe.filesystem.pipe_file(probe.path, b"")
        except StoreError as error:
            raise InputError(f"Cannot write {self.target}. {error}") from None
        self.scratch.remove()

    def _require_free(self) -> None:
        if not self.target.exists() or self._is_unfinished():
            return
        if not is_record(self.target):
            raise InputError(
                f"{self.target} exists and is not a streamsketch result, so it is never replaced. Choose another path."
            )
        if not self.overwrite:
            raise InputError(
                f"{self.target} exists. Pass overwrite=True (--overwrite) to replace it, or choose another path."
            )

    def _is_unfinished(self) -> bool:
        return (self.target / UNFINISHED).exists() and not (self.target / ROOT_METADATA).exists()

    def _rename(self) -> None:
        staged, target = Path(self._staged.path), Path(self.target.path)
        for path in [*staged.rglob("*"), staged]:
            flush(path)  # or a power cut could leave the name without the data
        try:
            if target.is_dir() or (self.is_zarr and target.exists()):
                target.rename(staged.with_name(PREVIOUS))
            staged.replace(target)
        finally:
            self._restore(staged.parent)
        flush(target.parent)

    def _restore(self, scratch: Path) -> None:
        """Put the previous result back, if it was moved aside for one that never came."""
        if (
            (scratch / PREVIOUS).exists()
            and (scratch / self._staged.name).exists()
            and not self.target.exists()
        ):
            (scratch / PREVIOUS).rename(self.target.path)

    def _upload(self) -> None:
        """Copy within an object store, which cannot rename. The group's own metadata marks it whole."""
        filesystem, staged, target = self.target.filesystem, self._staged, self.target
        names = [path.removeprefix(f"{staged.path}/") for path in filesystem.find(staged.path)]
        marker, root = (target / UNFINISHED).path, (target / ROOT_METADATA).path
        previous = set(filesystem.find(target.path)) - {marker}
        filesystem.pipe_file(marker, b"")
        for paths in filter(None, (previous & {root}, previous - {root})):
            filesystem.rm(sorted(paths))
        for batch in ([name for name in names if name != ROOT_METADATA], [ROOT_METADATA]):
            sources, copies = ([(folder / name).path for name in batch] for folder in (staged, target))
            filesystem.copy(sources, copies, on_error="raise")
        (target / UNFINISHED).remove()

    def _sweep(self) -> None:
        """Remove what killed runs on this machine left beside this output."""
        import psutil

        for path in Path(self.target.path).parent.glob(f"{glob.escape(self._prefix)}*-*"):
            pid = path.name.removeprefix(self._prefix).rpartition("-")[0]
            if pid.isdigit() and not psutil.pid_exists(int(pid)):
                self._restore(path)
                self.target.sibling(path.name).remove()


def save(
    record: Record,
    path: str | os.PathLike[str],
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> StoragePath:
    destination = Destination(path, overwrite, storage_options)
    try:
        destination.commit(record)
    finally:
        destination.scratch.remove()
    return destination.target

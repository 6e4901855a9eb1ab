"""Stored passes. A method resumes by running again: what is stored is returned, not computed."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamsketch.core.accumulator import State
from streamsketch.core.checksum import checksum
from streamsketch.core.errors import InputError
from streamsketch.core.panel import Shelf, is_intact
from streamsketch.storage.destination import Destination
from streamsketch.storage.disk import explained_failure, flush, is_nested
from streamsketch.storage.record import Record, read_record

KIND = "checkpoint"
PREFIX = "streamsketch-step-"  # no user's file has this name, so the folder need not be empty
SLOW_TO_FLUSH = 2**24  # bytes; a larger step reaches the disk while the work goes on


class Checkpoint:
    """A folder of numbered steps, each one file that is replaced whole. Step 0 describes the call."""

    def __init__(
        self, folder: str | os.PathLike[str], call: Mapping[str, Any], inputs: Sequence[str] = ()
    ) -> None:
        """``call`` is everything that the answer depends on, as JSON values."""
        self.folder = _usable_folder(folder, inputs)
        self._step, self._signature = 0, ""
        self._flushed: set[str] = set()
        self._publishing: Future[None] | None = None
        with ExitStack() as held:
            self._lock(held)
            self._publisher = held.enter_context(ThreadPoolExecutor(1, "streamsketch-checkpoint"))
            self._begin(json.loads(json.dumps(call, default=str)))
            self._held = held.pop_all()

    def close(self) -> None:
        """Wait for the last step to reach the disk, and leave the folder to other calls."""
        self._held.close()

    def next_step(self, signature: str) -> tuple[dict[str, Any], list[State]] | None:
        """Move on one step, and return its progress and states if they are stored."""
        self._step, self._signature = self._step + 1, signature
        record = self._read()
        if record is None or record.metadata["signature"] != signature:
            if record is not None and self._step == 1:
                raise self._refusal(["its pass read another sample or selection, or had other memory"])
            self.discard_step()  # rounding led this run another way
            return None
        for name in record.metadata["files"]:
            if not is_intact(self.folder / name):
                raise self._damage(f"its part {name} is missing or fails its checksum")
        states = [
            State(record.part(str(index)) | {name: np.empty(0, dtype) for name, dtype in empty.items()})
            for index, empty in enumerate(record.metadata["empty"])
        ]
        return record.metadata, states

    def store(self, progress: Mapping[str, Any], states: list[State], files: Sequence[str] = ()) -> None:
        """Replace this step. ``files`` lie in the folder, and are part of the states."""
        names = [os.path.relpath(path, self.folder) for path in files]
        record = Record(KIND, {**progress, "signature": self._signature, "files": names, "empty": []})
        for index, state in enumerate(states):
            # There may be thousands, one for each piece on disk, and a dataset takes time.
            empty = {name: array.dtype.str for name, array in state.items() if array.shape == (0,)}
            record.metadata["empty"].append(empty)
            record.add_part(str(index), {name: state[name] for name in state if name not in empty})
        self._write(record, files)

    def discard_step(self) -> None:
        """Remove this step and all later ones, the last first."""
        numbers = (path.stem.removeprefix(PREFIX) for path in self.folder.glob(f"{PREFIX}*.h5"))
        for step in sorted((int(number) for number in numbers if number.isdigit()), reverse=True):
            if step >= self._step:
                self._settle()
                self._path(step).unlink(missing_ok=True)

    def _lock(self, held: ExitStack) -> None:
        import locket

        lock = locket.lock_file(str(self.folder / ".streamsketch-lock"), timeout=0)
        try:
            with suppress(OSError):  # some cluster file systems have no locks
                held.enter_context(lock)
        except locket.LockError:
            raise InputError(
                f"Another run is using the checkpoint in {self.folder}. Stop it, or give another folder."
            ) from None

    def _begin(self, call: dict[str, Any]) -> None:
        for unfinished in self.folder.glob(f".{PREFIX}*.partial-*"):
            shutil.rmtree(unfinished, ignore_errors=True)
        stored = self._read()
        if stored is None:
            self.discard_step()
            self._write(Record(KIND, call), ())
        elif stored.metadata.keys() != call.keys():
            raise self._refusal(["it was made by another function"])
        elif stored.metadata != call:
            changed = [name for name in call if stored.metadata[name] != call[name]]
            raise self._refusal([_difference(name, stored.metadata[name], call[name]) for name in changed])

    def _path(self, step: int) -> Path:
        return self.folder / f"{PREFIX}{step:03}.h5"

    def _read(self) -> Record | None:
        if not self._path(self._step).exists():
            return None
        try:
            return read_record(self._path(self._step))
        except InputError as error:
            raise self._damage("it cannot be read") from error

    def _write(self, record: Record, files: Sequence[str]) -> None:
        self._settle()
        with ExitStack() as cleanup:
            destination = Destination(self._path(self._step), overwrite=True)
            cleanup.callback(destination.scratch.remove)
            destination.stage(record)
            self._publishing = self._publisher.submit(self._publish, destination, files)
            cleanup.pop_all()
        if sum(array.nbytes for array in record.arrays.values()) < SLOW_TO_FLUSH:
            self._settle()

    def _publish(self, destination: Destination, files: Sequence[str]) -> None:
        try:
            with explained_failure(f"write {destination.target}"):
                for path in set(files) - self._flushed:
                    flush(Path(path))
            self._flushed.update(files)
            destination.publish()
        finally:
            destination.scratch.remove()

    def _settle(self) -> None:
        if self._publishing:
            self._publishing.result()

    def _refusal(self, differences: list[str]) -> InputError:
        return InputError(
            f"The checkpoint in {self.folder} is from another call: {'; '.join(differences)}. "
            "Repeat that call to resume it, or give an empty folder to start again."
        )

    def _damage(self, evidence: str) -> InputError:
        return InputError(
            f"The checkpoint file {self._path(self._step)} is damaged: {evidence}. "
            "Delete that file to resume from the step before it."
        )


def stored_call(folder: Any) -> Mapping[str, Any]:
    """Return the call whose checkpoint is in ``folder``, or nothing. Opening the checkpoint explains any fault."""
    with suppress(InputError, OSError, TypeError, ValueError):
        return read_record(Path(folder).expanduser() / f"{PREFIX}000.h5").metadata
    return {}


def signature_of(value: Any) -> str:
    """Summarise the operands of a pass, so that a stored state is never taken for that of other ones."""
    return hashlib.sha256(repr(_facts(value)).encode()).hexdigest()


def _facts(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, checksum(value)
    if isinstance(value, list | tuple):
        return [_facts(item) for item in value]
    if isinstance(value, Shelf):
        return value.overflows  # its room and its folder may change
    if hasattr(value, "fingerprint"):  # a panel, or an array on disk
        return value.fingerprint()
    if isinstance(value, np.generic | np.dtype | int | float | complex | str | None):
        return str(value)
    names = [field.name for field in fields(value)] if is_dataclass(value) else getattr(value, "__dict__", {})
    return type(value).__name__, [_facts(getattr(value, name)) for name in names]


def _usable_folder(folder: Any, inputs: Sequence[str]) -> Path:
    if not isinstance(folder, str | os.PathLike) or "://" in str(folder) or not str(folder):
        raise InputError(
            'checkpoint must be a folder on a local or mounted disk, such as checkpoint="state".'
        )
    path = Path(folder).expanduser().resolve()
    if any(is_nested(str(path), source) for source in inputs):
        raise InputError(f"The checkpoint {path} would lie inside the input. Choose another folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = "it is a file" if path.is_file() else error.strerror
        raise InputError(f"Cannot use {path} as the checkpoint folder: {reason}. Choose another.") from None
    return path


def _difference(name: str, stored: Any, given: Any) -> str:
    if name in ("data", "preprocessing", "groups", "model"):
        return f"the {name} changed"
    if name == "method" and {stored, given} == {"glance", "sketch"}:
        return "its plan needs other memory or passes"
    return f"{name} was {stored}, and is now {given}"

"""Stored passes. A method resumes by running again: what is stored is returned, not computed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamsketch.core.accumulator import State
from streamsketch.core.errors import InputError
from streamsketch.storage.destination import save
from streamsketch.storage.record import Record, read_record

KIND = "checkpoint"


class Checkpoint:
    """A folder of numbered steps, each one file that is replaced whole."""

    def __init__(self, folder: str | os.PathLike[str], call: Mapping[str, Any]) -> None:
        """``call`` is everything that the answer depends on, as JSON values."""
        self.folder = Path(folder).absolute()
        self._call, self._step = json.loads(json.dumps(call)), 0
        if "://" in str(folder) or self.folder.is_file():
            raise InputError(
                f"checkpoint must be a folder on a local or mounted disk, which {self.folder.name} is not."
            )
        stored = self._read(0)
        if stored is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._discard_from(1)
            save(Record(KIND, self._call), self._path(0), overwrite=True)
        elif differences := [
            _difference(name, stored.metadata.get(name), value)
            for name, value in self._call.items()
            if stored.metadata.get(name) != value
        ]:
            raise InputError(
                f"The checkpoint in {self.folder} is from another call: {'; '.join(differences)}. "
                "Repeat that call to resume it, or give an empty folder to start again."
            )

    def next_step(self, signature: str) -> tuple[dict[str, Any], list[State]] | None:
        """Move on one step, and return its progress and states if they are stored."""
        self._step += 1
        self._signature = signature
        record = self._read(self._step)
        if record is None or record.metadata["signature"] != signature:
            self._discard_from(self._step)  # rounding led this run another way
            return None
        return record.metadata, [State(record.part(str(index))) for index in range(record.metadata["states"])]

    def store(self, progress: Mapping[str, Any], states: list[State]) -> None:
        record = Record(KIND, {**progress, "signature": self._signature, "states": len(states)})
        for index, state in enumerate(states):
            record.add_part(str(index), state)
        save(record, self._path(self._step), overwrite=True)

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:03}.h5"

    def _read(self, step: int) -> Record | None:
        if not self._path(step).exists():
            return None
        try:
            return read_record(self._path(step))
        except InputError as error:
            raise InputError(
                f"The checkpoint file {self._path(step)} is damaged. Delete it to resume from the step before."
            ) from error

    def _discard_from(self, step: int) -> None:
        for path in self.folder.glob("step-[0-9][0-9][0-9].h5"):
            if int(path.stem[5:]) >= step:
                path.unlink()


def _difference(name: str, stored: Any, given: Any) -> str:
    if name in ("data", "preprocessing", "groups"):
        return f"the {name} changed"
    return f"{name} was {stored}, and is now {given}"

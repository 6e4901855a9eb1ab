"""Ways to reach an HDF5 file: by its location, or through a handle that only this process has."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import h5py

from streamsketch.core.errors import InputError
from streamsketch.sources.faults import damaged
from streamsketch.sources.stores.base import Location
from streamsketch.sources.stores.local import LocalStore


class Hdf5File(ABC):
    name: str
    paths: tuple[str, ...]
    folder: str | None = None  # where the files that it refers to are looked for

    @abstractmethod
    def open(self) -> AbstractContextManager[Any]: ...

    def holding(self, item: Any) -> "Hdf5File":
        """Return the file in which ``item`` is stored: another one, behind an external link."""
        return self


class StoredFile(Hdf5File):
    def __init__(self, location: Location) -> None:
        self.location, self.name, self.paths = location, location.name, location.paths
        if isinstance(location, LocalStore):
            self.folder = os.path.dirname(location.name)

    @contextmanager
    def open(self) -> Iterator[Any]:
        with ExitStack() as stack:
            target = self.name if self.folder else stack.enter_context(self.location.file())
            try:
                handle = h5py.File(target, "r", rdcc_nbytes=0)
            except FileNotFoundError:
                raise self.location.missing() from None
            except OSError as error:
                if error.errno == errno.EAGAIN or "already open" in str(error):
                    raise InputError(f"{self.name} is open for writing elsewhere. Close it there.") from None
                raise damaged(self.name, str(error)) from None
            yield stack.enter_context(handle)

    def holding(self, item: Any) -> Hdf5File:
        if self.folder is None or item.file.filename == self.name:
            return self
        other = StoredFile(LocalStore(item.file.filename))
        other.paths += self.paths
        return other


class OpenFile(Hdf5File):
    def __init__(self, handle: Any) -> None:
        self._handle, self.name, self.paths = handle, "an open HDF5 file", ()
        if handle.driver != "fileobj":
            self.name = os.path.abspath(handle.filename)
            self.paths, self.folder = (self.name,), os.path.dirname(self.name)

    def open(self) -> AbstractContextManager[Any]:
        if not self._handle:
            raise InputError(f"{self.name} has been closed. Keep it open, or pass its path.")
        return nullcontext(self._handle)

    def holding(self, item: Any) -> Hdf5File:
        return self if item.file == self._handle else adopt(item.file)


def adopt(handle: Any) -> Hdf5File:
    """Go by the path of an open file when that is sure to give the same values."""
    if handle.driver == "sec2" and handle.mode == "r" and not handle.swmr_mode:
        with suppress(OSError, InputError):
            file = StoredFile(LocalStore(handle.filename))
            if os.path.samestat(os.fstat(handle.id.get_vfd_handle()), os.stat(file.name)):
                with file.open():  # fails if the handle has other locking options
                    return file
    return OpenFile(handle)

"""A path or URL, with the file system that reaches it."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streamsketch.core.errors import InputError, require


@dataclass(frozen=True)
class Location:
    filesystem: Any = field(repr=False)  # holds the credentials, which `path` never does
    path: str

    @staticmethod
    def of(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> "Location":
        from fsspec.core import url_to_fs

        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected a path or URL, not {type(path).__name__}.")
        text = os.fspath(path)
        if text.startswith("s3://"):
            require("s3fs", "s3", "An s3:// address")
        options = dict(storage_options or {}) if "://" in text else {}
        filesystem, stripped = url_to_fs(text, use_listings_cache=False, **options)
        return Location(filesystem, stripped.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return "file" in self.filesystem.protocol

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def sibling(self, name: str) -> "Location":
        return replace(self, path=self.path.removesuffix(self.name) + name)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=f"{self.path}/{name}")

    def exists(self) -> bool:
        return bool(self.filesystem.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.filesystem.isdir(self.path))

    def remove(self) -> None:
        if self.exists():
            self.filesystem.rm(self.path, recursive=True)

    def zarr_store(self, *, read_only: bool) -> Any:
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        return FsspecStore.from_mapper(self.filesystem.get_mapper(self.path), read_only=read_only)

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.filesystem.unstrip_protocol(self.path))


class TemporaryFolder:
    """Lasts as long as anything in this process refers to it."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="streamsketch-")
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

"""A path or URL, with the file system that reaches it."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from streamsketch.core.errors import InputError, StreamsketchError, require
from streamsketch.core.secrets import Guard, public


class StoreError(StreamsketchError, OSError):
    """A request to an object store failed."""


class _RemoteFileSystem:
    """An fsspec file system whose failures are reported without the credentials that it used."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        from fsspec.core import url_to_fs

        self._url, self._guard = public(url), Guard(url, options)
        with self.guarded():
            self.unguarded, self.root = url_to_fs(url, **{**options, "use_listings_cache": False})
        self.protocol = self.unguarded.protocol

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except StreamsketchError:
            raise
        except Exception as error:
            reason = self._guard.scrub(f"{type(error).__name__}: {error}")
            raise StoreError(
                f"A request for {self._url} failed ({reason}). Check the address, the network and storage_options."
            ) from None

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        with self.guarded():
            return getattr(self.unguarded, method)(*arguments, **options)


def is_local(filesystem: Any) -> bool:
    return not isinstance(filesystem, _RemoteFileSystem)


@dataclass(frozen=True)
class StoragePath:
    filesystem: Any = field(repr=False)  # holds the credentials, which `path` never does
    path: str

    @staticmethod
    def of(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> "StoragePath":
        from fsspec.implementations.local import LocalFileSystem, make_path_posix

        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Expected a path or URL, not {type(path).__name__}.")
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            # Through a link, the output goes where the link points, and the link stays.
            return StoragePath(LocalFileSystem(), make_path_posix(os.path.realpath(os.path.expanduser(text))))
        if text.startswith(("s3://", "s3a://")):
            require("s3fs", "s3", "An s3:// address")
        filesystem = _RemoteFileSystem(text, storage_options or {})
        # fsspec would expand a pattern when it copies or removes, and so touch other objects.
        if public(f"://{filesystem.root}") != f"://{filesystem.root}" or set(filesystem.root) & set("*?["):
            raise InputError(
                f"The address of a result, here {public(text)}, cannot hold credentials or any of * ? [. "
                "Give a plain address, and credentials in storage_options."
            )
        return StoragePath(filesystem, filesystem.root.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return is_local(self.filesystem)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def sibling(self, name: str) -> "StoragePath":
        return replace(self, path=self.path.removesuffix(self.name) + name)

    def __truediv__(self, name: str) -> "StoragePath":
        return replace(self, path=f"{self.path}/{name}")

    def exists(self) -> bool:
        return bool(self.filesystem.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.filesystem.isdir(self.path))

    def remove(self) -> None:
        """Tidy up, if possible: a failure here must not hide the one that led here."""
        with suppress(OSError):
            self.filesystem.rm(self.path, recursive=True)

    def guarded(self) -> AbstractContextManager[None]:
        """Return the context in which to use ``zarr_store``, which makes its own requests."""
        return nullcontext() if self.is_local else self.filesystem.guarded()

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

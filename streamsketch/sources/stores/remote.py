"""Files behind an fsspec URL. Time-outs and retries are those of the file system's library."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import fsspec

from streamsketch.core.errors import require
from streamsketch.core.secrets import Guard, public
from streamsketch.sources.fingerprints import digest
from streamsketch.sources.stores.base import Blob, Extent, Fetcher, Location, MemoryBlob, join

T = TypeVar("T")

_CONNECTIONS = 128
_REQUEST_BYTES = 2**22  # neighbours are merged up to this size
_VERSION_FIELDS = ("size", "ETag", "etag", "md5Hash", "generation", "mtime", "LastModified", "created")


class RemoteStore(Location, Fetcher):
    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        options = dict(options or {})
        self.name = public(url).rstrip("/")
        self.paths = (self.name,)
        self.in_memory = url.startswith("memory://")
        self.remote = not self.in_memory
        self._guard = Guard(url, options)
        if url.startswith(("s3://", "s3a://")):
            require("s3fs", "s3", f"Reading {self.name}")
            options["config_kwargs"] = {
                "max_pool_connections": _CONNECTIONS,
                **options.get("config_kwargs", {}),
            }
            # Otherwise s3fs asks for each object's size first, to decide whether to split it.
            options.setdefault("max_concurrency", 1)
        self._files, self._path = self._guard.run(lambda: fsspec.url_to_fs(url, **options))

    def open(self) -> Fetcher:
        return self

    def fetch(self, extents: Sequence[Extent]) -> Iterator[Blob | None]:
        runs = _neighbours(extents)
        for run, data in zip(runs, self._guard.run(lambda: self._request(runs)), strict=True):
            for extent in run:
                start = extent.start - run[0].start
                yield None if data is None else MemoryBlob(memoryview(data)[start:][: extent.size])

    def children(self, folder: str) -> list[str]:
        paths = self._ask(lambda path: self._files.ls(path, detail=False), folder) or []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def fingerprint(self, key: str = "") -> str:
        found = self._ask(lambda path: listing_digest(self._files, path), key)
        if found is None:
            raise self.missing()
        return found

    def file_size(self) -> int | None:
        info = self._ask(self._files.info)
        # A web server may have no page for a folder, or an index page that looks like a file.
        if info is None or info["type"] == "directory" or info.get("mimetype") == "text/html":
            return None
        size: int | None = info["size"]
        return size

    def matches(self) -> list[Location]:
        found: list[Location] = []
        for path in self._ask(self._files.glob) or []:
            match = copy.copy(self)
            match._path, match.name = path, public(self._files.unstrip_protocol(path))
            match.paths = (match.name,)
            found.append(match)
        return found

    def _ask(self, question: Callable[[str], T], key: str = "") -> T | None:
        def ask() -> T | None:
            self._files.invalidate_cache()
            try:
                return question(join(self._path, key))
            except FileNotFoundError:
                return None

        return self._guard.run(ask)

    def _request(self, runs: list[list[Extent]]) -> list[bytes | None]:
        paths = [join(self._path, run[0].key) for run in runs]
        ends = [None if run[-1].size is None else run[-1].start + run[-1].size for run in runs]
        starts = [run[0].start or (None if end is None else 0) for run, end in zip(runs, ends, strict=True)]
        replies = self._files.cat_ranges(paths, starts, ends, on_error="return") if runs else []
        return [_content(reply) for reply in replies]


def listing_digest(files: Any, path: str) -> str:
    """Summarise the sizes and versions of the file ``path``, or of the files below it."""
    files.invalidate_cache()
    found = files.find(path, detail=True)
    if not any(found.values()):  # a server that cannot list folders, or lists only names
        found = {path: files.info(path)}
    return digest(
        (name.removeprefix(path), [info.get(field) for field in _VERSION_FIELDS])
        for name, info in found.items()
    )


def _content(reply: bytes | Exception) -> bytes | None:
    if isinstance(reply, FileNotFoundError):
        return None
    if isinstance(reply, Exception):
        if "not satisfiable" in str(reply).lower():  # the range starts past the end
            return b""
        raise reply
    return reply


def _neighbours(extents: Sequence[Extent]) -> list[list[Extent]]:
    """Group the extents that follow each other in one file, so that a request serves several."""
    runs: list[list[Extent]] = []
    end = None
    for extent in extents:
        follows = (extent.key, extent.start) == end
        if follows and extent.size and extent.start + extent.size - runs[-1][0].start <= _REQUEST_BYTES:
            runs[-1].append(extent)
        else:
            runs.append([extent])
        end = (extent.key, extent.start + extent.size) if extent.size else None
    return runs

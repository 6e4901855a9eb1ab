"""A Zarr store as a tree. Nodes are opened by path, since consolidated metadata may be stale."""

import base64
import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from streamsketch.core.errors import InputError, StreamsketchError
from streamsketch.linalg.arrays import Array
from streamsketch.sources.containers import Container, Node, array_name
from streamsketch.sources.described import Described
from streamsketch.sources.formats.zarr_arrays import ZarrSource
from streamsketch.sources.formats.zarr_metadata import Metadata
from streamsketch.sources.stores.base import Extent, Store, join

_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_UNMARKED_DEPTH = 2  # how many levels of folders without metadata may lead to an array


class ZarrStore(Container):
    def __init__(self, store: Store) -> None:
        self._store, self.name = store, store.name

    def root(self) -> AbstractContextManager[Node]:
        return nullcontext(_ZarrNode(self._store, ""))


class _ZarrNode(Node):
    def __init__(self, store: Store, key: str, unmarked: int = 0) -> None:
        self._store, self.key, self._name = store, key, array_name(store.name, key)
        with closing(store.open()) as fetcher:
            texts = fetcher.contents([Extent(join(key, file)) for file in _FILES])
        self._unmarked = 0 if any(texts) else unmarked + 1
        with self._parsing():
            v3, array, _, attrs = (None if text is None else json.loads(text) for text in texts)
            document = v3 or array or {}
            self.attrs = attrs = dict(document.pop("attributes", None) or (not v3 and attrs) or {})
            self._metadata = metadata = Metadata(document)
            if "shape" not in document:
                return
            self.shape, self.dtype, self.chunks = metadata.shape, metadata.dtype, metadata.object_shape
            names = document.get("dimension_names") or attrs.get("_ARRAY_DIMENSIONS") or ()
            self.dims = tuple(names) if all(names) and len(names) == len(self.shape) else ()
            self.netcdf = "_ARRAY_DIMENSIONS" in attrs or "_FillValue" in attrs
            # xarray keeps a mask in the array's fill value in version 2, and as base64 in version 3.
            if self.dtype.kind in "iuf" and not v3 and self.netcdf and metadata.fill is not None:
                attrs["_FillValue"] = self.dtype.type(metadata.fill)
            elif self.dtype.kind == "f" and v3 and isinstance(attrs.get("_FillValue"), str):
                attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(attrs["_FillValue"]))[0]

    def names(self) -> Iterable[str]:
        if self.shape is not None or self._unmarked > _UNMARKED_DEPTH:
            return ()
        return [name for name in self._store.children(self.key) if name not in _FILES]

    def child(self, name: str) -> Node | None:
        if self.shape is not None or name in (".", ".."):
            return None
        node = _ZarrNode(self._store, join(self.key, name), self._unmarked)
        return node if not node._unmarked or any(self._store.children(node.key)) else None

    def source(self, strict: bool) -> Described:
        with self._parsing():
            return ZarrSource(self._store, self.key, self._checked_metadata(), strict)

    def values(self) -> Array:
        if self.dtype.kind in "biufc" and self.shape:
            return super().values()
        with self._parsing(), closing(self._store.open()) as fetcher:
            metadata = self._checked_metadata()
            keys = [key for _, key in metadata.keys()]  # noqa: SIM118
            contents = fetcher.contents([Extent(join(self.key, key)) for key in keys])
            objects = {key: data for key, data in zip(keys, contents, strict=True) if data is not None}
            return metadata.decode(objects, metadata.shape)

    def _checked_metadata(self) -> Metadata:
        metadata = self._metadata
        metadata.check(self._name)
        if metadata.version == 2 and not metadata.document.get("dimension_separator") and self._nested():
            return Metadata({**metadata.document, "dimension_separator": "/"})
        return metadata

    def _nested(self) -> bool:
        """Say whether chunks lie in folders, which old writers did without recording it."""
        axes = len(self._metadata.shape)
        if axes < 2 or self._store.get(join(self.key, ".".join("0" * axes)), 0, 1) is not None:
            return False
        return next((name.isdigit() for name in self._store.children(self.key) if name[:1].isdigit()), False)

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except StreamsketchError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._name} has Zarr metadata that is damaged or not supported "
                f"({type(error).__name__}: {error}). Write it again with a regular chunk grid."
            ) from error

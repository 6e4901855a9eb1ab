"""Reads the metadata of a Zarr array. Importing zarr takes longer than many passes, so it is
left for the codecs and types that the direct reader does not know."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.linalg.arrays import Array, DType
from streamsketch.sources.chunked import Layout
from streamsketch.sources.codecs import Codecs, Decoder, Workspace
from streamsketch.sources.pieces import Index
from streamsketch.sources.stores.base import Blob

Document = Mapping[str, Any]

_INDEX_CODECS = [("bytes", "little"), ("crc32c", "little")]


@dataclass(frozen=True)
class Sharding:
    counts: tuple[int, ...]  # of chunks along each side of a shard
    index_first: bool
    checksum: bool


@dataclass(frozen=True)
class Metadata:
    document: Document  # without the attributes

    @property
    def version(self) -> int:
        return int(self.document["zarr_format"])

    @property
    def file(self) -> str:
        return "zarr.json" if self.version == 3 else ".zarray"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.document["shape"]))

    @property
    def dtype(self) -> DType:
        """The type of the values, or ``object`` for any that NumPy does not know by its name."""
        try:
            name = self.document["data_type" if self.version == 3 else "dtype"]
            return np.dtype(name if isinstance(name, str) else object)
        except TypeError:
            return np.dtype(object)

    @property
    def object_shape(self) -> tuple[int, ...]:
        """The shape of what is stored under one key: a chunk or a shard."""
        if self.version == 2:
            return tuple(self.document["chunks"])
        return tuple(self.document["chunk_grid"]["configuration"]["chunk_shape"])

    @property
    def fill(self) -> Any:
        fill = self.document.get("fill_value")
        if isinstance(fill, list):
            return complex(*(_number(part, np.finfo(self.dtype).dtype) for part in fill))
        return _number(fill, self.dtype)

    def key_pattern(self) -> str:
        """Return the key of a stored object, with ``%d`` for each of its indices."""
        if self.version == 2:
            prefix, separator = [], self.document.get("dimension_separator") or "."
        else:
            name, options = _named(self.document["chunk_key_encoding"])
            prefix = {"default": ["c"], "v2": []}[name]
            separator = options.get("separator", "/" if prefix else ".")
        return str(separator).join(prefix + ["%d"] * len(self.shape)) or "0"

    def layout(self) -> tuple[Layout, Sharding | None]:
        """Describe the smallest units that can be decoded alone, and the shards that hold them."""
        if sharded := self._inside_shards():
            return sharded[0].layout()[0], sharded[1]
        direct = self._direct_v3() if self.version == 3 else self._direct_v2()
        return direct or Layout(
            self.shape, self.dtype, self.object_shape, _Library(self), fill=self.fill
        ), None

    def keys(self) -> Iterator[tuple[Index, str]]:
        counts = [-(-length // side) for length, side in zip(self.shape, self.object_shape, strict=True)]
        pattern = self.key_pattern()
        return ((index, pattern % index) for index in np.ndindex(*counts))

    def decode(self, objects: Mapping[str, Any], shape: tuple[int, ...]) -> Array:
        """Have zarr decode ``objects`` as the chunks of such an array of ``shape``."""
        import zarr
        from zarr.core.buffer.cpu import Buffer

        files = {**objects, self.file: json.dumps({**self.document, "shape": shape}).encode()}
        store = zarr.storage.MemoryStore({key: Buffer.from_bytes(data) for key, data in files.items()})
        return np.asarray(zarr.open_array(store, mode="r", zarr_format=3 if self.version == 3 else 2)[...])

    def check(self, name: str) -> None:
        """Refuse what must not be read, before any chunk is."""
        if '"pickle"' in json.dumps(self.document).replace("numcodecs.", ""):
            raise InputError(f"{name} uses the pickle codec, which can run any code. Store it without that.")
        if self.document.get("storage_transformers"):
            raise InputError(f"{name} uses a storage transformer, which is not supported. Store it without.")

    def _inside_shards(self) -> "tuple[Metadata, Sharding] | None":
        """Return the metadata that the array would have if its chunks were not gathered in shards."""
        stages = [_named(stage) for stage in self.document.get("codecs", ())]
        if [name for name, _ in stages] != ["sharding_indexed"]:
            return None
        options = stages[0][1]
        index = [(name, o.get("endian", "little")) for name, o in map(_named, options["index_codecs"])]
        nested = any(_named(stage)[0] == "sharding_indexed" for stage in options["codecs"])
        if nested or index != _INDEX_CODECS[: len(index)]:
            return None
        grid = {"name": "regular", "configuration": {"chunk_shape": options["chunk_shape"]}}
        inner = Metadata({**self.document, "chunk_grid": grid, "codecs": options["codecs"]})
        counts = tuple(
            whole // part for whole, part in zip(self.object_shape, inner.object_shape, strict=True)
        )
        return inner, Sharding(counts, options.get("index_location") == "start", len(index) == 2)

    def _direct_v2(self) -> Layout | None:
        stages = [*(self.document.get("filters") or []), self.document.get("compressor")]
        codecs = _codecs([(stage["id"], stage) for stage in stages if stage], self.dtype)
        if codecs is None:
            return None
        order = tuple(reversed(range(len(self.shape)))) if self.document["order"] == "F" else ()
        return Layout(self.shape, self.dtype, self.object_shape, codecs, order, self.fill)

    def _direct_v3(self) -> Layout | None:
        stages = [_named(stage) for stage in self.document["codecs"]]
        order = tuple(stages.pop(0)[1]["order"]) if stages[0][0] == "transpose" else ()
        name, options = stages.pop(0)
        codecs = _codecs(stages, self.dtype)
        if name != "bytes" or codecs is None:
            return None
        dtype = np.dtype(self.dtype.newbyteorder(">" if options.get("endian") == "big" else "<").str)
        return Layout(self.shape, dtype, self.object_shape, codecs, order, self.fill)


@dataclass(frozen=True)
class _Library(Decoder):
    metadata: Metadata

    def decode(self, blob: Blob, out: Array, workspace: Workspace) -> None:
        if not blob.size:  # zarr would read an empty shard as the fill value
            raise ValueError("it is empty")
        shape = self.metadata.object_shape
        key = self.metadata.key_pattern() % ((0,) * len(shape))
        values = self.metadata.decode({key: blob.view(workspace.stored).data}, shape)
        out.view(self.metadata.dtype).reshape(shape)[...] = values

    def workspace_bytes(self, chunk_bytes: int) -> int:
        return 5 * chunk_bytes


def _named(stage: str | Document) -> tuple[str, Document]:
    return (stage, {}) if isinstance(stage, str) else (stage["name"], stage.get("configuration") or {})


def _codecs(stages: list[tuple[str, Document]], dtype: DType) -> Codecs | None:
    names = tuple(name.removeprefix("numcodecs.") for name, _ in stages)
    level = max((options.get("level") or 0 for _, options in stages), default=0)
    codecs = Codecs(names, dtype.itemsize, level)
    # A shuffle of another width, or a checksum in front, is rare enough to leave to zarr.
    usual = all(
        options.get("location") != "start"
        and (name != "shuffle" or options.get("elementsize") == dtype.itemsize)
        for name, (_, options) in zip(names, stages, strict=True)
    )
    return codecs if usual and codecs.supported else None


def _number(value: Any, dtype: DType) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("0x"):
        return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0]
    return float(value)  # "NaN", "Infinity" or "-Infinity"

"""NetCDF and xarray's stores: named dimensions, coordinates, packed values and fill values."""

import posixpath
from collections.abc import Collection

from streamsketch.core.labels import Coordinate
from streamsketch.sources.containers import ArrayInfo, Container, Node
from streamsketch.sources.conventions.plain import Convention
from streamsketch.sources.coordinates import coordinate
from streamsketch.sources.decoding import PACKING, decoded, unpack
from streamsketch.sources.described import Described, Description
from streamsketch.sources.stores.base import join


class Cf(Convention):
    """Changes nothing for an array without such attributes, so it also serves plain files."""

    def dense_source(self, node: Node, strict: bool) -> Described:
        source = decoded(node.source(strict), node.attrs, node.netcdf)
        return source.described_by(_Variable(self.container, node) if node.dims else None)

    def candidates(self, arrays: list[ArrayInfo]) -> list[ArrayInfo]:
        nodes = [node for info in arrays if (node := self.root.find(info.key))]
        auxiliary = {node.key for node in nodes if node.dims == (posixpath.basename(node.key),)}
        for node in [self.root, *nodes]:
            for role in ("coordinates", "bounds", "climatology"):
                auxiliary.update(join(posixpath.dirname(node.key), name) for name in _named_by(node, role))
        return super().candidates([info for info in arrays if info.key not in auxiliary])


class _Variable(Description):
    def __init__(self, container: Container, node: Node) -> None:
        self._container, self._key, self._shape = container, node.key, node.shape or ()
        self.dims, self.variable = node.dims, posixpath.basename(node.key) if node.netcdf else ""
        self._names = tuple(dict.fromkeys((*node.dims, *_named_by(node, "coordinates"))))

    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        lengths = {dim: length for dim, length in zip(self.dims, self._shape, strict=True) if dim in dims}
        found = {}
        with self._container.root() as root:
            for name in self._names:
                node = self._nearest(root, name) if name in dims or name not in self.dims else None
                if node and node.shape == tuple(lengths.get(dim) for dim in node.dims):
                    values = node.values()
                    if packing := {field: node.attrs[field] for field in PACKING if field in node.attrs}:
                        values = unpack(values, packing, name)
                    found[name] = coordinate(node.dims, values, node.attrs)
        return found

    def _nearest(self, root: Node, name: str) -> Node | None:
        """Look in the variable's own group, and then in those around it."""
        groups = self._key.split("/")[:-1]
        keys = (join(*groups[:depth], name) for depth in range(len(groups), -1, -1))
        return next(filter(None, map(root.find, keys)), None)


def _named_by(node: Node, attribute: str) -> list[str]:
    names = node.attrs.get(attribute)
    return names.split() if isinstance(names, str) else []

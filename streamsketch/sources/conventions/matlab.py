"""MATLAB v7.3 files: HDF5 with the axes of dense arrays reversed."""

from streamsketch.sources.containers import ArrayInfo, Node
from streamsketch.sources.conventions.plain import Convention
from streamsketch.sources.described import Described
from streamsketch.sources.formats.mat import NUMERIC_CLASSES
from streamsketch.sources.views import Reversed


class Matlab(Convention):
    def info(self, node: Node) -> ArrayInfo | None:
        # Text and objects are stored as integers, and an empty array as its dimensions.
        numeric = node.attrs.get("MATLAB_class") in NUMERIC_CLASSES and not node.attrs.get("MATLAB_empty")
        info = super().info(node) if numeric and not node.key.startswith("#") else None
        return info.reversed() if info and not info.sparse else info

    def dense_source(self, node: Node, strict: bool) -> Described:
        return Reversed(node.source(strict))

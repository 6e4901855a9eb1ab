"""A file with no convention: any numeric array may be the matrix."""

import math
from collections.abc import Iterator

from streamsketch.core.errors import InputError
from streamsketch.sources.containers import ArrayInfo, Container, Node, array_name
from streamsketch.sources.conventions.sparse_groups import sparse_group
from streamsketch.sources.described import Described, require_numbers
from streamsketch.sources.stores.base import join

_LISTED = 20


class Convention:
    """Decides which nodes of an open container are arrays, and what their values mean."""

    usual_keys: tuple[str, ...] = ("X",)
    hint = " For a folder of files, pass a glob such as 'folder/*.nc'."  # when there is no array
    guesses = True  # that the only matrix is the one meant

    def __init__(self, container: Container, root: Node) -> None:
        self.container, self.root = container, root

    def info(self, node: Node) -> ArrayInfo | None:
        """Describe ``node`` if it is an array of numbers."""
        if group := sparse_group(node):
            return group.info()
        if not node.shape or node.dtype.kind not in "biufc":
            return None
        if (entries := node.entries) is not None:
            return ArrayInfo(
                node.key, node.shape, node.dtype, None, entries * (node.dtype.itemsize + 4), True
            )
        size = math.prod(node.shape) * node.dtype.itemsize
        return ArrayInfo(node.key, node.shape, node.dtype, node.chunks, size)

    def source(self, node: Node, strict: bool) -> Described:
        group = sparse_group(node)
        return group.source(self.name(node), strict) if group else self.dense_source(node, strict)

    def dense_source(self, node: Node, strict: bool) -> Described:
        return node.source(strict)

    def arrays(self, node: Node) -> Iterator[ArrayInfo]:
        """Yield the arrays at and below ``node``."""
        if info := self.info(node):
            yield info
        else:
            for child in node.children():
                yield from self.arrays(child)

    def candidates(self, arrays: list[ArrayInfo]) -> list[ArrayInfo]:
        """Keep the arrays that may be meant when no key is given."""
        return [info for info in arrays if sum(length > 1 for length in info.shape) > 1] or arrays

    def choose(self, key: str | None, group: str = "") -> Node:
        """Find the array ``key`` of ``group``, or the only one that can be meant."""
        path = join(group, (key or "").strip("/"))
        node = self.root.find(path)
        if node is None:
            raise InputError(f"{self.container.name} has no array {path!r}. {self._offer(self.root)}")
        if self.info(node):
            return node
        if node.shape is not None:
            require_numbers(node.dtype, self.name(node))
            raise InputError(f"{self.name(node)} is not a matrix: it is empty, text or a single number.")
        for usual in filter(None, map(node.find, self.usual_keys)):
            if (info := self.info(usual)) and len(info.shape) > 1 and not usual.dims:  # not a coordinate
                return usual
        candidates = self.candidates(list(self.arrays(node)))
        if self.guesses and len(candidates) == 1 and (only := self.root.find(candidates[0].key)):
            return only
        raise InputError(f"{self.name(node)} has no single matrix to read. {self._offer(node)}")

    def name(self, node: Node) -> str:
        return array_name(self.container.name, node.key)

    def _offer(self, node: Node) -> str:
        arrays = list(self.arrays(node))
        if not arrays:
            return "It holds no array of numbers." + self.hint
        if node.shape is not None:
            return "It is a single array, so leave the key out."
        arrays = self.candidates(arrays) or Convention.candidates(self, arrays)
        listed = [f"{info.key} ({' x '.join(map(str, info.shape))})" for info in arrays[:_LISTED]]
        more = f", and {len(arrays) - _LISTED} more" if len(arrays) > _LISTED else ""
        return f"Pass key= (--key on the command line) with one of: {', '.join(listed)}{more}."

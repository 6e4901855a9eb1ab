"""Tells from a file's contents which program's convention it follows."""

from itertools import islice

from streamsketch.sources.containers import Container, Node
from streamsketch.sources.conventions.cf import Cf
from streamsketch.sources.conventions.matlab import Matlab
from streamsketch.sources.conventions.plain import Convention
from streamsketch.sources.conventions.single_cell import AnnData, Loom, TenX
from streamsketch.sources.conventions.sparse_groups import is_10x


def recognise(container: Container, root: Node, *, keep_axes: bool = False) -> Convention:
    """``keep_axes`` is for an array that the user has opened, and so has seen as it is stored."""
    if container.matlab:
        return Matlab(container, root)
    if root.attrs.get("encoding-type") == "anndata" or _has_tables(root):
        return AnnData(container, root)
    if not keep_axes and all(map(root.child, ("row_attrs", "col_attrs", "matrix"))):
        return Loom(container, root)
    if any(map(is_10x, islice(root.children(), 2))):
        return TenX(container, root)
    return Cf(container, root)


def _has_tables(root: Node) -> bool:
    return all(node and (node.shape is None or node.dtype.names) for node in map(root.child, ("obs", "var")))

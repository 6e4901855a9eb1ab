"""The tables that annotate cells and genes, in every layout that single-cell files have had."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.core.labels import Coordinate
from streamsketch.linalg.arrays import Array
from streamsketch.sources.containers import Container, Node
from streamsketch.sources.coordinates import numbers_or_text
from streamsketch.sources.described import Description


class Table(NamedTuple):
    key: str
    names: tuple[str, ...] = ("_index", "index")  # the columns that may hold the names


class StoredTables(Description):
    def __init__(self, container: Container, dims: tuple[str, ...], tables: Mapping[str, Table]) -> None:
        self._container, self.dims = container, dims
        self._tables = {dim: table for dim, table in tables.items() if dim in dims}

    def coordinates(self, dims: Collection[str]) -> dict[str, Coordinate]:
        with self._container.root() as root:
            names = {dim: row_names(root, table) for dim, table in self._tables.items() if dim in dims}
        return {dim: Coordinate((dim,), values) for dim, values in names.items() if values is not None}

    def column(self, dim: str, name: str) -> Array:
        with self._container.root() as root:
            table = root.find(self._tables[dim].key) if dim in self._tables else None
            if table is None:
                return super().column(dim, name)
            if name not in (known := _column_names(table)):
                raise no_column(dim, name, known)
            return _column(root, table, name)


def row_names(root: Node, table: Table) -> Array | None:
    node = root.find(table.key)
    if node is None:
        return None
    known = (node.attrs["_index"],) if "_index" in node.attrs else table.names
    name = next((name for name in known if name in (node.dtype.names or ()) or node.child(name)), None)
    return None if name is None else _column(root, node, name).astype(str, copy=False)


def no_column(dim: str, name: str, known: Collection[str]) -> InputError:
    return InputError(f"The table {dim} has no column {name!r}. It has: {', '.join(known) or 'none'}.")


def incomplete_column(name: str) -> InputError:
    return InputError(f"The column {name!r} has missing values. Fill them in, or use another column.")


def _column_names(table: Node) -> list[str]:
    return sorted(table.dtype.names or (name for name in table.names() if not name.startswith("_")))


def _column(root: Node, table: Node, name: str) -> Array:
    node = table.child(name)
    if node is None:  # before AnnData 0.7, a table was an array of records
        values, categories = table.values()[name], root.find(f"uns/{name}_categories")
    elif node.shape is not None:
        values, categories = node.values(), table.find(f"__categories/{name}")
    else:
        stored, mask = node.child("codes") or node.child("values"), node.child("mask")
        if stored is None:
            raise InputError(f"{node.key} is not a column of values. Use another column.")
        if mask and mask.values().any():
            raise incomplete_column(name)
        values, categories = stored.values(), node.child("categories")
    if categories is None:
        return numbers_or_text(values)
    if np.any(values < 0):
        raise incomplete_column(name)
    labels: Array = numbers_or_text(categories.values())[values]
    return labels

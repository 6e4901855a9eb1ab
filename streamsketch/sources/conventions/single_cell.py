"""AnnData, 10x and loom files, each shown as cells by genes."""

from streamsketch.sources.containers import ArrayInfo, Node
from streamsketch.sources.conventions.plain import Convention
from streamsketch.sources.conventions.sparse_groups import is_10x
from streamsketch.sources.conventions.tables import StoredTables, Table
from streamsketch.sources.described import Described
from streamsketch.sources.stores.base import join
from streamsketch.sources.views import Reversed

CELLS_BY_GENES = ("obs", "var")


def anndata_dims(key: str) -> tuple[str, ...]:
    """Name the axes of the matrix at ``key`` of an AnnData."""
    group = key.replace("raw.", "raw/").removeprefix("raw/").partition("/")[0]
    if group in ("X", "layers"):
        return CELLS_BY_GENES
    return (group[:3], "column") if group in ("obsm", "obsp", "varm", "varp") else ()


class AnnData(Convention):
    hint = " This AnnData was written without X."
    guesses = False  # without X, a layer or an embedding is not what was meant

    def source(self, node: Node, strict: bool) -> Described:
        source, dims = super().source(node, strict), anndata_dims(node.key)
        genes = f"{node.key[:4]}var" if node.key.startswith(("raw/", "raw.")) else "var"
        tables = StoredTables(self.container, dims, {"obs": Table("obs"), "var": Table(genes)})
        return source.described_by(tables if len(dims) == len(source.shape) else None)


class TenX(Convention):
    def source(self, node: Node, strict: bool) -> Described:
        source = super().source(node, strict)
        if not is_10x(node):
            return source
        genes = Table(join(node.key, "features" if node.child("features") else ""), ("name", "gene_names"))
        tables = {"obs": Table(node.key, ("barcodes",)), "var": genes}
        return source.described_by(StoredTables(self.container, CELLS_BY_GENES, tables))

    def candidates(self, arrays: list[ArrayInfo]) -> list[ArrayInfo]:
        return [info for info in arrays if info.sparse]


class Loom(Convention):
    usual_keys = ("matrix",)

    def info(self, node: Node) -> ArrayInfo | None:
        info = super().info(node)
        return info.reversed() if info and _genes_by_cells(node) else info

    def dense_source(self, node: Node, strict: bool) -> Described:
        if not _genes_by_cells(node):
            return node.source(strict)
        tables = {
            "obs": Table("col_attrs", ("CellID", "obs_names")),
            "var": Table("row_attrs", ("Gene", "var_names")),
        }
        return Reversed(node.source(strict)).described_by(
            StoredTables(self.container, CELLS_BY_GENES, tables)
        )


def _genes_by_cells(node: Node) -> bool:
    return node.key == "matrix" or node.key.startswith("layers/")

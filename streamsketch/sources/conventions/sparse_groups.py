"""Groups whose arrays make up a sparse matrix, as AnnData, 10x and MATLAB write them."""

import math
from dataclasses import dataclass

import numpy as np

from streamsketch.core.errors import InputError
from streamsketch.sources.containers import ArrayInfo, Node
from streamsketch.sources.described import Described
from streamsketch.sources.memory import ArraySource

_ANNDATA_FORMATS = {"csr_matrix": True, "csr": True, "csc_matrix": False, "csc": False}


@dataclass(frozen=True)
class SparseGroup:
    key: str
    shape: tuple[int, ...]
    by_row: bool
    parts: tuple[Node | None, ...]  # values, indices and pointers

    def info(self) -> ArrayInfo:
        dtype = self.parts[0].dtype if self.parts[0] else np.dtype(float)
        size = sum(math.prod(part.shape or ()) * part.dtype.itemsize for part in self.parts if part)
        return ArrayInfo(self.key, self.shape, dtype, None, size, sparse=True)

    def source(self, name: str, strict: bool) -> Described:
        from streamsketch.sources.sparse import SparseSource

        if len(self.shape) != 2 or not self.parts[2] or any(part and not part.shape for part in self.parts):
            raise InputError(f"{name} is a sparse matrix without its shape or its arrays. Write it again.")
        # MATLAB leaves out the values and the indices of a matrix of zeros.
        data, indices, pointers = (
            part.source(strict) if part else ArraySource(np.zeros(0, dtype), name)
            for part, dtype in zip(self.parts, (float, int, int), strict=True)
        )
        return SparseSource(name, self.shape, (data, indices, pointers), by_row=self.by_row)


def sparse_group(node: Node) -> SparseGroup | None:
    if node.shape is not None:
        return None
    attrs, names = node.attrs, ("data", "indices", "indptr")
    by_row = _ANNDATA_FORMATS.get(str(attrs.get("encoding-type", attrs.get("h5sparse_format"))))
    if by_row is not None:
        shape = np.ravel(attrs.get("shape", attrs.get("h5sparse_shape", ())))
    elif "MATLAB_sparse" in attrs and (pointers := node.child("jc")) and pointers.shape:
        shape, by_row, names = (
            np.array([attrs["MATLAB_sparse"], pointers.shape[0] - 1]),
            False,
            ("data", "ir", "jc"),
        )
    elif is_10x(node) and (stored := node.child("shape")):
        shape, by_row = stored.values()[::-1], True  # genes by cells as CSC is cells by genes as CSR
    else:
        return None
    return SparseGroup(node.key, tuple(map(int, shape)), by_row, tuple(map(node.child, names)))


def is_10x(node: Node) -> bool:
    return bool(node.child("barcodes") and node.child("indptr"))

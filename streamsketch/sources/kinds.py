"""Recognises other libraries' objects without importing those libraries."""

import sys
from typing import Any


def is_a(value: Any, module: str, *names: str) -> bool:
    """An object cannot be an instance of a class whose module has not been imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def is_sparse(value: Any) -> bool:
    return is_a(value, "scipy.sparse", "sparray", "spmatrix")

"""What every input provides: a file, and its singular values computed without streamsketch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

_GRAM_SIDE = 8000


@dataclass(frozen=True)
class Input(ABC):
    name: str
    shape: tuple[int, int]
    folder: Path = field(default=Path(), kw_only=True)

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @abstractmethod
    def build(self) -> None: ...

    @abstractmethod
    def load(self):
        """Return the whole matrix, read by the format's own library."""

    def source(self):
        """Return what a user would hand to streamsketch."""
        return str(self.path)

    def shrunk(self) -> "Input":
        return replace(self, shape=tuple(max(side // 10, min(side, 100)) for side in self.shape))

    def files(self) -> list[Path]:
        return [path for path in (self.path, *self.path.rglob("*")) if path.is_file()]

    def spectrum(self, rank: int, centred: bool) -> np.ndarray:
        """Return the true singular values: all of them, or only ``rank`` if both sides are long."""
        cache = self.folder / "spectra" / f"{self.name}{'-centred' if centred else ''}.npy"
        if not cache.exists() or len(np.load(cache)) < rank:
            cache.parent.mkdir(exist_ok=True)
            np.save(cache, _singular_values(self.load().astype(np.float64), rank, centred))
        return np.load(cache)


def _singular_values(A, rank: int, centred: bool) -> np.ndarray:
    from scipy.sparse.linalg import aslinearoperator, svds

    m, n = A.shape
    mean = A.mean(axis=0).reshape(1, n) if centred else np.zeros((1, n))
    if isinstance(A, np.ndarray) and min(m, n) <= _GRAM_SIDE:
        A -= mean
        squares = np.linalg.eigvalsh(A.T @ A if m >= n else A @ A.T)
        return np.sqrt(squares[::-1].clip(0))
    operator = aslinearoperator(A) - aslinearoperator(np.ones((m, 1))) @ aslinearoperator(mean)
    return np.sort(svds(operator, rank, tol=1e-5, return_singular_vectors=False, rng=0))[::-1]

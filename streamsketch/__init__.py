"""SVD, PCA and low-rank approximation of matrices larger than RAM."""

from streamsketch import bounds
from streamsketch.api.decompositions import nystrom, pca, plan, svd
from streamsketch.api.sketches import kernel_matrix, sample_rows, sketch
from streamsketch.core.errors import AccuracyWarning, BudgetError, InputError, StreamsketchError
from streamsketch.core.matrix import Matrix
from streamsketch.planning.plan import Plan
from streamsketch.results.loading import load
from streamsketch.results.nystrom import NystromResult
from streamsketch.results.pca import PCAResult
from streamsketch.results.sample import RowSample
from streamsketch.results.sketch import Sketch
from streamsketch.results.svd import SVDResult
from streamsketch.sources.opening import open_matrix
from streamsketch.submatrices import cut_norm, max_2csp, max_cut, spectral_norm

__version__ = "0.1.0"

__all__ = [
    "AccuracyWarning",
    "BudgetError",
    "InputError",
    "Matrix",
    "NystromResult",
    "PCAResult",
    "Plan",
    "RowSample",
    "SVDResult",
    "Sketch",
    "StreamsketchError",
    "bounds",
    "cut_norm",
    "kernel_matrix",
    "load",
    "max_2csp",
    "max_cut",
    "nystrom",
    "open_matrix",
    "pca",
    "plan",
    "sample_rows",
    "sketch",
    "spectral_norm",
    "svd",
]

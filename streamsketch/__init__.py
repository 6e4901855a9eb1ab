"""SVD, PCA and low-rank approximation of matrices larger than RAM."""

from streamsketch.core.errors import AccuracyWarning, BudgetError, InputError, StreamsketchError

__all__ = ["AccuracyWarning", "BudgetError", "InputError", "StreamsketchError"]

"""Norms and constraint problems, from a whole matrix or from a random submatrix (Rudelson and Vershynin)."""

from streamsketch.submatrices.constraints import CSPResult, max_2csp, max_cut
from streamsketch.submatrices.norms import CutNormResult, NormResult, cut_norm, spectral_norm

__all__ = ["CSPResult", "CutNormResult", "NormResult", "cut_norm", "max_2csp", "max_cut", "spectral_norm"]

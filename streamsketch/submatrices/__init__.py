"""Norms and constraint problems, from a whole matrix or from a random submatrix (Rudelson and Vershynin)."""

from streamsketch.submatrices.constraints import max_2csp, max_cut
from streamsketch.submatrices.norms import cut_norm, spectral_norm
from streamsketch.submatrices.results import CSPResult, CutNormResult, NormResult

__all__ = ["CSPResult", "CutNormResult", "NormResult", "cut_norm", "max_2csp", "max_cut", "spectral_norm"]

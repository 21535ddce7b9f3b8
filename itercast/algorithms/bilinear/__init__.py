"""Solve least squares for y ≈ Σₖ ⟨x, uₖ⟩⟨z, vₖ⟩ on a fixed set of rows."""

from itercast.algorithms.bilinear.data import Block, Data
from itercast.algorithms.bilinear.model import Model
from itercast.algorithms.bilinear.solver import Prior, Solution, solve
from itercast.algorithms.bilinear.start import restarts, spectral_pair, spectral_start

__all__ = ["Block", "Data", "Model", "Prior", "Solution", "restarts", "solve", "spectral_pair", "spectral_start"]

"""The real iteration of a `GaussianProblem`, drawn without its data matrices.

`simulate` uses it as an exact sampler. `predictions` runs it on grouped eigenvalues for bands, and never for a mean.
"""

from itercast.chains.chain import Chain

__all__ = ["Chain"]

"""Runs that both `simulate` and `predictions` can draw.

`simulate` uses `Chain` as an exact sampler. `predictions` takes bands from runs, and never a predicted curve.
"""

from itercast.chains.chain import Chain

__all__ = ["Chain"]

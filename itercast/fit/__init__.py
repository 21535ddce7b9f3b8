"""A user's own data: initialise, tune, run."""

from itercast.fit.estimate import fit
from itercast.fit.result import Fit
from itercast.fit.stream import StreamingFit

__all__ = ["Fit", "StreamingFit", "fit"]

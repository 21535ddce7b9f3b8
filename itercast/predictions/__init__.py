"""Predictions of what runs will do: their curves, their bands and their fluctuations."""

from itercast.predictions.coordinatewise import theory as _coordinatewise  # noqa: F401
from itercast.predictions.curves import predict
from itercast.predictions.projections import fast_paths as _fast_paths  # noqa: F401
from itercast.predictions.projections.random_start import escape_steps
from itercast.predictions.rank_one.theory import one_step_spread
from itercast.predictions.reuse import theory as _reuse  # noqa: F401
from itercast.predictions.rows import theory as _rows  # noqa: F401 (each family registers its theories)
from itercast.predictions.theory import Recursion, Theory, theory_for

__all__ = ["Recursion", "Theory", "escape_steps", "one_step_spread", "predict", "theory_for"]

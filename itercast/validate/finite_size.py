"""Bound the part of a gap that may still be a finite-size effect, whatever law seems to fit it.

Near a threshold, or from a tiny start, a gap can look steady at every affordable size and yet vanish as d → ∞. Two
things show that: the runs scatter widely, and their mean moves with d. The bound is the smaller of what each allows.
So runs that scatter widely at every size, as on a power-law spectrum, can still refute a theory once their mean is
seen to stand still. The constants are fitted, and `python -m tools.calibrate_gallery` checks them.
"""

from dataclasses import dataclass

import numpy as np

from itercast.support.checks import Array
from itercast.validate.extrapolation import Gaps

_LASTING_BIAS = 10.0  # Scatter that does not shrink with d allows this many times its square, from that step on.
_SHRINKING = 0.2  # Scatter counts as shrinking if it falls at least as fast as d^−0.2.
_FURTHER_GROWTH = 1e4  # The mean may go on moving at its present pace until d has grown by this factor.


@dataclass(frozen=True)
class FiniteSizeBias:
    """What the runs say of their own finite-size bias. Results are over (point, quantity), in the units of the gaps."""

    gaps: Gaps
    scatter: Array  # This is one run's standard deviation, over (size, point, quantity).
    scale: Array  # The gaps at the largest size are in this unit.
    is_zero: Array  # This says where the theory is 0.

    def bound(self, standard_errors: float) -> Array:
        """Return the largest possible bias, if the mean's movement is this many standard errors above its estimate."""
        sizes = self.gaps.sizes
        gap = self.gaps.estimates
        mean = np.where(self.is_zero, gap.value[-1], 1 + gap.value[-1])
        typical_size = np.where(self.is_zero, np.abs(mean), 1) + 1e-300
        from_scatter = (self.scatter[-1] / np.abs(self.scale) / typical_size) ** 2
        shrinks = self.scatter[-1] <= self.scatter[0] * (sizes[0] / sizes[-1]) ** _SHRINKING
        lasting_scatter = np.maximum.accumulate(np.where(shrinks | self.is_zero, 0, from_scatter))

        change = gap[-1] - gap[0]
        movement = np.maximum(np.abs(change.value) + standard_errors * change.error, 0)
        movement *= np.log(_FURTHER_GROWTH) / np.log(sizes[-1] / sizes[0])
        from_this_step = np.fmin(from_scatter * typical_size, movement)

        # A relative movement at any earlier step is passed on, as when runs leave a saddle later at a larger d.
        is_measured = np.abs(mean) > 3 * gap.error[-1]
        log_movement = np.where(is_measured, movement / np.abs(mean), np.inf)
        log_movement = np.maximum.accumulate(np.where(self.is_zero, 0, log_movement))
        towards_theory = np.where(mean > 1, -log_movement, log_movement)
        inherited_movement = np.where(self.is_zero, np.inf, np.abs(mean * np.expm1(towards_theory)))
        from_earlier_steps = np.fmin(_LASTING_BIAS * lasting_scatter * typical_size, inherited_movement)
        return np.asarray(np.maximum(from_this_step, from_earlier_steps))

"""Let the learners' default parameters follow the size of the rewards."""

import math


class RewardScale:
    """Counts each round by the squared size of its reward, relative to the bound. The defaults take that count for T.

    If η never rises, MMWU's regret is at most ln d/η + Σδ, for the last η and δ = min(‖A‖, η‖A‖²/8) in each round. The
    worst-case rate η★ = √(8 ln d / T) allows δ = η★/8 a round. Small rewards leave some of that unspent, and a faster
    rate is used only while that credit lasts. It starts at 1 and is overdrawn by at most 1, so with a horizon the
    regret stays within √(T ln d / 2) + 2.
    """

    def __init__(self, d: int, horizon: int | None) -> None:
        self._log_d = math.log(d)
        self._horizon = horizon
        self._squares = 0.0
        self._largest = 0.0
        self._credit = 1.0

    @property
    def rounds(self) -> float:
        """The count so far, plus one more round like the largest. It is the horizon once the credit is spent."""
        counted = self._squares + self._largest**2
        if self._horizon is None:
            return counted or 1.0
        return min(counted, self._horizon) if counted and self._credit > 0 else self._horizon

    @property
    def eta(self) -> float:
        """MMWU's learning rate for that count of rounds."""
        return math.sqrt(8 * self._log_d / self.rounds)

    def add(self, size: float) -> None:
        """Count a round whose reward has this size, and update the credit."""
        if self._credit <= 0:
            return
        size = size if size > 1e-140 else 0.0  # The square of a smaller size could not be divided by.
        if self._horizon is not None:
            spent = min(size, self.eta * size**2 / 8) if self._squares else size  # While S = 0, any η plays the same.
            self._credit += math.sqrt(self._log_d / (8 * self._horizon)) - spent
        self._squares += size**2
        self._largest = max(self._largest, size)

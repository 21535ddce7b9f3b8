"""What theory says about the eigenvector learners, for rewards with eigenvalues in [0, 1]."""

from typing import Any

import numpy as np


def mmwu_bound(d: int, rounds: Any, eta: float) -> Any:
    """On every path. At η★ = √(8 ln d / T) it comes to √(T ln d / 2)."""
    return np.log(d) / eta + eta * rounds / 8


def mmwu_on_alternating(d: int, rounds: Any, eta: float) -> Any:
    """The regret on the alternating stream, where two of the d directions share the lead."""
    return np.log(d / 2) / eta + eta * rounds / 8


def oja_overlap(time: Any, start: float, theta: float, tau: float) -> Any:
    """⟨w, v⟩² after time·d rounds with x ~ N(0, I + θvvᵀ) and η = τ/d, as d → ∞: the solution of o′ = ao − bo²."""
    a, b = tau * (2 * theta - tau), tau * theta * (2 + tau)
    growth = -np.expm1(-a * time) / a if a else time
    return start / (b * start * growth + np.exp(-a * time))

"""What theory says about the eigenvector learners, for rewards with eigenvalues in [0, 1]."""

from typing import Any

import numpy as np


def mmwu_bound(d: int, T: int, rounds: Any = None) -> Any:
    """ln d/η★ + η★t/8 on every path, after t rounds of T. At the last it comes to √(T ln d / 2)."""
    return np.log(d) / _eta(d, T) + _eta(d, T) * (T if rounds is None else rounds) / 8


def mmwu_on_alternating(d: int, T: int) -> Any:
    """The regret on the alternating stream, where two of the d directions share the lead."""
    return mmwu_bound(d, T) - np.log(2) / _eta(d, T)


def oja_overlap(time: Any, start: float, theta: float, tau: float) -> Any:
    """⟨w, v⟩² after time·d rounds with x ~ N(0, I + θvvᵀ) and η = τ/d, as d → ∞: the solution of o′ = ao − bo²."""
    a, b = tau * (2 * theta - tau), tau * theta * (2 + tau)
    growth = -np.expm1(-a * time) / a if a else time
    return start / (b * start * growth + np.exp(-a * time))


def _eta(d: int, T: int) -> Any:
    return np.sqrt(8 * np.log(d) / T)
